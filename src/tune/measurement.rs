//! What one timed load has shown.

use std::time::Duration;

use super::workload::Timed;
use crate::backend::report::Exit;
use crate::base::devices::NEARLY_FULL;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::estimate::load_history::{MeasuredLoad, TrialOutcome};
use crate::gateway::spill::{Shortfall, Spill};

/// The result of a trial that has loaded and answered.
#[derive(Debug)]
pub struct Measurement {
    pub timed: Timed,
    pub load_time: Duration,
    /// What goes into the load history.
    pub load: MeasuredLoad,
    /// What it takes of all its GPUs together.
    pub vram: Option<Size>,
    /// What is left of the fullest GPU.
    pub vram_left: Option<Size>,
    pub gpu_percent: Option<f64>,
    /// Its CPU time, in percent of one core.
    pub cpu_percent: Option<f64>,
    /// The sign that not all of it is on the GPU as planned.
    pub spill: Option<String>,
}

impl Measurement {
    /// Whether it leaves a card nearly full. `false` where the card's memory is not known.
    pub fn fills_card(&self) -> bool {
        self.vram_left.is_some_and(|left| left < NEARLY_FULL)
    }
}

/// Why a trial has given no measurement.
#[derive(Debug)]
pub struct TrialFailure {
    pub error: Error,
    pub is_out_of_memory: bool,
}

impl TrialFailure {
    /// The failure of an engine that has ended. `None` if it was told to stop.
    pub fn of_exit(exit: Exit) -> Option<Self> {
        Some(Self { error: exit.error?, is_out_of_memory: exit.oom.is_some() })
    }
}

impl From<Error> for TrialFailure {
    fn from(error: Error) -> Self {
        Self { error, is_out_of_memory: false }
    }
}

/// Classifies a trial's result.
pub fn outcome(result: &Result<Measurement, TrialFailure>) -> TrialOutcome {
    match result {
        Ok(measured) if measured.spill.is_some() => TrialOutcome::Spill,
        Ok(_) => TrialOutcome::Ok,
        Err(failure) if failure.is_out_of_memory => TrialOutcome::Oom,
        Err(_) => TrialOutcome::Error,
    }
}

/// Why a trial has failed or spilled. `None` if it has done neither.
pub fn problem(result: &Result<Measurement, TrialFailure>) -> Option<String> {
    match result {
        Ok(measured) => measured.spill.clone(),
        Err(failure) => Some(failure.error.summary()),
    }
}

/// The first sign of a spill, in words. `None` if there is none.
pub fn describe_spill(spill: &Spill) -> Option<String> {
    if let Some(Shortfall { expected, actual }) = &spill.context {
        return Some(format!("its context is {actual} tokens, not {expected}"));
    }
    if spill.weights.is_some() {
        return Some("--fit has moved weights to RAM".to_owned());
    }
    let (_, Shortfall { expected, actual }) = spill.card.as_ref()?;
    Some(format!("the driver shows only {actual} of its {expected} on the card"))
}
