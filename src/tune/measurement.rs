//! What one timed load has shown.

use std::time::Duration;

use super::workload::Timed;
use crate::base::devices::NEARLY_FULL;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::estimate::load_history::{Load, Outcome};
use crate::planner::expectation::Expectation;

/// Builds differ in whether they round the context up to a step of this many tokens.
const CONTEXT_SLACK: u64 = 256;

#[derive(Debug)]
pub struct Measurement {
    pub timed: Timed,
    pub load_time: Duration,
    pub load: Load,
    /// Of all its GPUs together.
    pub vram: Option<Size>,
    /// What is left of the fullest.
    pub vram_left: Option<Size>,
    pub gpu_percent: Option<f64>,
    /// Of one core.
    pub cpu_percent: f64,
    /// What shows that it is not all where it should be.
    pub spill: Option<String>,
}

impl Measurement {
    /// `false` where the card's memory is not known.
    pub fn fills_card(&self) -> bool {
        self.vram_left.is_some_and(|left| left < NEARLY_FULL)
    }
}

#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    pub is_out_of_memory: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, is_out_of_memory: false }
    }
}

pub fn outcome(result: &Result<Measurement, Failure>) -> Outcome {
    match result {
        Ok(measured) if measured.spill.is_some() => Outcome::Spill,
        Ok(_) => Outcome::Ok,
        Err(failure) if failure.is_out_of_memory => Outcome::Oom,
        Err(_) => Outcome::Error,
    }
}

pub fn sign_of_spill(expected: &Expectation, load: &Load) -> Option<String> {
    if let Some((planned, real)) = expected
        .context_length
        .zip(load.context_length)
        .filter(|(planned, real)| planned.saturating_sub(*real) >= CONTEXT_SLACK)
    {
        return Some(format!("its context is {real} tokens, not {planned}"));
    }
    let planned: Size = expected.gpus.iter().map(|(_, usage)| usage.weights.estimate).sum();
    let reported: Option<Size> =
        load.devices.values().map(|seen| seen.buffers.map(|it| it.weights)).sum();
    if expected.fit_places_weights && reported.is_some_and(|weights| weights < planned.times(0.95))
    {
        return Some("--fit has moved weights to RAM".to_owned());
    }
    load.devices.values().find_map(|seen| {
        let (held, buffers) = (seen.process?, seen.buffers?.weights_and_context());
        (held < buffers.times(0.9))
            .then(|| format!("the driver shows only {held} of its {buffers} on the card"))
    })
}
