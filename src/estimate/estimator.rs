//! A section on a machine: its footprint, corrected by experience, and what it claims.

use super::footprint::Footprint;
use super::load_history::{Load, LoadHistory};
use super::settings::Settings;
use super::{Model, section};
use crate::base::devices::{Device, MemorySource, NOISE, Need, RamClaim, is_more};
use crate::base::units::Size;
use crate::llama::buffer_sizes::Buffers;

/// The driver's context and the engine's scratch pools, for each process on each card.
const GPU_RESERVE: Size = Size::mib(768);
/// The engine's code, vocabulary and threads.
const HOST_RESERVE: Size = Size::mib(256);
/// On top of a measurement.
const SLACK: Size = NOISE;
/// On top of a measurement at other settings.
const WIDER_SLACK: Size = Size::mib(256);
/// How far CUDA's unified memory may overflow a card before the model crawls.
const OVERFLOW: f64 = 0.125;

#[derive(Clone, Copy)]
pub struct Estimator<'a> {
    pub model: &'a Model,
    /// Those that `experience` was made with, but for `n-cpu-moe`.
    pub settings: &'a Settings,
    pub devices: &'a [Device],
    pub experience: &'a LoadHistory,
    /// What can be had of RAM, if that is to limit the advice too.
    pub ram: Option<Size>,
}

impl Estimator<'_> {
    pub fn footprint(&self) -> Footprint {
        self.footprint_at(self.settings.main.cpu_moe)
    }

    pub fn footprint_at(&self, cpu_moe: u64) -> Footprint {
        self.corrected(&self.with_cpu_moe(cpu_moe), true)
    }

    /// With a change to something other than `n-cpu-moe`.
    pub fn footprint_with(&self, settings: &Settings) -> Footprint {
        self.corrected(settings, false)
    }

    /// Of the GPUs that `footprint` uses, together.
    pub fn room_for(&self, footprint: &Footprint) -> Size {
        footprint.used().map(|(index, _)| self.devices[index].room).sum()
    }

    pub fn holds(&self, footprint: &Footprint) -> bool {
        let RamClaim { private, mapped, .. } = self.ram_claim(footprint, 0);
        self.ram.is_none_or(|ram| private.estimate + mapped <= ram)
            && footprint
                .used()
                .all(|(index, usage)| usage.total().estimate <= self.devices[index].room)
    }

    /// Whether it fits if CUDA's unified memory takes the overshoot.
    pub fn holds_with_overflow(&self, footprint: &Footprint) -> bool {
        let mut used = footprint.used().map(|(index, usage)| (&self.devices[index], usage));
        used.all(|(device, usage)| usage.total().estimate <= device.room + self.overflow(device))
    }

    pub(super) fn overflow(&self, device: &Device) -> Size {
        device.capacity.times(if self.settings.may_overflow { OVERFLOW } else { 0.0 })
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
        self.follow_second_opinion(&mut footprint);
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
        for (device, usage) in self.devices.iter().zip(&mut footprint.devices) {
            if let Some(usage) =
                usage.as_mut().filter(|_| device.memory_source != MemorySource::Host)
            {
                usage.reserve += Need::estimated(GPU_RESERVE + usage.backend_scratch);
            }
        }
        footprint
    }

    fn follow_second_opinion(&self, footprint: &mut Footprint) {
        let Some((cpu_moe, theirs)) = &self.experience.fit_params else {
            return;
        };
        let mut asked = self.with_cpu_moe(*cpu_moe);
        // It cannot be told of drafters, or of slots that share a cache, and reserves all logits.
        asked.drafters.clear();
        asked.slots = asked.streams();
        asked.embeds = true;
        let ours = section::main_model(&self.model.header, &asked, self.devices);
        let our_context = ours.context();
        let their_context: Size = theirs.values().map(|buffers| buffers.context).sum();
        let is_blind = our_context == Size::ZERO;
        for usage in footprint.all_mut().filter(|_| !is_blind) {
            let scale = their_context.0 as f64 / our_context.0 as f64;
            usage.context = Need::estimated(usage.context.estimate.times(scale));
        }
        for (index, ours) in ours.used() {
            if let Some(theirs) = theirs.get(&self.devices[index].name)
                && let Some(usage) = &mut footprint.devices[index]
            {
                let shifted = |now: Need, ours: Need, theirs| {
                    Need::estimated(now.estimate + theirs - ours.estimate)
                };
                usage.weights = shifted(usage.weights, ours.weights, theirs.weights);
                usage.compute = shifted(usage.compute, ours.compute, theirs.compute);
                usage.context +=
                    Need::estimated(if is_blind { theirs.context } else { Size::ZERO });
            }
        }
    }

    /// `is_as_seen`: whether only `n-cpu-moe` may differ from the experience's settings.
    fn corrected(&self, settings: &Settings, is_as_seen: bool) -> Footprint {
        let mut footprint = self.computed(settings);
        match self.experience.nearest_load(settings.main.cpu_moe) {
            Some((cpu_moe, load)) if is_as_seen && cpu_moe == settings.main.cpu_moe => {
                self.adopt(load, &mut footprint);
            }
            Some((cpu_moe, load)) => self.extrapolate(cpu_moe, load, &mut footprint),
            None => {}
        }
        for (nth, usage) in footprint.devices.iter_mut().flatten().enumerate() {
            usage.reserve += Need::estimated(settings.spare_for_fit(nth));
        }
        if is_as_seen {
            self.respect_shortage(settings.main.cpu_moe, &mut footprint);
        }
        footprint
    }

    fn adopt(&self, load: &Load, footprint: &mut Footprint) {
        // The engine reports no line for these, so the computed figure knows more.
        let is_reported = self.model.projector.is_none() && self.settings.arena.is_none();
        for (index, usage) in footprint.used_mut() {
            let seen = load.devices.get(&self.devices[index].pool).copied().unwrap_or_default();
            if let Some(Buffers { weights, context, compute }) = seen.buffers {
                if is_reported {
                    usage.weights = usage.weights.corrected_to(weights);
                    usage.context = usage.context.corrected_to(context);
                }
                usage.compute = Need::estimated(compute);
                usage.reserve = Need::estimated(usage.reserve.estimate - usage.backend_scratch);
                usage.has_measured_buffers = is_reported;
            }
            if let Some(process) = seen.process {
                usage.settle_at(process + SLACK);
                usage.has_measured_total = true;
            }
        }
    }

    /// Takes the estimate to be off by as much as it was for that load.
    fn extrapolate(&self, cpu_moe: u64, load: &Load, footprint: &mut Footprint) {
        let computed = self.computed(&self.with_cpu_moe(cpu_moe));
        let mut measured = computed.clone();
        self.adopt(load, &mut measured);
        for (index, usage) in footprint.used_mut() {
            if let (Some(computed), Some(measured)) =
                (computed.devices[index], measured.devices[index])
                && measured != computed
            {
                let slack =
                    if measured.has_measured_total { WIDER_SLACK - SLACK } else { Size::ZERO };
                let total = usage.total().estimate + measured.total().estimate + slack;
                usage.settle_at(total - computed.total().estimate);
            }
        }
    }

    /// Whether this `n-cpu-moe` has run out of memory with as much as there is now.
    pub(super) fn has_run_out_at(&self, cpu_moe: u64) -> bool {
        let room = self.devices.iter().map(|device| (device.pool.clone(), device.room)).collect();
        self.experience.shortage_at(cpu_moe).is_some_and(|it| !is_more(&room, &it.free))
    }

    /// What has run out of memory needs more than it had.
    fn respect_shortage(&self, cpu_moe: u64, footprint: &mut Footprint) {
        let Some(shortage) = self.experience.shortage_at(cpu_moe) else {
            return;
        };
        // Of several cards, the engine does not say which: take the tightest.
        let spare = footprint.used_mut().filter_map(|(index, usage)| {
            Some((*shortage.free.get(&self.devices[index].pool)?, usage))
        });
        if let Some((free, usage)) =
            spare.min_by_key(|(free, usage)| *free - usage.total().estimate)
        {
            let missing = free + SLACK - usage.total().estimate;
            usage.reserve += Need::estimated(missing);
            usage.has_measured_total &= missing == Size::ZERO;
        }
    }
}
