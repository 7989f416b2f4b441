//! The search for how much of a model to keep off the GPU, on real loads.

use tokio::time::Instant;
use tracing::{info, warn};

use super::axis::Axis;
use super::baseline::{Baseline, assumed_context};
use super::measurement::{Failure, Measurement};
use super::refine::Refinement;
use super::search::{Goal, MOST_TRIALS, Search, Trial};
use super::text::{describe, summary, time_left};
use super::trial_runner::{Changes, Prepared, TrialRunner};
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::estimate::load_history::{Outcome, Sweep, SweepTrial, Tuned};

pub struct Tuner {
    pub model: ModelName,
    pub axis: Axis,
    pub baseline: Baseline,
    pub search: Search,
    /// For each of the search's trials.
    pub results: Vec<Result<Measurement, Failure>>,
    pub refinements: Vec<Refinement>,
    /// What the refinements have changed, in which case they also say the best value.
    pub(super) refined: Option<(u64, Changes)>,
}

impl Tuner {
    /// What can be known to be wrong without a load.
    pub async fn check(
        runner: &mut TrialRunner,
        model: &ModelName,
        writes: bool,
    ) -> Result<(), Error> {
        let own = runner.prepare(model, &Changes::new()).await?;
        check_context(&own, writes)?;
        if own.invocation.options.switch("cpu-moe") == Some(true) {
            return Err(Error::permanent(
                "`cpu-moe` keeps every expert in RAM, whatever `n-cpu-moe` says",
                "remove it from the section",
            ));
        }
        own.invocation.dry_run().await
    }

    pub async fn new(
        runner: &mut TrialRunner,
        model: &ModelName,
        goal: Goal,
        writes: bool,
    ) -> Result<Self, Error> {
        let own = runner.prepare(model, &Changes::new()).await?;
        // Only now is it known how much of the card is free.
        check_context(&own, writes)?;
        let context = assumed_context(&own);
        if let Some(tokens) = context {
            warn!(
                "'{model}' sets no ctx-size, so --fit would trade context for speed; tuning for `ctx-size = {tokens}`, which you should add"
            );
        }
        let assumed = runner.prepare(model, &with_context(context)).await?;
        let (mut axis, mut highest, mut first) = (Axis::None, 0, 0);
        if let Some(estimator) =
            assumed.sizing.estimator().filter(|it| it.footprint().used().next().is_some())
        {
            let blocks = estimator.model.header.blocks();
            (axis, highest) = match estimator.model.header.has_experts() {
                true => (Axis::CpuMoe, blocks),
                false => (Axis::GpuLayers { all: blocks + 1 }, blocks + 1),
            };
            let room = estimator.room_for(&estimator.footprint());
            first = (0..highest)
                .find(|value| axis.takes(&estimator, *value) <= room)
                .unwrap_or(highest);
        }
        let search = Search { highest, first, goal, trials: Vec::new() };
        Ok(Self {
            model: model.clone(),
            axis,
            baseline: Baseline::of(&own, axis),
            search,
            results: Vec::new(),
            refinements: Vec::new(),
            refined: None,
        })
    }

    pub(super) async fn prepare(
        &self,
        runner: &mut TrialRunner,
        value: u64,
        more: &Changes,
    ) -> Result<Prepared, Error> {
        let context = with_context(self.baseline.assumed_context);
        runner.prepare(&self.model, &[context, self.changes(value, more)].concat()).await
    }

    fn changes(&self, value: u64, more: &Changes) -> Changes {
        let own = (self.axis != Axis::None)
            .then(|| (self.axis.key().to_owned(), self.axis.setting(value).to_string()));
        own.into_iter().chain(more.iter().cloned()).collect()
    }

    /// In the search's terms.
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
        let (own, more) = (self.baseline.value, self.refined.clone().map(|(_, more)| more));
        // Below every trial, the section's own value may not load.
        let is_as_good = more.is_none()
            && self.search.has_no_effect()
            && own.is_none_or(|own| self.search.trials.iter().any(|trial| trial.value <= own));
        match own == Some(best) || is_as_good {
            true => more.unwrap_or_default(),
            false => self.changes(best, &more.unwrap_or_default()),
        }
    }

    pub async fn run(&mut self, runner: &mut TrialRunner) -> Result<(), Error> {
        let start = Instant::now();
        while let Some(value) = self.search.next() {
            let done = self.results.len();
            let left = time_left("at most", start.elapsed(), done, MOST_TRIALS);
            let shown = describe(&self.changes(value, &Changes::new()));
            info!("trial {} of at most {MOST_TRIALS}{left}: {shown}", done + 1);
            let prepared = self.prepare(runner, value, &Changes::new()).await?;
            let result = runner.measure(&prepared).await;
            info!("  {}", summary(&result));
            self.note(value, &prepared, result);
        }
        if self.best().is_some() {
            return Ok(());
        }
        if let Some(Err(Failure { error, is_out_of_memory: false })) = self.results.last() {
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

    fn note(&mut self, value: u64, prepared: &Prepared, result: Result<Measurement, Failure>) {
        let measured = result.as_ref().ok();
        let may_allow = measured
            .and_then(|it| it.vram_left)
            .zip(prepared.sizing.estimator())
            .and_then(|(left, estimator)| {
                let most = self.axis.takes(&estimator, value) + left;
                (0..=value).find(|lower| self.axis.takes(&estimator, *lower) <= most)
            });
        let (speed, has_spilled) =
            (measured.map(|it| it.timed.speed), measured.is_some_and(|it| it.spill.is_some()));
        let is_full = measured.is_some_and(Measurement::fills_card);
        let has_error = result.as_ref().is_err_and(|failure| !failure.is_out_of_memory);
        self.search.trials.push(Trial { value, speed, has_error, has_spilled, is_full, may_allow });
        self.results.push(result);
    }

    /// Puts the sound trials and the best value where `auto` and admission look.
    pub async fn remember(&self, runner: &mut TrialRunner) -> Result<(), Error> {
        let best = self.search.best(self.search.goal);
        for (trial, result) in self.search.trials.iter().zip(&self.results) {
            if let (Outcome::Ok, Ok(measured)) = (self.search.outcome(trial), result) {
                self.remember_one(
                    runner,
                    trial.value,
                    &Changes::new(),
                    measured,
                    best == Some(trial.value),
                )
                .await?;
            }
        }
        match best.filter(|_| self.axis != Axis::None) {
            Some(best) => self.remember_sweep(runner, best).await,
            None => Ok(()),
        }
    }

    /// For the section as it is, and as it will be once the best value is written.
    async fn remember_sweep(&self, runner: &mut TrialRunner, best: u64) -> Result<(), Error> {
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
        for Prepared { sizing, .. } in
            [as_it_is, self.prepare(runner, best, &Changes::new()).await?]
        {
            runner.planner.records.update(sizing.key, |it| it.sweep = Some(sweep.clone()));
        }
        Ok(())
    }

    pub(super) async fn remember_one(
        &self,
        runner: &mut TrialRunner,
        value: u64,
        more: &Changes,
        measured: &Measurement,
        is_best: bool,
    ) -> Result<(), Error> {
        let Prepared { sizing, .. } = self.prepare(runner, value, more).await?;
        let (cpu_moe, mut free) = (sizing.settings.main.cpu_moe, runner.free.clone());
        free.retain(|pool, _| measured.load.devices.contains_key(pool));
        runner.planner.records.update(sizing.key, |experience| {
            experience.loaded(cpu_moe, measured.load.clone(), &free);
            if is_best && self.axis == Axis::CpuMoe {
                experience.tuned = Some(Tuned { cpu_moe, free });
            }
        });
        Ok(())
    }
}

fn with_context(tokens: Option<u64>) -> Changes {
    tokens.iter().map(|tokens| ("ctx-size".to_owned(), tokens.to_string())).collect()
}

/// Only the tuned values are written, and they would not hold without the assumed context.
fn check_context(own: &Prepared, writes: bool) -> Result<(), Error> {
    let model = &own.entry.section.id;
    let Some(tokens) = assumed_context(own).filter(|_| writes) else {
        return Ok(());
    };
    Err(Error::permanent(
        format!(
            "'{model}' sets no ctx-size and does not wholly fit, so a written value would hold only for an assumed context"
        ),
        format!(
            "run `warmbunk set {model} ctx-size {tokens}`, or with the size that you need, and then this again"
        ),
    ))
}
