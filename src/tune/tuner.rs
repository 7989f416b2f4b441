//! The search for how much of a model to keep off the GPU, on real loads.

use tokio::time::Instant;
use tracing::{info, warn};

use super::axis::Axis;
use super::baseline::{Baseline, assumed_context};
use super::measurement::{Failure, Measurement};
use super::refine::Refinement;
use super::search::{Goal, MOST_TRIALS, Outcome, Search, Trial};
use super::text::{describe, summary, time_left};
use super::trial_runner::{Changes, Prepared, Rig};
use crate::base::error::Fault;
use crate::base::units::ModelId;
use crate::estimate::load_history::{Sweep, SweepTrial, Tuned};

pub struct Tuner {
    pub model: ModelId,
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
    pub async fn check(rig: &mut Rig, model: &ModelId, writes: bool) -> Result<(), Fault> {
        let own = rig.prepare(model, &Changes::new()).await?;
        check_context(&own, writes)?;
        if own.invocation.options.switch("cpu-moe") == Some(true) {
            return Err(Fault::lasting(
                "`cpu-moe` keeps every expert in RAM, whatever `n-cpu-moe` says",
                "remove it from the section",
            ));
        }
        own.invocation.dry_run().await
    }

    pub async fn new(
        rig: &mut Rig,
        model: &ModelId,
        goal: Goal,
        writes: bool,
    ) -> Result<Self, Fault> {
        let own = rig.prepare(model, &Changes::new()).await?;
        // Only now is it known how much of the card is free.
        check_context(&own, writes)?;
        let context = assumed_context(&own);
        if let Some(tokens) = context {
            warn!(
                "'{model}' sets no ctx-size, so --fit would trade context for speed; tuning for `ctx-size = {tokens}`, which you should add"
            );
        }
        let assumed = rig.prepare(model, &with_context(context)).await?;
        let (mut axis, mut highest, mut first) = (Axis::None, 0, 0);
        if let Some(fitting) =
            assumed.sizing.fitting().filter(|it| it.footprint().used().next().is_some())
        {
            let blocks = fitting.model.header.blocks();
            (axis, highest) = match fitting.model.header.has_experts() {
                true => (Axis::CpuMoe, blocks),
                false => (Axis::GpuLayers { all: blocks + 1 }, blocks + 1),
            };
            let room = fitting.room_for(&fitting.footprint());
            first =
                (0..highest).find(|value| axis.takes(&fitting, *value) <= room).unwrap_or(highest);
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
        rig: &mut Rig,
        value: u64,
        more: &Changes,
    ) -> Result<Prepared, Fault> {
        let context = with_context(self.baseline.assumed_context);
        rig.prepare(&self.model, &[context, self.changes(value, more)].concat()).await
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

    pub async fn run(&mut self, rig: &mut Rig) -> Result<(), Fault> {
        let start = Instant::now();
        while let Some(value) = self.search.next() {
            let done = self.results.len();
            let left = time_left("at most", start.elapsed(), done, MOST_TRIALS);
            let shown = describe(&self.changes(value, &Changes::new()));
            info!("trial {} of at most {MOST_TRIALS}{left}: {shown}", done + 1);
            let prepared = self.prepare(rig, value, &Changes::new()).await?;
            let result = rig.measure(&prepared).await;
            info!("  {}", summary(&result));
            self.note(value, &prepared, result);
        }
        if self.best().is_some() {
            return Ok(());
        }
        if let Some(Err(Failure { fault, is_out_of_memory: false })) = self.results.last() {
            return Err(fault.clone());
        }
        let reason = self.results.last().map(summary).unwrap_or_default();
        Err(Fault::lasting(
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
            .zip(prepared.sizing.fitting())
            .and_then(|(left, fitting)| {
                let most = self.axis.takes(&fitting, value) + left;
                (0..=value).find(|lower| self.axis.takes(&fitting, *lower) <= most)
            });
        let (speed, has_spilled) =
            (measured.map(|it| it.timed.speed), measured.is_some_and(|it| it.spill.is_some()));
        let is_full = measured.is_some_and(Measurement::fills_card);
        let has_error = result.as_ref().is_err_and(|failure| !failure.is_out_of_memory);
        self.search.trials.push(Trial { value, speed, has_error, has_spilled, is_full, may_allow });
        self.results.push(result);
    }

    /// Puts the sound trials and the best value where `auto` and admission look.
    pub async fn remember(&self, rig: &mut Rig) -> Result<(), Fault> {
        let best = self.search.best(self.search.goal);
        for (trial, result) in self.search.trials.iter().zip(&self.results) {
            if let (Outcome::Ok, Ok(measured)) = (self.search.outcome(trial), result) {
                self.remember_one(
                    rig,
                    trial.value,
                    &Changes::new(),
                    measured,
                    best == Some(trial.value),
                )
                .await?;
            }
        }
        match best.filter(|_| self.axis != Axis::None) {
            Some(best) => self.remember_sweep(rig, best).await,
            None => Ok(()),
        }
    }

    /// For the section as it is, and as it will be once the best value is written.
    async fn remember_sweep(&self, rig: &mut Rig, best: u64) -> Result<(), Fault> {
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
        let as_it_is = rig.prepare(&self.model, &Changes::new()).await?;
        for Prepared { sizing, .. } in [as_it_is, self.prepare(rig, best, &Changes::new()).await?] {
            rig.sizer.records.update(sizing.key, |it| it.sweep = Some(sweep.clone()));
        }
        Ok(())
    }

    pub(super) async fn remember_one(
        &self,
        rig: &mut Rig,
        value: u64,
        more: &Changes,
        measured: &Measurement,
        is_best: bool,
    ) -> Result<(), Fault> {
        let Prepared { sizing, .. } = self.prepare(rig, value, more).await?;
        let (cpu_moe, mut free) = (sizing.settings.main.cpu_moe, rig.free.clone());
        free.retain(|pool, _| measured.load.devices.contains_key(pool));
        rig.sizer.records.update(sizing.key, |experience| {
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
fn check_context(own: &Prepared, writes: bool) -> Result<(), Fault> {
    let model = &own.entry.section.id;
    let Some(tokens) = assumed_context(own).filter(|_| writes) else {
        return Ok(());
    };
    Err(Fault::lasting(
        format!(
            "'{model}' sets no ctx-size and does not wholly fit, so a written value would hold only for an assumed context"
        ),
        format!(
            "run `warmbunk set {model} ctx-size {tokens}`, or with the size that you need, and then this again"
        ),
    ))
}
