//! Running the joint search on real loads, within a time budget.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tracing::info;

use super::levers::is_for_speed;
use super::record::{Load, Record};
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::base::units::Size;
use crate::estimate::load_history::TrialOutcome;
use crate::state::store::Store;
use crate::tune::axis::Axis;
use crate::tune::baseline::{Baseline, with_context};
use crate::tune::joint::findings::Findings;
use crate::tune::joint::search::{MAX_LOADS, Pace};
use crate::tune::joint::space::Subject;
use crate::tune::joint::trial::Trial;
use crate::tune::measurement::{self, Measurement, TrialFailure};
use crate::tune::search::Goal;
use crate::tune::text::{describe, summary, whole_seconds};
use crate::tune::trial_runner::{Changes, PreparedTrial, TrialRunner};

/// The joint search for one section, and its loads so far.
pub struct JointTuner {
    pub model: ModelName,
    pub axis: Axis,
    pub goal: Goal,
    pub baseline: Baseline,
    pub record: Record,
    /// How many of the loads are from an earlier run.
    pub resumed: usize,
    /// The store and the file that keep the record. `None` if it is not kept.
    pub(super) kept_in: Option<(Store, String)>,
}

impl JointTuner {
    /// Goes on from the loads in `record`, and stores no more of them.
    pub fn new(own: &PreparedTrial, goal: Goal, record: Record) -> Self {
        let (axis, _) = Axis::of(&own.sizing);
        Self {
            model: own.entry.section.id.clone(),
            axis,
            goal,
            baseline: Baseline::of(own, axis),
            resumed: record.loads.len(),
            record,
            kept_in: None,
        }
    }

    /// Asks a question of what the loads so far show.
    pub fn ask<T>(&self, question: impl FnOnce(&Findings) -> T) -> T {
        question(&Findings::of(&self.record.space, &self.record.trials(), self.goal))
    }

    /// Whether no load is left that is worth its time.
    pub fn is_finished(&self) -> bool {
        self.ask(|findings| findings.next_load(Pace::Ample).is_none())
    }

    /// Runs loads until the search ends, or until `deadline`. A load that reaches it is given up.
    pub async fn run(&mut self, runner: &mut TrialRunner, deadline: Option<Instant>) {
        loop {
            let time_left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let loads_left = time_left.zip(self.record.usual_seconds());
            let loads_left =
                loads_left.map_or(f64::INFINITY, |(left, usual)| left.as_secs_f64() / usual);
            let done = self.record.loads.len() - self.resumed;
            let pace = Pace::of(done, loads_left);
            let Some(subject) = self.ask(|findings| findings.next_load(pace)) else {
                return;
            };
            if done > 0 && loads_left < 1.0 {
                return;
            }
            self.announce(&subject, time_left);
            let loading = self.load(runner, subject);
            let load = match deadline {
                Some(deadline) => timeout_at(deadline, loading).await.ok(),
                None => Some(loading.await),
            };
            let Some(load) = load else {
                info!("  the budget has run out");
                runner.stop().await;
                return;
            };
            self.record.loads.push(load);
            self.record.request_tokens = runner.workload.prompt.zip(runner.workload.generation);
            if let Some((store, file)) = &self.kept_in {
                store.cache(file, &self.record);
            }
        }
    }

    fn announce(&self, subject: &Subject, budget_left: Option<Duration>) {
        let done = self.record.loads.len();
        let for_all = self.record.usual_seconds().and_then(|usual| {
            Duration::try_from_secs_f64(usual * MAX_LOADS.saturating_sub(done) as f64).ok()
        });
        let left = for_all.into_iter().chain(budget_left).min();
        let left = left.map(|left| format!(", at most {} left", whole_seconds(left)));
        let name = self.name_of(subject);
        info!("load {} of at most {MAX_LOADS}{}: {name}", done + 1, left.unwrap_or_default());
    }

    /// A subject in words.
    pub fn name_of(&self, subject: &Subject) -> String {
        match subject {
            Subject::PlainFit => "plain --fit".to_owned(),
            _ if self.changes_for(subject).is_empty() => "as written".to_owned(),
            _ => describe(&self.changes_for(subject)),
        }
    }

    /// The lines by which a subject differs from the section. Plain `--fit` only lacks some.
    pub fn changes_for(&self, subject: &Subject) -> Changes {
        match subject {
            Subject::Setup(setup) if *subject != self.record.space.written() => {
                self.record.space.changes(setup)
            }
            _ => Changes::new(),
        }
    }

    async fn prepare(
        &self,
        runner: &mut TrialRunner,
        subject: &Subject,
    ) -> Result<PreparedTrial, Error> {
        let mut changes = with_context(self.baseline.assumed_context);
        if let Subject::Setup(setup) = subject {
            changes.extend(self.record.space.changes(setup));
        }
        let keeps = |flag: &_| *subject != Subject::PlainFit || !is_for_speed(flag);
        runner.prepare_keeping(&self.model, &changes, keeps).await
    }

    async fn load(&self, runner: &mut TrialRunner, subject: Subject) -> Load {
        let start = Instant::now();
        let mut result = match self.prepare(runner, &subject).await {
            Ok(prepared) => runner.measure(&prepared).await,
            Err(error) => Err(error.into()),
        };
        // Where `--fit` is meant to move weights, that is no spill.
        if let (Subject::Written | Subject::PlainFit, Ok(measured)) = (&subject, &mut result) {
            measured.spill = None;
        }
        info!("  {}", summary(&result));
        load_of(subject, &result, start.elapsed())
    }

    /// The subject to keep. Fails if no load has worked.
    pub fn winner(&self) -> Result<Subject, Error> {
        if let Some(winner) = self.ask(|findings| findings.winner()) {
            return Ok(winner);
        }
        if !self.is_finished() {
            return Err(Error::permanent(
                format!("the budget ran out before any load of '{}' was timed", self.model),
                "give a longer --budget, or fewer --prompt-tokens and --generate-tokens",
            ));
        }
        let reason = self.record.loads.last().and_then(|load| load.problem.clone());
        Err(Error::permanent(
            format!("no setting of '{}' works: {}", self.model, reason.unwrap_or_default()),
            "`warmbunk check` and `warmbunk plan` show what is wrong, or what takes the card",
        ))
    }

    /// Writes the winner into the load history, which `n-cpu-moe = auto` and admission use.
    pub async fn remember(&self, runner: &mut TrialRunner, winner: &Subject) -> Result<(), Error> {
        let is_sound = |load: &&Load| load.trial.outcome == TrialOutcome::Ok;
        let mut own = self.record.loads.iter().filter(|load| load.trial.subject == *winner);
        if let Some(Load { measured: Some(measured), timed: Some(timed), trial, .. }) =
            own.rfind(is_sound)
            && trial.setup().is_some()
        {
            let prepared = self.prepare(runner, winner).await?;
            runner.remember(&prepared, measured, self.axis == Axis::CpuMoe);
            if trial.fills_card() {
                runner.learn_speeds(&prepared, timed);
            }
        }
        Ok(())
    }
}

/// A trial's result, as a record keeps it.
pub fn load_of(
    subject: Subject,
    result: &Result<Measurement, TrialFailure>,
    took: Duration,
) -> Load {
    let measured = result.as_ref().ok();
    Load {
        trial: Trial {
            subject,
            outcome: measurement::outcome(result),
            speed: measured.map(|measured| measured.timed.speed),
            left_mib: measured.and_then(|measured| measured.vram_left).map(Size::in_mib),
        },
        timed: measured.map(|measured| measured.timed),
        vram: measured.and_then(|measured| measured.vram),
        load_seconds: measured.map(|measured| measured.load_time.as_secs_f64()),
        seconds: took.as_secs_f64(),
        problem: measurement::problem(result),
        measured: measured.map(|measured| measured.load.clone()),
    }
}
