//! Detecting a spill: a load that has less on its GPUs, or less context, than its plan.

use crate::base::devices::{Available, Device, NEARLY_FULL};
use crate::base::units::Size;
use crate::estimate::footprint::MemoryUsage;
use crate::estimate::load_history::buffers_on;
use crate::llama::buffer_sizes::DeviceBuffers;
use crate::planner::expectation::Expectation;

/// Less than this says nothing of where the weights are.
pub const NOTICEABLE: Size = Size::mib(16);
/// With this part of its planned weights on the GPUs, a load has them all.
pub const ALL_WEIGHTS: f64 = 0.95;
/// Builds differ in whether they round the context up to a step of this many tokens.
const CONTEXT_STEP: u64 = 256;

/// What a load is for, which decides how much may be missing.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// The user is warned, so memory counts only when half of it is missing.
    Serving,
    /// A trial of `tune` or `bench`, whose speed a small spill would already falsify.
    Trial,
}

/// What has been seen of a ready load.
pub struct Observed<'a> {
    pub context_length: Option<u64>,
    /// What the server says that it has allocated.
    pub buffers: &'a DeviceBuffers,
    /// What the driver shows it to hold, for each pool where that is known.
    pub held: &'a Available,
}

/// A figure that is lower than it should be.
pub struct Shortfall<T> {
    pub expected: T,
    pub actual: T,
}

/// The signs of a spill. Each is `None` if all is well, or if nothing is known.
pub struct Spill<'a> {
    /// Its context, in tokens.
    pub context: Option<Shortfall<u64>>,
    /// The weights on all GPUs, by the server's own report.
    pub weights: Option<Shortfall<Size>>,
    /// The first GPU of which it holds too little, by the driver.
    pub card: Option<(&'a Device, Shortfall<Size>)>,
}

/// Compares a load with its plan.
pub fn detect<'a>(expected: &'a Expectation, observed: &Observed, purpose: Purpose) -> Spill<'a> {
    let card = expected.gpus.iter().find_map(|(device, usage)| {
        Some((device, missing_on_card(expected, device, usage, observed, purpose)?))
    });
    Spill {
        context: missing_context(expected, observed, purpose),
        weights: missing_weights(expected, observed, purpose),
        card,
    }
}

/// The weights that the server reports on the planned GPUs. `None` if it reports no buffers.
pub fn reported_weights(expected: &Expectation, buffers: &DeviceBuffers) -> Option<Size> {
    let on_each = expected.gpus.iter().map(|(device, _)| buffers_on(device, buffers));
    on_each.map(|buffers| Some(buffers?.weights)).sum()
}

fn missing_context(
    expected: &Expectation,
    observed: &Observed,
    purpose: Purpose,
) -> Option<Shortfall<u64>> {
    let (planned, actual) = expected.context_length.zip(observed.context_length)?;
    let least_missing = match purpose {
        Purpose::Serving => 1,
        Purpose::Trial => CONTEXT_STEP,
    };
    let is_short = planned.saturating_sub(actual) >= least_missing;
    is_short.then_some(Shortfall { expected: planned, actual })
}

fn missing_weights(
    expected: &Expectation,
    observed: &Observed,
    purpose: Purpose,
) -> Option<Shortfall<Size>> {
    let planned = expected.planned_weights();
    let reported = reported_weights(expected, observed.buffers)?;
    let is_short = match purpose {
        Purpose::Serving => {
            // Split by tensor, the server reports one buffer for all devices.
            let is_by_device = !observed.buffers.keys().any(|name| name.starts_with("Meta"));
            is_by_device && reported < planned.times(0.5)
        }
        Purpose::Trial => expected.fit_places_weights && reported < planned.times(ALL_WEIGHTS),
    };
    is_short.then_some(Shortfall { expected: planned, actual: reported })
}

fn missing_on_card(
    expected: &Expectation,
    device: &Device,
    usage: &MemoryUsage,
    observed: &Observed,
    purpose: Purpose,
) -> Option<Shortfall<Size>> {
    let held = *observed.held.get(&device.pool)?;
    let buffers = buffers_on(device, observed.buffers);
    match purpose {
        Purpose::Serving => {
            let weights = match buffers {
                Some(buffers) => buffers.weights,
                // Where `--fit` has decided and the server is silent, only next to nothing is a
                // sign.
                None if expected.fit_places_weights => usage.weights.estimate.min(NEARLY_FULL),
                None => usage.weights.estimate,
            };
            let is_short = weights > NOTICEABLE && held < weights.times(0.5);
            is_short.then_some(Shortfall { expected: weights, actual: held })
        }
        Purpose::Trial => {
            let allocated = buffers?.weights_and_context();
            let is_short = held < allocated.times(0.9);
            is_short.then_some(Shortfall { expected: allocated, actual: held })
        }
    }
}
