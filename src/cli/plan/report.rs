//! All that `plan` finds out. The names of the serialised fields are those of `plan --json`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use serde::Serialize;

use super::subject::Subject;
use crate::backend::llama::binary::Engine;
use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::loader::Loader;
use crate::catalog::remote::FileOpener;
use crate::config::Source;
use crate::config::merge::DiscoveredModel;
use crate::models::hub::repo::RepoSpec;
use crate::planner::neighbours::find_neighbours;
use crate::planner::quants::{self, Proposal};
use crate::planner::section_plan::SectionPlan;
use crate::planner::sizing::MemoryPlanner;
use crate::planner::speed::SpeedPlanner;
use crate::planner::starter_preset::{check_usable, invocation_of};
use crate::schedule::room::Room;
use crate::tune::trial_runner::Changes;

/// One model, at one combination of the values of `--set`.
#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub plan: SectionPlan,
    /// Its values of `--set`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    /// For a file or a quant, the settings that were chosen for its section.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub chosen: BTreeMap<&'static str, String>,
    /// Whether it is the quant to take with these values of `--set`.
    #[serde(skip)]
    pub is_recommended: bool,
}

impl Row {
    fn new(Proposal { lines, plan }: Proposal, changes: &Changes) -> Self {
        Self {
            plan,
            settings: changes.iter().cloned().collect(),
            chosen: lines.into_iter().map(|line| (line.key, line.value)).collect(),
            is_recommended: false,
        }
    }
}

/// The quant to take of a repository, at the first combination of `--set`.
#[derive(Serialize)]
pub struct Advice {
    pub recommended: Option<String>,
    pub reason: String,
}

/// The outcome of one `plan`.
#[derive(Default, Serialize)]
pub struct Report {
    /// Every model at the first combination, then every model at the second, and so on.
    pub models: Vec<Row>,
    #[serde(flatten)]
    pub advice: Option<Advice>,
    /// What bears on all figures.
    pub notes: Vec<String>,
    /// Whether several sections are shown, and all fit at once.
    #[serde(skip)]
    pub all_together: bool,
    /// Whether a model fits at no combination. Of a repository, one quant that fits is enough.
    #[serde(skip)]
    pub has_failed: bool,
}

/// All that a [`Report`] is made with.
pub struct Reporter {
    pub loader: Loader,
    pub engine: Arc<Engine>,
    pub opener: FileOpener,
    pub planner: MemoryPlanner,
    pub speeds: SpeedPlanner,
    /// The tokens in the context, for the forecasts of speed.
    pub depth: u64,
    /// The memory that a load would find.
    pub room: Room,
}

impl Reporter {
    /// Plans the `subject` at each of the `combinations` of `--set`.
    pub async fn report(
        &self,
        subject: &Subject,
        combinations: &[Changes],
    ) -> Result<Report, Error> {
        let mut report = Report::default();
        for changes in combinations {
            match subject {
                Subject::Sections { catalog, only } => {
                    self.add_sections(catalog, only.as_ref(), changes, &mut report).await?;
                }
                Subject::File(path) => self.add_file(path, changes, &mut report).await?,
                Subject::Repository(spec) => self.add_quants(spec, changes, &mut report).await?,
            }
        }
        let mut fits_somehow: BTreeMap<&ModelName, bool> = BTreeMap::new();
        for row in &report.models {
            let note =
                row.plan.speed_error.as_ref().map(|error| format!("no speed is forecast: {error}"));
            report.notes.extend(note.filter(|note| !report.notes.contains(note)));
            *fits_somehow.entry(&row.plan.id).or_default() |= !row.plan.is_problem();
        }
        report.has_failed = match subject {
            Subject::Repository(_) => !fits_somehow.values().any(|fits| *fits),
            _ => !fits_somehow.values().all(|fits| *fits),
        };
        Ok(report)
    }

    async fn add_sections(
        &self,
        catalog: &Catalog,
        only: Option<&ModelName>,
        changes: &Changes,
        report: &mut Report,
    ) -> Result<(), Error> {
        let changed;
        let mut entries = catalog.entries();
        if !changes.is_empty() {
            changed = self.loader.catalog_with(catalog, changes).await?;
            entries = changed.entries();
        }
        let is_shown = |id: &ModelName| only.is_none_or(|only| only == id);
        // Every section is sized even if only one is shown, to find those that run beside it.
        let mut plans = Vec::new();
        let mut missing = Vec::new();
        for entry in entries {
            let files = self.opener.open_local(&entry.invocation()).await;
            if files.awaits_download && is_shown(&entry.section.id) && entry.check(&files).is_ok() {
                missing.push((plans.len(), entry));
            }
            let room = self.room.for_model(&catalog.processes_of(&entry.section.id));
            plans.push(SectionPlan::of_entry(entry, &files, &self.planner, &room).await);
        }
        let from_hub = join_all(missing.iter().map(|(_, entry)| self.plan_from_hub(entry))).await;
        for ((index, _), plan) in missing.into_iter().zip(from_hub) {
            plans[index] = plan;
        }
        let all_fit = find_neighbours(&mut plans, self.planner.machine.total_ram());
        plans.retain(|plan| is_shown(&plan.id));
        for plan in &mut plans {
            plan.add_speed(&self.speeds, self.depth);
        }
        report.all_together = all_fit && plans.len() > 1;
        let rows =
            plans.into_iter().map(|plan| Row::new(Proposal { lines: vec![], plan }, changes));
        report.models.extend(rows);
        Ok(())
    }

    /// Plans a section that is yet to be downloaded, from the headers on the hub.
    async fn plan_from_hub(&self, entry: &Entry) -> SectionPlan {
        match self.opener.open(&entry.invocation()).await {
            Ok(files) => SectionPlan::of_entry(entry, &files, &self.planner, &self.room).await,
            Err(error) => {
                let cause = format!("it is not downloaded yet, and {}", error.summary());
                let error = Error::permanent(cause, error.next_step);
                SectionPlan::unusable(entry.section.id.clone(), &error)
            }
        }
    }

    async fn add_file(
        &self,
        path: &str,
        changes: &Changes,
        report: &mut Report,
    ) -> Result<(), Error> {
        let options = vec![("model", path.to_owned())];
        let model = DiscoveredModel { name: path.to_owned(), options, source: Source::ModelsDir };
        let invocation = invocation_of(&model, self.invocation(changes)?)?;
        let files = self.opener.open(&invocation).await?;
        check_usable(&files)?;
        let mut proposal = Proposal::new(path.into(), invocation, &files, &self.planner).await;
        proposal.plan.add_speed(&self.speeds, self.depth);
        report.models.push(Row::new(proposal, changes));
        Ok(())
    }

    async fn add_quants(
        &self,
        spec: &RepoSpec,
        changes: &Changes,
        report: &mut Report,
    ) -> Result<(), Error> {
        let base = self.invocation(changes)?;
        let listing = self.opener.list(&spec.repo, &base).await?;
        let quants = match listing.find(spec)? {
            Some(quant) => vec![quant],
            None => listing.quants()?,
        };
        let Self { opener, planner, speeds, depth, .. } = self;
        let comparison = quants::compare(&quants, &base, opener, planner, speeds, *depth).await?;
        let is_choice = spec.quant.is_none() && spec.file.is_none();
        let recommended = comparison.recommendation.quant.filter(|_| is_choice);
        let recommended = recommended.map(|quant| quant.id());
        for proposal in comparison.proposals {
            let is_recommended = recommended.as_deref() == Some(&proposal.plan.id);
            report.models.push(Row { is_recommended, ..Row::new(proposal, changes) });
        }
        if is_choice {
            let reason = comparison.recommendation.reason;
            report.advice.get_or_insert(Advice { recommended, reason });
        }
        Ok(())
    }

    /// The engine with the command line's flags, and `changes` over them.
    fn invocation(&self, changes: &Changes) -> Result<Invocation, Error> {
        let mut command_line = self.loader.command_line.clone();
        command_line.add_overrides(changes);
        let options = command_line
            .options(&self.engine.flags)
            .map_err(|problem| Error::permanent(problem.message, problem.hint))?;
        Ok(Invocation { options, ..Invocation::bare(self.engine.clone()) })
    }
}
