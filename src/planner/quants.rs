//! Compares the quants of a repository on this machine, and recommends one.
//!
//! Each quant gets the settings that its section would get, and is planned with those. So the table
//! of `plan`, the quant that `pull` takes and the section that it writes all agree.

use futures_util::future::join_all;

use super::agent_settings::{AgentSettings, Line};
use super::recommendation::{self, Recommendation};
use super::section_plan::SectionPlan;
use super::sizing::MemoryPlanner;
use super::speed::{ImaginedBandwidths, SpeedPlanner};
use super::starter_preset::{check_usable, invocation_of};
use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::catalog::files::Files;
use crate::catalog::remote::FileOpener;
use crate::config::Source;
use crate::config::merge::DiscoveredModel;
use crate::models::hub::listing::Quant;

/// More quants than this are several models, and not worth a header each.
const MOST_QUANTS: usize = 100;

/// A model that has no section yet, with the settings that it would get and its plan.
pub struct Proposal {
    pub lines: Vec<Line>,
    pub plan: SectionPlan,
}

impl Proposal {
    /// Plans the model in `files`. The options that `invocation` has are kept.
    pub async fn new(
        id: ModelName,
        invocation: Invocation,
        files: &Files,
        planner: &MemoryPlanner,
    ) -> Self {
        if let Err(error) = check_usable(files) {
            return Self::unusable(id, &error);
        }
        let AgentSettings { lines, invocation } =
            AgentSettings::choose(invocation, files, planner).await;
        Self { lines, plan: SectionPlan::of_invocation(id, invocation, files, planner).await }
    }

    fn unusable(id: ModelName, error: &Error) -> Self {
        Self { lines: Vec::new(), plan: SectionPlan::unusable(id, error) }
    }
}

/// The quants of one repository on this machine.
pub struct Comparison {
    /// One for each quant, in their order.
    pub proposals: Vec<Proposal>,
    pub recommendation: Recommendation,
}

/// Plans each of `quants` from its headers. `base` is the engine, with any options that are to
/// apply. The speeds are those at `depth`. Fails if no header can be read.
pub async fn compare(
    quants: &[Quant],
    base: &Invocation,
    opener: &FileOpener,
    planner: &MemoryPlanner,
    speeds: &SpeedPlanner,
    depth: u64,
) -> Result<Comparison, Error> {
    if quants.len() > MOST_QUANTS {
        return Err(Error::permanent(
            format!(
                "the repository holds {} models, and at most {MOST_QUANTS} are compared",
                quants.len()
            ),
            "name one of them, as in USER/REPO:QUANT",
        ));
    }
    let mut proposing = Vec::new();
    for quant in quants {
        proposing.push(propose(quant, base, opener, planner));
    }
    let outcomes = join_all(proposing).await;
    if outcomes.iter().all(Result::is_err)
        && let Some(Err(error)) = outcomes.first()
    {
        return Err(error.clone());
    }
    let mut proposals = Vec::new();
    for (quant, outcome) in quants.iter().zip(outcomes) {
        let mut proposal =
            outcome.unwrap_or_else(|error| Proposal::unusable(quant.id().into(), &error));
        proposal.plan.file_size = quant.size;
        proposal.plan.add_speed(speeds, depth);
        proposals.push(proposal);
    }
    let plans: Vec<&SectionPlan> = proposals.iter().map(|proposal| &proposal.plan).collect();
    let recommendation = recommendation::choose(quants, &plans, &planner.machine);
    Ok(Comparison { proposals, recommendation })
}

async fn propose(
    quant: &Quant,
    base: &Invocation,
    opener: &FileOpener,
    planner: &MemoryPlanner,
) -> Result<Proposal, Error> {
    let invocation = invocation_of(&model_of(quant), base.clone())?;
    let files = opener.open(&invocation).await?;
    Ok(Proposal::new(quant.id().into(), invocation, &files, planner).await)
}

/// The quant to take on this machine, with the reason as a sentence. Fails if none fits.
///
/// It is for commands: it may block for a second, to measure RAM.
pub async fn recommend(
    quants: &[Quant],
    base: &Invocation,
    opener: &FileOpener,
    planner: &MemoryPlanner,
) -> Result<(Quant, String), Error> {
    let speeds = SpeedPlanner::new(planner, ImaginedBandwidths::default());
    let Recommendation { quant, reason } =
        compare(quants, base, opener, planner, &speeds, 0).await?.recommendation;
    let next_step = "choose a smaller model, or name a quant as USER/REPO:QUANT to take it anyway";
    match quant {
        Some(quant) => Ok((quant, reason)),
        None => Err(Error::permanent(reason.trim_end_matches('.'), next_step)),
    }
}

/// A quant as a model that a section can be written for.
pub fn model_of(quant: &Quant) -> DiscoveredModel {
    DiscoveredModel { name: quant.id(), options: quant.options(), source: Source::Cache }
}
