//! The estimate for one section on one machine.
//!
//! It starts from the buffers that the headers give, and adds a reserve. Then measurements of
//! earlier loads replace or shift those figures. [`super::claims`], [`super::advice`] and
//! [`super::engine_fit`] add further methods to [`Estimator`].

use super::footprint::Footprint;
use super::load_history::{LoadHistory, MeasuredLoad};
use super::settings::Settings;
use super::{Model, section};
use crate::base::devices::{Device, MemorySource, NOISE, Need, has_more_free};
use crate::base::units::Size;
use crate::llama::buffer_sizes::Buffers;

/// What each process takes of each card besides its buffers: the driver's context and the engine's
/// scratch pools.
const GPU_RESERVE: Size = Size::mib(768);
/// What it takes of RAM besides its buffers: the engine's code, vocabulary and threads.
const HOST_RESERVE: Size = Size::mib(256);
/// What is added to a measured total.
const MEASUREMENT_SLACK: Size = NOISE;
/// What is added in its place if the measurement was at other settings.
const EXTRAPOLATION_SLACK: Size = Size::mib(256);
/// The share of a card by which CUDA's unified memory may overflow it before the model is too slow.
const MAX_OVERFLOW: f64 = 0.125;

/// The inputs of an estimate. It is cheap to copy, so that one input can be varied.
#[derive(Clone, Copy)]
pub struct Estimator<'a> {
    pub model: &'a Model,
    /// The section's settings. `history` was made with the same, but for `n-cpu-moe`.
    pub settings: &'a Settings,
    pub devices: &'a [Device],
    pub history: &'a LoadHistory,
    /// What can be had of RAM. If it is set, a footprint has to fit into that too.
    pub ram: Option<Size>,
}

impl Estimator<'_> {
    /// What the section takes with its settings as they are.
    pub fn footprint(&self) -> Footprint {
        self.footprint_at(self.settings.main.cpu_moe)
    }

    /// What it would take with another `n-cpu-moe`.
    pub fn footprint_at(&self, cpu_moe: u64) -> Footprint {
        self.corrected(&self.with_cpu_moe(cpu_moe), true)
    }

    /// What it would take with any other settings.
    pub fn footprint_with(&self, settings: &Settings) -> Footprint {
        self.corrected(settings, false)
    }

    /// The room on all GPUs that `footprint` uses, together.
    pub fn room_for(&self, footprint: &Footprint) -> Size {
        footprint.used().map(|(index, _)| self.devices[index].room).sum()
    }

    /// Whether the whole estimate fits on each GPU, and into RAM if that is limited.
    pub fn has_room_for(&self, footprint: &Footprint) -> bool {
        self.ram.is_none_or(|ram| self.ram_need(footprint) <= ram)
            && footprint
                .used()
                .all(|(index, usage)| usage.total().estimate <= self.devices[index].room)
    }

    /// Whether it fits on each GPU if CUDA's unified memory takes the overshoot.
    pub fn has_room_with_overflow(&self, footprint: &Footprint) -> bool {
        let mut used = footprint.used().map(|(index, usage)| (&self.devices[index], usage));
        used.all(|(device, usage)| usage.total().estimate <= device.room + self.overflow(device))
    }

    /// How far the section may overshoot a device: not at all without unified memory.
    pub fn overflow(&self, device: &Device) -> Size {
        device.capacity.times(if self.settings.may_overflow { MAX_OVERFLOW } else { 0.0 })
    }

    fn with_cpu_moe(&self, cpu_moe: u64) -> Settings {
        let mut settings = self.settings.clone();
        settings.main.cpu_moe = cpu_moe;
        settings
    }

    /// The buffers, from the headers, and from `llama-fit-params` where they do not say enough.
    pub(super) fn buffers(&self, settings: &Settings, with_drafter: bool) -> Footprint {
        let settings = &settings.for_model(self.model);
        let mut footprint = section::main_model(&self.model.header, settings, self.devices);
        self.apply_fit_params(&mut footprint);
        footprint.add(&section::companions(self.model, settings, self.devices), true);
        if with_drafter {
            footprint.add(&section::drafter(self.model, settings, self.devices), true);
        }
        if let Some(arena) = settings.arena {
            section::confine_to_arena(&mut footprint, arena);
        }
        footprint
    }

    /// The buffers and the reserves, before any measurement.
    pub(super) fn computed(&self, settings: &Settings) -> Footprint {
        let mut footprint = self.buffers(settings, true);
        footprint.host.reserve = Need::estimated(HOST_RESERVE);
        for (index, usage) in footprint.used_mut() {
            if self.devices[index].memory_source != MemorySource::Host {
                usage.reserve += Need::estimated(GPU_RESERVE + usage.backend_scratch);
            }
        }
        footprint
    }

    /// Corrects the main model's footprint by the figures of `llama-fit-params`, if it has been
    /// run.
    ///
    /// Its figures are for other settings, so they are compared with our own for those. The context
    /// is then scaled by their ratio, and weights and compute are shifted by their difference.
    fn apply_fit_params(&self, footprint: &mut Footprint) {
        let Some((cpu_moe, theirs)) = &self.history.fit_params else {
            return;
        };
        let mut their_settings = self.with_cpu_moe(*cpu_moe);
        // It cannot be told of drafters, or of slots that share a cache, and reserves all logits.
        their_settings.drafters.clear();
        their_settings.slots = their_settings.streams();
        their_settings.embeds = true;
        let ours = section::main_model(&self.model.header, &their_settings, self.devices);
        let our_context = ours.context();
        let can_scale = our_context > Size::ZERO;
        if can_scale {
            let their_context: Size = theirs.values().map(|buffers| buffers.context).sum();
            let scale = their_context.0 as f64 / our_context.0 as f64;
            for usage in footprint.all_mut() {
                usage.context = Need::estimated(usage.context.estimate.times(scale));
            }
        }
        let shifted = |need: Need, ours: Need, theirs| {
            Need::estimated(need.estimate + theirs - ours.estimate)
        };
        for (index, ours) in ours.used() {
            if let Some(theirs) = theirs.get(&self.devices[index].name)
                && let Some(usage) = &mut footprint.devices[index]
            {
                usage.weights = shifted(usage.weights, ours.weights, theirs.weights);
                usage.compute = shifted(usage.compute, ours.compute, theirs.compute);
                if !can_scale {
                    usage.context += Need::estimated(theirs.context);
                }
            }
        }
    }

    /// The computed footprint, corrected by earlier loads, and with the margins of `--fit`.
    ///
    /// `matches_history` says that `settings` differ from those of the earlier loads in `n-cpu-moe`
    /// at most.
    fn corrected(&self, settings: &Settings, matches_history: bool) -> Footprint {
        let mut footprint = self.computed(settings);
        match self.history.nearest_load(settings.main.cpu_moe) {
            Some((cpu_moe, load)) if matches_history && cpu_moe == settings.main.cpu_moe => {
                self.apply_measurement(load, &mut footprint);
            }
            Some((cpu_moe, load)) => self.extrapolate(cpu_moe, load, &mut footprint),
            None => {}
        }
        for (nth, usage) in footprint.devices.iter_mut().flatten().enumerate() {
            usage.reserve += Need::estimated(settings.fit_margin(nth));
        }
        if matches_history {
            self.apply_last_oom(settings.main.cpu_moe, &mut footprint);
        }
        footprint
    }

    /// Replaces computed figures by those of a load with the same settings.
    fn apply_measurement(&self, load: &MeasuredLoad, footprint: &mut Footprint) {
        // The engine's report leaves out a projector and an arena, so the computed figures are
        // better then.
        let is_reported = self.model.projector.is_none() && self.settings.arena.is_none();
        for (index, usage) in footprint.used_mut() {
            let measured = load.devices.get(&self.devices[index].pool).copied().unwrap_or_default();
            if let Some(Buffers { weights, context, compute }) = measured.buffers {
                if is_reported {
                    usage.weights = usage.weights.corrected_to(weights);
                    usage.context = usage.context.corrected_to(context);
                }
                usage.compute = Need::estimated(compute);
                usage.reserve = Need::estimated(usage.reserve.estimate - usage.backend_scratch);
                usage.has_measured_buffers = is_reported;
            }
            if let Some(process) = measured.process {
                usage.settle_at(process + MEASUREMENT_SLACK);
                usage.has_measured_total = true;
            }
        }
    }

    /// Corrects a footprint by a load at other settings: the estimate is taken to be off by as much
    /// as it was for that load.
    fn extrapolate(&self, cpu_moe: u64, load: &MeasuredLoad, footprint: &mut Footprint) {
        let computed = self.computed(&self.with_cpu_moe(cpu_moe));
        let mut measured = computed.clone();
        self.apply_measurement(load, &mut measured);
        for (index, usage) in footprint.used_mut() {
            if let (Some(computed), Some(measured)) =
                (computed.devices[index], measured.devices[index])
                && measured != computed
            {
                let slack = if measured.has_measured_total {
                    EXTRAPOLATION_SLACK - MEASUREMENT_SLACK
                } else {
                    Size::ZERO
                };
                let total = usage.total().estimate + measured.total().estimate + slack;
                usage.settle_at(total - computed.total().estimate);
            }
        }
    }

    /// Whether this `n-cpu-moe` has run out of memory with as much as there is now.
    pub(super) fn would_run_out_again(&self, cpu_moe: u64) -> bool {
        let room = self.devices.iter().map(|device| (device.pool.clone(), device.room)).collect();
        self.history.oom_at(cpu_moe).is_some_and(|oom| !has_more_free(&room, &oom.free))
    }

    /// Raises the estimate above what was free when these settings ran out of memory.
    fn apply_last_oom(&self, cpu_moe: u64, footprint: &mut Footprint) {
        let Some(oom) = self.history.oom_at(cpu_moe) else {
            return;
        };
        // The engine does not say which of several cards ran out, so it is taken to be the
        // tightest.
        let with_free = footprint
            .used_mut()
            .filter_map(|(index, usage)| Some((*oom.free.get(&self.devices[index].pool)?, usage)));
        if let Some((free, usage)) =
            with_free.min_by_key(|(free, usage)| *free - usage.total().estimate)
        {
            let missing = free + MEASUREMENT_SLACK - usage.total().estimate;
            usage.reserve += Need::estimated(missing);
            usage.has_measured_total &= missing == Size::ZERO;
        }
    }
}
