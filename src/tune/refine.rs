//! Tuning further options, one at a time, once the offload is settled.

use tracing::{info, warn};

use super::axis::Axis;
use super::measurement::{self, Measurement, TrialFailure};
use super::refinement::{Attempt, ExtraOption, Refinement};
use super::search::{Goal, Speed};
use super::text::{describe, summary};
use super::trial_runner::{Changes, PreparedTrial, TrialRunner};
use super::tuner::Tuner;
use super::workload::Timed;
use crate::base::error::Error;
use crate::estimate::estimator::Estimator;
use crate::estimate::load_history::{LoadHistory, TrialOutcome};

/// The fastest settings so far.
#[derive(Clone)]
struct Fastest {
    offload: u64,
    changes: Changes,
    timed: Timed,
}

impl Tuner {
    /// Tunes each of `options` in turn, starting from the best trial.
    pub async fn refine(
        &mut self,
        runner: &mut TrialRunner,
        options: &[ExtraOption],
    ) -> Result<(), Error> {
        let Some(mut fastest) = self.best_trial() else {
            return Ok(());
        };
        for &option in options {
            self.refine_one(runner, option, &mut fastest).await?;
        }
        Ok(())
    }

    fn best_trial(&self) -> Option<Fastest> {
        let offload = self.best()?;
        let mut trials = self.search.trials.iter().zip(&self.results);
        let (_, result) = trials.find(|(trial, _)| trial.value == offload)?;
        Some(Fastest { offload, changes: Changes::new(), timed: result.as_ref().ok()?.timed })
    }

    /// Tries the values of one option. Each attempt is recorded at once, so that an interruption
    /// loses none.
    async fn refine_one(
        &mut self,
        runner: &mut TrialRunner,
        option: ExtraOption,
        fastest: &mut Fastest,
    ) -> Result<(), Error> {
        let start = fastest.clone();
        let before = self.prepare(runner, start.offload, &start.changes).await?;
        let (own, others) = option.values(&before);
        if others.is_empty() {
            warn!("there is no other {} to try for '{}'", option.key(), self.model);
            return Ok(());
        }
        let first = Attempt::new(own, start.offload, TrialOutcome::Ok, Ok(&start.timed));
        let index = self.refinements.len();
        self.refinements.push(Refinement { option, best: own, attempts: vec![first] });
        for value in others {
            let mut changes = start.changes.clone();
            changes.push((option.key().to_owned(), value.to_string()));
            // More of it takes more memory, which a higher offload may pay for.
            let may_spill = option != ExtraOption::Threads && value > own;
            let higher = self.offload_to_match(runner, &before, start.offload, &changes).await?;
            let mut offloads = vec![start.offload];
            if may_spill {
                offloads.extend(higher);
            }
            for offload in offloads {
                let key = self.axis.key();
                let setting = self.axis.setting(offload);
                info!("trying {} at {key} = {setting}", describe(&changes));
                let prepared = self.prepare(runner, offload, &changes).await?;
                let result = runner.measure(&prepared).await;
                info!("  {}", summary(&result));
                let outcome = judge(&result, may_spill.then_some(&start.timed.speed));
                let attempt = Attempt::new(
                    value,
                    offload,
                    outcome,
                    result.as_ref().map(|measured| &measured.timed),
                );
                self.refinements[index].attempts.push(attempt);
                let (TrialOutcome::Ok, Ok(measured)) = (outcome, result) else {
                    continue;
                };
                if measured.timed.speed.is_clearly_faster(&fastest.timed.speed, self.search.goal) {
                    *fastest = Fastest { offload, changes: changes.clone(), timed: measured.timed };
                    self.refinements[index].best = value;
                    self.refined = Some((offload, changes.clone()));
                    self.record_load(runner, offload, &changes, &measured, true).await?;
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
        before: &PreparedTrial,
        offload: u64,
        changes: &Changes,
    ) -> Result<Option<u64>, Error> {
        let after = self.prepare(runner, offload, changes).await?;
        // By the headers alone, since only one of the two has been measured.
        let history = &LoadHistory::default();
        let unmeasured = |estimator| Estimator { history, ..estimator };
        let before = before.sizing.estimator().map(unmeasured);
        let after = after.sizing.estimator().map(unmeasured);
        let Some((before, after)) = before.zip(after) else {
            return Ok(None);
        };
        if self.axis == Axis::None {
            return Ok(None);
        }
        let fits =
            |value: &u64| self.axis.takes(&after, *value) <= self.axis.takes(&before, offload);
        Ok((offload + 1..=self.search.highest).find(fits))
    }
}

/// Classifies a result. `smaller` is the speed of a setting that takes less memory, and a fall
/// from it shows a spill.
fn judge(result: &Result<Measurement, TrialFailure>, smaller: Option<&Speed>) -> TrialOutcome {
    match (result, smaller) {
        (Ok(measured), Some(other))
            if measured.timed.speed.has_fallen_from(other, Goal::Prompt) =>
        {
            TrialOutcome::Spill
        }
        _ => measurement::outcome(result),
    }
}
