//! What a load should look like, to be compared with what it does look like.

use std::sync::Arc;

use super::machine::Machine;
use super::sizing::SizedModel;
use super::speed::PlannedWork;
use crate::base::devices::Device;
use crate::base::units::Size;
use crate::estimate::footprint::MemoryUsage;
use crate::estimate::slowdown::Speeds;

/// The plan of one load, in the terms in which the real one can be observed.
#[derive(Debug, Default)]
pub struct Expectation {
    /// Where in the records the load belongs; `None` for a process that only downloads.
    pub key: Option<u64>,
    /// Its `n-cpu-moe`.
    pub cpu_moe: u64,
    /// Whether `n-cpu-moe = auto` has chosen that value.
    pub is_auto: bool,
    /// What it should take of each GPU that it uses.
    pub gpus: Vec<(Device, MemoryUsage)>,
    /// It asks for layers on a GPU, and the engine lists none.
    pub lacks_gpu: bool,
    /// The fewest tokens that a request should be allowed.
    pub context_length: Option<u64>,
    /// Whether the engine's `--fit` may shrink the context.
    pub fit_chooses_context: bool,
    /// Whether `--fit` may move weights into RAM.
    pub fit_places_weights: bool,
    /// Whether it uses CUDA's unified memory, which the driver leaves out of a process's figure.
    pub may_overflow: bool,
    /// The weights that it reads from RAM through the page cache.
    pub mapped: Size,
    /// Its usual speeds, and the `n-cpu-moe` that they were measured at.
    pub speeds: Speeds,
    pub usual_cpu_moe: u64,
    /// What its speed is forecast from.
    pub work: Option<Arc<PlannedWork>>,
    pub warnings: Vec<String>,
}

impl Expectation {
    pub fn of(sizing: &SizedModel, machine: &Machine, warnings: Vec<String>) -> Self {
        let SizedModel { settings, devices, history, key, is_auto, .. } = sizing;
        let main = &settings.main;
        let footprint =
            sizing.estimator().map(|estimator| estimator.footprint()).unwrap_or_default();
        // An integrated AMD GPU has a little memory of its own too.
        let has_card = machine.cards.iter().any(|card| card.capacity > Size::mib(2048));
        // Under `auto`, a higher value is itself a reason to be slow.
        let mut timed = history.loads.iter().filter(|(_, load)| !load.speeds.is_empty());
        let usual = timed.find(|(value, _)| *is_auto || **value == main.cpu_moe);
        let wants_gpu = main.gpu_layers.map_or(has_card, |layers| layers > 0)
            && main.devices.as_deref() != Some("none");
        let context_length = sizing.model.as_ref().map(|model| {
            settings.context_per_request(settings.context.asked(&model.header), &model.header)
        });
        Self {
            key: Some(*key),
            cpu_moe: main.cpu_moe,
            is_auto: *is_auto,
            gpus: footprint.used().map(|(index, usage)| (devices[index].clone(), *usage)).collect(),
            lacks_gpu: wants_gpu && devices.is_empty(),
            context_length,
            may_overflow: settings.may_overflow,
            fit_chooses_context: settings.fit_chooses_context(),
            fit_places_weights: settings.fit_places_weights(),
            mapped: if settings.is_mapped { footprint.host.weights.estimate } else { Size::ZERO },
            speeds: usual.map(|(_, load)| load.speeds.clone()).unwrap_or_default(),
            usual_cpu_moe: usual.map_or(main.cpu_moe, |(value, _)| *value),
            work: PlannedWork::of(sizing, machine),
            warnings,
        }
    }

    /// The weights that should be on all GPUs together.
    pub fn planned_weights(&self) -> Size {
        self.gpus.iter().map(|(_, usage)| usage.weights.estimate).sum()
    }
}
