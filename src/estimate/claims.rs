//! Turns a footprint into the claims on GPUs and RAM that the scheduler works with.

use super::estimator::Estimator;
use super::footprint::{Footprint, MemoryUsage};
use super::placement::Placement;
use super::settings::Split;
use super::{Model, context};
use crate::base::devices::{Claim, MemorySource, Need, RamClaim};
use crate::base::units::Size;

impl Estimator<'_> {
    /// A name in `device`, or the `main-gpu`, that the engine does not list.
    pub fn unknown_device(&self) -> Option<String> {
        // A negative `main-gpu` means no GPU, and has wrapped around to above this.
        const MAX_MAIN_GPU: usize = i32::MAX as usize;
        if let Split::Single(main) = self.settings.split
            && main > 0
            && (self.devices.len()..=MAX_MAIN_GPU).contains(&main)
        {
            return Some(format!("number {main}"));
        }
        let is_listed =
            |name: &str| self.devices.iter().any(|device| device.name.eq_ignore_ascii_case(name));
        let mut names = self.settings.main.devices.as_ref()?.split(',');
        names.find(|name| *name != "none" && !is_listed(name)).map(str::to_owned)
    }

    /// Whether the options settle which GPU gets what.
    pub fn is_split_fixed(&self, footprint: &Footprint) -> bool {
        let Self { model, settings, devices, .. } = self;
        let is_fixed = |offload| Placement::new(&model.header, offload, settings, devices).is_fixed;
        let is_by_layer = matches!(settings.split, Split::Layer | Split::Single(_));
        footprint.used().count() < 2
            || (is_by_layer
                && is_fixed(&settings.main)
                && (model.draft.is_none() || is_fixed(&settings.draft)))
    }

    /// What the section claims of each GPU. An integrated one is in [`Self::ram_claim`] instead, and
    /// Apple's is in both, since Metal has a limit of its own.
    ///
    /// The certain part is only what has nowhere else to go:
    ///
    /// - Without a fixed split, the engine divides the model by the GPUs' free memory. So only what
    ///   exceeds all other GPUs together is certain for one.
    /// - What unified memory can take is not certain.
    /// - Nothing is, if `--fit` may move the weights or the GPU's capacity is no hard limit.
    pub fn claim(&self, footprint: &Footprint) -> Claim {
        let used = || footprint.used().map(|(index, usage)| (&self.devices[index], usage.total()));
        let is_fixed = self.is_split_fixed(footprint);
        let mut claim = Claim::new();
        for (device, need) in used() {
            if device.memory_source == MemorySource::Host && !device.is_metal() {
                continue;
            }
            let mut to_place = need.certain;
            let mut room_elsewhere = Size::ZERO;
            if !is_fixed {
                for (other, other_need) in used().filter(|(other, _)| other.pool != device.pool) {
                    to_place += other_need.certain;
                    room_elsewhere +=
                        if other.has_hard_limit() { other.capacity } else { Size::MAX };
                }
            }
            let certain = to_place - room_elsewhere - self.overflow(device);
            let is_certain = device.has_hard_limit() && !self.settings.fit_places_weights();
            let need = Need { certain, estimate: need.estimate.max(certain) };
            claim.insert(device.pool.clone(), need.certain_if(is_certain));
        }
        claim
    }

    /// What the section claims of RAM. `file` identifies its weights, so that sections can share
    /// them.
    pub fn ram_claim(&self, footprint: &Footprint, file: u64) -> RamClaim {
        let MemoryUsage { weights, context, compute, reserve, .. } = footprint.host;
        let integrated = footprint
            .used()
            .filter(|(index, _)| self.devices[*index].memory_source == MemorySource::Host);
        // An integrated GPU's buffers are only an estimate, since the firmware may have set memory
        // aside for it that is not the host's.
        let integrated =
            Need::estimated(integrated.map(|(_, usage)| usage.buffers().estimate).sum());
        let private = context + compute + reserve + integrated;
        if self.settings.is_mapped {
            RamClaim { private, mapped: weights.estimate, file }
        } else {
            RamClaim { private: private + weights, mapped: Size::ZERO, file }
        }
    }

    /// What the engine may take of RAM as conversations grow: its prompt cache and checkpoints.
    pub fn max_ram_growth(&self) -> Size {
        let Self { model: Model { header, .. }, settings, .. } = self;
        let types = &settings.main.cache_types;
        let caches = context::caches_by_block(header, settings, types, 0..header.main_blocks());
        // A checkpoint holds what the engine cannot rewind: recurrent states and sliding windows.
        let checkpoint = caches.iter().map(|cache| {
            let has_window = cache.window.is_some() && !settings.swa_full;
            if has_window { cache.state.estimate + cache.kv.estimate } else { cache.state.estimate }
        });
        settings.prompt_cache + checkpoint.sum::<Size>().times(settings.checkpoints as f64)
    }
}
