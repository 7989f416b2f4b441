//! What a load should look like, to be compared with what it does look like.

use super::machine::Machine;
use super::sizing::SizedModel;
use crate::base::devices::Device;
use crate::base::units::Size;
use crate::estimate::footprint::Usage;
use crate::estimate::slowdown::Speeds;

#[derive(Debug, Default)]
pub struct Expectation {
    /// Where in the records the load belongs; `None` for a process that only downloads.
    pub key: Option<u64>,
    pub cpu_moe: u64,
    pub is_auto: bool,
    pub gpus: Vec<(Device, Usage)>,
    /// It asks for layers on a GPU, and the engine lists none.
    pub lacks_gpu: bool,
    /// The least that a request should be allowed.
    pub context_length: Option<u64>,
    pub fit_chooses_context: bool,
    pub fit_places_weights: bool,
    pub may_overflow: bool,
    /// The weights that it reads from RAM through the page cache.
    pub mapped: Size,
    /// Its usual speeds, and the `n-cpu-moe` that they were measured at.
    pub speeds: Speeds,
    pub usual_cpu_moe: u64,
    pub warnings: Vec<String>,
}

impl Expectation {
    pub fn of(sizing: &SizedModel, machine: &Machine, warnings: Vec<String>) -> Self {
        let SizedModel { settings, devices, experience, key, is_auto, .. } = sizing;
        let (main, footprint) =
            (&settings.main, sizing.estimator().map(|it| it.footprint()).unwrap_or_default());
        // An integrated AMD GPU has a little memory of its own too.
        let has_card = machine.cards.iter().any(|card| card.capacity > Size::mib(2048));
        // Under `auto`, a higher value is itself a reason to be slow.
        let mut timed = experience.loads.iter().filter(|(_, load)| !load.speeds.is_empty());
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
            warnings,
        }
    }
}
