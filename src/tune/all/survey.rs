//! Sizing a section's offloads and levers into the space of the joint search, without any load.

use tracing::debug;

use super::levers::{Value, is_for_speed};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::estimate::estimator::Estimator;
use crate::estimate::footprint::Footprint;
use crate::estimate::load_history::LoadHistory;
use crate::estimate::settings::Settings;
use crate::hardware;
use crate::planner::sizing::SizedModel;
use crate::planner::speed::{ImaginedBandwidths, SpeedPlanner};
use crate::tune::axis::Axis;
use crate::tune::baseline::has_fit;
use crate::tune::joint::space::{Choice, Lever, Placement, Space};
use crate::tune::trial_runner::{Changes, PreparedTrial, TrialRunner};

/// The share of the available RAM that weights may take if they are not mapped, and so cannot be
/// dropped when RAM runs short.
const MAX_UNMAPPED_SHARE: f64 = 0.85;
/// A middling machine. Its forecast orders the trials where this one's bandwidths are unknown.
const TYPICAL_MACHINE: ImaginedBandwidths =
    ImaginedBandwidths { gpu: Some(400.0), ram: Some(60.0) };

/// A space that is being built.
pub struct Survey<'a> {
    pub space: Space,
    own: &'a PreparedTrial,
    /// The lines that every trial has besides its own.
    assumed: &'a Changes,
    axis: Axis,
}

impl<'a> Survey<'a> {
    /// Starts a space with the offloads of `own`, which is the section with the `assumed` lines.
    pub fn new(runner: &TrialRunner, own: &'a PreparedTrial, assumed: &'a Changes) -> Self {
        let (axis, highest) = Axis::of(&own.sizing);
        let own_offload = own_offload(&own.sizing, axis, highest);
        let planners = [ImaginedBandwidths::default(), TYPICAL_MACHINE]
            .map(|bandwidths| SpeedPlanner::new(&runner.planner, bandwidths));
        let forecast = planners.iter().find_map(|planner| {
            forecasts(planner, &own.sizing, axis, highest, runner.workload.depth)
        });
        let mut placements = Vec::new();
        for offload in 0..=highest {
            let mut changes = Changes::new();
            // `auto` may come to another value at the next load.
            if axis != Axis::None && (own_offload != Some(offload) || own.sizing.is_auto) {
                changes.push((axis.key().to_owned(), axis.setting(offload).to_string()));
                if own.invocation.effective_options().switch("cpu-moe") == Some(true) {
                    changes.push(("cpu-moe".to_owned(), false.to_string()));
                }
            }
            let (generation_tps, ram_share) =
                forecast.as_ref().map_or((1.0, 1.0), |all| all[offload as usize]);
            let spare_mib = spare_mib(&own.sizing, axis, offload);
            placements.push(Placement { changes, spare_mib, generation_tps, ram_share });
        }
        let is_plain = !own.invocation.options.iter().any(|setting| is_for_speed(&setting.flag));
        let space = Space {
            placements,
            levers: Vec::new(),
            own_offload: own_offload.map(|offload| offload as usize),
            compares_with_fit: has_fit(own) && !is_plain,
            tries_every_value: false,
        };
        Self { space, own, assumed, axis }
    }

    /// Adds a lever with those of `values` that the section can have.
    pub async fn add(&mut self, runner: &mut TrialRunner, values: Vec<Value>) -> Result<(), Error> {
        let mut lever = Lever::new();
        let ram = hardware::read_ram().await.map(|ram| ram.available.times(MAX_UNMAPPED_SHARE));
        for value in values {
            let is_own = lever.is_empty();
            match self.size(runner, value, ram, is_own).await {
                Ok(choice) => lever.push(choice),
                Err(error) if is_own => return Err(error),
                Err(error) => debug!("a value is left out: {error}"),
            }
        }
        self.space.levers.push(lever);
        Ok(())
    }

    async fn size(
        &self,
        runner: &mut TrialRunner,
        Value { meaning, changes }: Value,
        ram: Option<Size>,
        is_own: bool,
    ) -> Result<Choice, Error> {
        let all = [self.assumed.clone(), changes.clone()].concat();
        let PreparedTrial { sizing, .. } = runner.prepare(&self.own.entry.section.id, &all).await?;
        let highest = self.space.highest();
        // At the very ends, some parts of the model or of the cache are not allocated at all.
        let extra_mib = [highest.min(1), highest.saturating_sub(1)].map(|offload| {
            self.space.placements[offload].spare_mib - spare_mib(&sizing, self.axis, offload as u64)
        });
        let mut highest_offload = highest;
        let chooses_mode = is_own || self.own.sizing.settings.is_mapped;
        if let Some(ram) = ram
            && !sizing.settings.is_mapped
            && chooses_mode
        {
            let fits = |offload: &usize| private_ram(&sizing, self.axis, *offload as u64) <= ram;
            let as_written = self.space.own_offload.filter(|_| is_own);
            let found = (0..=highest).rev().find(fits).max(as_written);
            highest_offload = found.or(is_own.then_some(highest)).ok_or_else(|| {
                Error::permanent("its weights do not fit into RAM", "keep them mapped")
            })?;
        }
        Ok(Choice { meaning, changes, extra_mib, highest_offload })
    }
}

/// The section's own offload. `None` if `--fit` moves its weights.
fn own_offload(sizing: &SizedModel, axis: Axis, highest: u64) -> Option<u64> {
    let main = &sizing.settings.main;
    let fitted = sizing.estimator().and_then(|estimator| estimator.fitted());
    match axis {
        Axis::None => Some(0),
        _ if fitted.is_some_and(|fitted| fitted.moves_weights) => None,
        Axis::CpuMoe => Some(main.cpu_moe.min(highest)),
        Axis::GpuLayers { all } => Some(all.saturating_sub(main.gpu_layers.unwrap_or(all))),
    }
}

/// The section's settings at `offload`, with nothing left to `--fit`.
fn settings_at(sizing: &SizedModel, axis: Axis, offload: u64) -> Settings {
    Settings { fit_margins: Vec::new(), ..axis.applied_to(&sizing.settings, offload) }
}

/// The footprint at `offload` by the headers alone, since only some values have been loaded before.
fn footprint(sizing: &SizedModel, axis: Axis, offload: u64) -> Footprint {
    let fit_params = sizing.history.fit_params.clone();
    let history = &LoadHistory { fit_params, ..LoadHistory::default() };
    let unmeasured = sizing.estimator().map(|estimator| Estimator { history, ..estimator });
    let settings = settings_at(sizing, axis, offload);
    unmeasured.map(|estimator| estimator.footprint_with(&settings)).unwrap_or_default()
}

/// What the estimate leaves of the fullest card at `offload`, in MiB.
fn spare_mib(sizing: &SizedModel, axis: Axis, offload: u64) -> f64 {
    let footprint = footprint(sizing, axis, offload);
    let room = |index: usize| sizing.devices[index].room.in_mib();
    let spare =
        footprint.used().map(|(index, usage)| room(index) - usage.total().estimate.in_mib());
    let of_unused_card = || sizing.devices.first().map(|device| device.room.in_mib());
    spare.reduce(f64::min).or_else(of_unused_card).unwrap_or(0.0)
}

/// The RAM that the engine cannot give back at `offload`.
fn private_ram(sizing: &SizedModel, axis: Axis, offload: u64) -> Size {
    let footprint = footprint(sizing, axis, offload);
    let claim = sizing.estimator().map(|estimator| estimator.ram_claim(&footprint, 0));
    claim.unwrap_or_default().private.estimate
}

/// For each offload, the forecast of generation and the share of its time that is due to weights in
/// RAM. `None` without a GPU, or if `planner` cannot tell.
fn forecasts(
    planner: &SpeedPlanner,
    sizing: &SizedModel,
    axis: Axis,
    highest: u64,
    depth: u64,
) -> Option<Vec<(f64, f64)>> {
    if axis == Axis::None {
        return None;
    }
    let estimator = sizing.estimator()?;
    let speed = |settings: &Settings| {
        let forecast = planner.forecast_with(&Estimator { settings, ..estimator }, depth).ok()?;
        Some(forecast.generation.expected).filter(|speed| speed.is_normal())
    };
    let mut all_on_gpu = settings_at(sizing, axis, 0);
    all_on_gpu.main.gpu_layers = Some(u64::MAX);
    all_on_gpu.main.cpu_ffn = 0;
    all_on_gpu.main.overrides.clear();
    let fastest = speed(&all_on_gpu)?;
    let at = |offload| {
        let speed = speed(&settings_at(sizing, axis, offload))?;
        // No forecast may rule out the options for weights in RAM while there are any.
        let least = if offload > 0 { 0.1 } else { 0.0 };
        Some((speed, (1.0 - speed / fastest).max(least)))
    };
    (0..=highest).map(at).collect()
}
