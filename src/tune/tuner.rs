//! The search for how much of a model to keep off the GPU, on real loads.

use tokio::time::Instant;
use tracing::info;

use super::axis::Axis;
use super::baseline::{Baseline, check_context, with_context};
use super::measurement::{Measurement, TrialFailure};
use super::search::{Goal, MAX_TRIALS, Search, Trial};
use super::text::{describe, summary, time_left};
use super::trial_runner::{Changes, PreparedTrial, TrialRunner};
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::estimate::load_history::{Sweep, SweepTrial, TrialOutcome};

/// The tuning of one section: its search, and the results so far.
///
/// A *value* here is an offload, as the search counts it: how many layers stay off the GPU.
/// [`Axis::setting`] turns it into the option's own value.
pub struct Tuner {
    pub model: ModelName,
    pub axis: Axis,
    pub baseline: Baseline,
    pub search: Search,
    /// The result of each of the search's trials.
    pub results: Vec<Result<Measurement, TrialFailure>>,
    /// The best value and the further options that go with it, if a refinement has won.
    pub refined: Option<(u64, Changes)>,
}

impl Tuner {
    /// Checks all that can be found wrong without a load.
    pub async fn check(
        runner: &mut TrialRunner,
        model: &ModelName,
        writes: bool,
    ) -> Result<(), Error> {
        let own = runner.prepare(model, &Changes::new()).await?;
        check_context(&own, writes)?;
        own.invocation.dry_run().await
    }

    /// Refuses a section in which the offload alone can change nothing.
    pub async fn check_offload(runner: &mut TrialRunner, model: &ModelName) -> Result<(), Error> {
        let own = runner.prepare(model, &Changes::new()).await?;
        if own.invocation.options.switch("cpu-moe") == Some(true) {
            return Err(Error::permanent(
                "`cpu-moe` keeps every expert in RAM, whatever `n-cpu-moe` says",
                "remove it from the section, or tune with --all",
            ));
        }
        Ok(())
    }

    /// Chooses the option to tune, and the first value by the estimate.
    pub async fn new(
        runner: &mut TrialRunner,
        model: &ModelName,
        goal: Goal,
        writes: bool,
    ) -> Result<Self, Error> {
        let own = runner.prepare(model, &Changes::new()).await?;
        let context = Baseline::settle_context(&own, writes)?;
        let assumed = runner.prepare(model, &with_context(context)).await?;
        let (axis, highest) = Axis::of(&assumed.sizing);
        let fitting = assumed.sizing.estimator().and_then(|estimator| {
            let room = estimator.room_for(&estimator.footprint());
            (0..highest).find(|value| axis.takes(&estimator, *value) <= room)
        });
        let search =
            Search { highest, first: fitting.unwrap_or(highest), goal, trials: Vec::new() };
        Ok(Self {
            model: model.clone(),
            axis,
            baseline: Baseline::of(&own, axis),
            search,
            results: Vec::new(),
            refined: None,
        })
    }

    /// Prepares the trial of `value`.
    async fn prepare(&self, runner: &mut TrialRunner, value: u64) -> Result<PreparedTrial, Error> {
        let context = with_context(self.baseline.assumed_context);
        runner.prepare(&self.model, &[context, self.changes(value, &Changes::new())].concat()).await
    }

    fn changes(&self, value: u64, more: &Changes) -> Changes {
        let own = (self.axis != Axis::None)
            .then(|| (self.axis.key().to_owned(), self.axis.setting(value).to_string()));
        own.into_iter().chain(more.iter().cloned()).collect()
    }

    /// The best value so far.
    pub fn best(&self) -> Option<u64> {
        self.refined
            .as_ref()
            .map(|(value, _)| *value)
            .or_else(|| self.search.best(self.search.goal))
    }

    /// The best value with the further options, if any of those has won.
    pub fn refined_changes(&self) -> Option<Changes> {
        self.refined.as_ref().map(|(value, more)| self.changes(*value, more))
    }

    /// What the section should say, and does not.
    pub fn needed_changes(&self) -> Changes {
        let Some(best) = self.best() else {
            return Changes::new();
        };
        let own = self.baseline.value;
        let more = self.refined.clone().map(|(_, more)| more);
        // Below every trial, the section's own value may not load.
        let is_as_good = more.is_none()
            && self.search.has_no_effect()
            && own.is_none_or(|own| self.search.trials.iter().any(|trial| trial.value <= own));
        let more = more.unwrap_or_default();
        if own == Some(best) || is_as_good { more } else { self.changes(best, &more) }
    }

    /// Runs the search's trials. Fails if none of them works.
    pub async fn run(&mut self, runner: &mut TrialRunner) -> Result<(), Error> {
        let start = Instant::now();
        while let Some(value) = self.search.next() {
            let done = self.results.len();
            let left = time_left("at most", start.elapsed(), done, MAX_TRIALS);
            let shown = describe(&self.changes(value, &Changes::new()));
            info!("trial {} of at most {MAX_TRIALS}{left}: {shown}", done + 1);
            let prepared = self.prepare(runner, value).await?;
            let result = runner.measure(&prepared).await;
            info!("  {}", summary(&result));
            self.add_trial(value, &prepared, result);
        }
        if self.best().is_some() {
            return Ok(());
        }
        if let Some(Err(TrialFailure { error, is_out_of_memory: false })) = self.results.last() {
            return Err(error.clone());
        }
        let reason = self.results.last().map(summary).unwrap_or_default();
        Err(Error::permanent(
            format!(
                "no value of {} works, not even {}: {reason}",
                self.axis.key(),
                self.axis.setting(self.search.highest)
            ),
            "lower ctx-size or n-gpu-layers, or free the card; `warmbunk plan` shows what takes it",
        ))
    }

    /// Gives the search a trial's result.
    fn add_trial(
        &mut self,
        value: u64,
        prepared: &PreparedTrial,
        result: Result<Measurement, TrialFailure>,
    ) {
        let measured = result.as_ref().ok();
        let vram_left = measured.and_then(|measured| measured.vram_left);
        // The lowest value that, by the estimate, what is left of the card would allow.
        let predicted_limit =
            vram_left.zip(prepared.sizing.estimator()).and_then(|(left, estimator)| {
                let most = self.axis.takes(&estimator, value) + left;
                (0..=value).find(|lower| self.axis.takes(&estimator, *lower) <= most)
            });
        let speed = measured.map(|measured| measured.timed.speed);
        let has_spilled = measured.is_some_and(|measured| measured.spill.is_some());
        let is_full = measured.is_some_and(Measurement::fills_card);
        let has_error = result.as_ref().is_err_and(|failure| !failure.is_out_of_memory);
        self.search.trials.push(Trial {
            value,
            speed,
            has_error,
            has_spilled,
            is_full,
            predicted_limit,
        });
        self.results.push(result);
    }

    /// Writes the sound trials and the best value into the load history, which `n-cpu-moe = auto`
    /// and admission use.
    pub async fn record(&self, runner: &mut TrialRunner) -> Result<(), Error> {
        let best = self.search.best(self.search.goal);
        for (trial, result) in self.search.trials.iter().zip(&self.results) {
            if self.search.outcome(trial) == TrialOutcome::Ok
                && let Ok(measured) = result
            {
                let is_best = best == Some(trial.value);
                let prepared = self.prepare(runner, trial.value).await?;
                runner.remember(&prepared, &measured.load, is_best && self.axis == Axis::CpuMoe);
                if measured.fills_card() {
                    runner.learn_speeds(&prepared, &measured.timed);
                }
            }
        }
        if self.axis != Axis::None
            && let Some(best) = best
        {
            self.record_sweep(runner, best).await?;
        }
        Ok(())
    }

    /// Records the table of trials, both for the section as it is and as it will be once the best
    /// value is written.
    async fn record_sweep(&self, runner: &mut TrialRunner, best: u64) -> Result<(), Error> {
        let trial = |trial: &Trial| SweepTrial {
            value: self.axis.setting(trial.value),
            outcome: self.search.outcome(trial),
            prompt_tps: trial.speed.map(|speed| speed.prompt),
            generation_tps: trial.speed.map(|speed| speed.generation),
        };
        let mut trials: Vec<SweepTrial> = self.search.trials.iter().map(trial).collect();
        trials.sort_by_key(|trial| trial.value);
        let sweep =
            Sweep { option: self.axis.key().to_owned(), best: self.axis.setting(best), trials };
        let as_it_is = runner.prepare(&self.model, &Changes::new()).await?;
        for PreparedTrial { sizing, .. } in [as_it_is, self.prepare(runner, best).await?] {
            runner
                .planner
                .records
                .update(sizing.key, |history| history.sweep = Some(sweep.clone()));
        }
        Ok(())
    }
}
