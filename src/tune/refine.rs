//! Further options, one at a time, once the model's place is settled.

use tracing::{info, warn};

use super::axis::Axis;
use super::measurement::{self, Failure, Measurement};
use super::search::{Goal, Speed};
use super::text::{describe, summary};
use super::trial_runner::{Changes, Prepared, TrialRunner};
use super::tuner::Tuner;
use super::workload::Timed;
use crate::base::error::Error;
use crate::estimate::estimator::Estimator;
use crate::estimate::load_history::{LoadHistory, Outcome};
use crate::hardware;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Knob {
    UbatchSize,
    Threads,
    SpecDraftNMax,
}

pub const LARGEST_UBATCH: u64 = 2048;

impl Knob {
    pub fn key(self) -> &'static str {
        match self {
            Self::UbatchSize => "ubatch-size",
            Self::Threads => "threads",
            Self::SpecDraftNMax => "spec-draft-n-max",
        }
    }

    /// What the section has now, and the others worth a load.
    fn values(self, Prepared { invocation, sizing, .. }: &Prepared) -> (u64, Vec<u64>) {
        let (options, settings) = (invocation.effective_options(), &sizing.settings);
        let positive = |key| options.integer(key).filter(|it| *it > 0).map(i64::unsigned_abs);
        let (own, mut others) = match self {
            Self::UbatchSize => {
                let sizes = [256, 512, 1024, LARGEST_UBATCH].into_iter();
                (
                    settings.ubatch,
                    sizes.filter(|it| *it <= positive("batch-size").unwrap_or(2048)).collect(),
                )
            }
            Self::Threads => {
                let (cores, threads) = hardware::processors();
                (
                    positive("threads").unwrap_or(cores),
                    vec![cores / 2, cores * 3 / 4, cores - 1, cores, threads],
                )
            }
            Self::SpecDraftNMax
                if settings.drafters.is_empty() && options.get("model-draft").is_none() =>
            {
                (0, Vec::new())
            }
            Self::SpecDraftNMax => (settings.longest_draft, vec![2, 3, 4, 6, 8]),
        };
        others.dedup();
        others.retain(|value| *value != own && *value > 0);
        (own, others)
    }
}

#[derive(Debug)]
pub struct Attempt {
    pub value: u64,
    /// In the search's terms.
    pub offload: u64,
    pub outcome: Outcome,
    pub speed: Option<Speed>,
    pub draft_acceptance: Option<f64>,
    pub error: Option<String>,
}

#[derive(Debug)]
pub struct Refinement {
    pub knob: Knob,
    pub best: u64,
    /// The first is the section's own value.
    pub attempts: Vec<Attempt>,
}

/// The fastest settings so far.
#[derive(Clone)]
struct Leader {
    offload: u64,
    changes: Changes,
    timed: Timed,
}

impl Attempt {
    fn new(value: u64, offload: u64, outcome: Outcome, result: Result<&Timed, &Failure>) -> Self {
        Self {
            value,
            offload,
            outcome,
            speed: result.ok().map(|timed| timed.speed),
            draft_acceptance: result.ok().and_then(|timed| timed.draft_acceptance),
            error: result.err().map(|failure| failure.error.summary()),
        }
    }
}

impl Tuner {
    pub async fn refine(&mut self, runner: &mut TrialRunner, knobs: &[Knob]) -> Result<(), Error> {
        let Some(mut leader) = self.best_trial() else {
            return Ok(());
        };
        for &knob in knobs {
            self.turn(runner, knob, &mut leader).await?;
        }
        Ok(())
    }

    fn best_trial(&self) -> Option<Leader> {
        let offload = self.best()?;
        let mut trials = self.search.trials.iter().zip(&self.results);
        let (_, result) = trials.find(|(trial, _)| trial.value == offload)?;
        Some(Leader { offload, changes: Changes::new(), timed: result.as_ref().ok()?.timed })
    }

    /// Each attempt is recorded at once, so that an interruption loses none.
    async fn turn(
        &mut self,
        runner: &mut TrialRunner,
        knob: Knob,
        leader: &mut Leader,
    ) -> Result<(), Error> {
        let start = leader.clone();
        let before = self.prepare(runner, start.offload, &start.changes).await?;
        let (own, others) = knob.values(&before);
        if others.is_empty() {
            warn!("there is no other {} to try for '{}'", knob.key(), self.model);
            return Ok(());
        }
        let first = Attempt::new(own, start.offload, Outcome::Ok, Ok(&start.timed));
        let this = self.refinements.len();
        self.refinements.push(Refinement { knob, best: own, attempts: vec![first] });
        for value in others {
            let mut changes = start.changes.clone();
            changes.push((knob.key().to_owned(), value.to_string()));
            // More of it takes more memory, which a higher offload may pay for.
            let may_spill = knob != Knob::Threads && value > own;
            let higher = self.offload_to_match(runner, &before, start.offload, &changes).await?;
            for offload in [start.offload].into_iter().chain(higher.filter(|_| may_spill)) {
                let (key, setting) = (self.axis.key(), self.axis.setting(offload));
                info!("trying {} at {key} = {setting}", describe(&changes));
                let prepared = self.prepare(runner, offload, &changes).await?;
                let result = runner.measure(&prepared).await;
                info!("  {}", summary(&result));
                let outcome = judge(&result, may_spill.then_some(&start.timed.speed));
                let attempt =
                    Attempt::new(value, offload, outcome, result.as_ref().map(|it| &it.timed));
                self.refinements[this].attempts.push(attempt);
                let (Outcome::Ok, Ok(measured)) = (outcome, result) else {
                    continue;
                };
                if measured.timed.speed.is_clearly_faster(&leader.timed.speed, self.search.goal) {
                    *leader = Leader { offload, changes: changes.clone(), timed: measured.timed };
                    self.refinements[this].best = value;
                    self.refined = Some((offload, changes.clone()));
                    self.remember_one(runner, offload, &changes, &measured, true).await?;
                }
                break;
            }
        }
        Ok(())
    }

    /// The next higher offload at which `changes` should take no more than `before` did.
    async fn offload_to_match(
        &self,
        runner: &mut TrialRunner,
        before: &Prepared,
        offload: u64,
        changes: &Changes,
    ) -> Result<Option<u64>, Error> {
        let after = self.prepare(runner, offload, changes).await?;
        // By the headers alone, since only one of the two has been measured.
        let experience = &LoadHistory::default();
        let [before, after] = [before, &after]
            .map(|it| it.sizing.estimator().map(|it| Estimator { experience, ..it }));
        let fits = |value: &u64| {
            before.zip(after).is_some_and(|(before, after)| {
                self.axis.takes(&after, *value) <= self.axis.takes(&before, offload)
            })
        };
        Ok((offload + 1..=self.search.highest).find(fits).filter(|_| self.axis != Axis::None))
    }
}

/// `smaller` is the speed of a setting that takes less memory.
fn judge(result: &Result<Measurement, Failure>, smaller: Option<&Speed>) -> Outcome {
    match (result, smaller) {
        (Ok(it), Some(other)) if it.timed.speed.has_fallen_from(other, Goal::Prompt) => {
            Outcome::Spill
        }
        _ => measurement::outcome(result),
    }
}
