//! What a footprint asks of the scheduler.

use super::estimator::Estimator;
use super::footprint::{Footprint, Usage};
use super::placement::Placement;
use super::settings::Split;
use super::{Model, context};
use crate::base::devices::{Claim, Device, MemorySource, Need, RamClaim};
use crate::base::units::Size;

impl Estimator<'_> {
    /// A name in `device`, or the `main-gpu`, that the engine does not list.
    pub fn unknown_device(&self) -> Option<String> {
        let names = self.settings.main.devices.iter().flat_map(|names| names.split(','));
        let is_listed =
            |name: &&str| self.devices.iter().any(|it| it.name.eq_ignore_ascii_case(name));
        let unknown = names.filter(|name| *name != "none").find(|name| !is_listed(name));
        match self.settings.split {
            // A negative `main-gpu` has wrapped around, and means no GPU.
            Split::Single(main) if (self.devices.len()..1 << 31).contains(&main) && main > 0 => {
                Some(format!("number {main}"))
            }
            _ => unknown.map(str::to_owned),
        }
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

    /// Certain for a card is what `--fit` cannot move, and no other card or RAM can take instead.
    pub fn claim(&self, footprint: &Footprint) -> Claim {
        let used = || footprint.used().map(|(index, usage)| (&self.devices[index], usage.total()));
        let limit = |device: &Device| match device.has_hard_limit() {
            true => device.capacity,
            false => Size::MAX,
        };
        let is_fixed = self.is_split_fixed(footprint);
        let on = |(device, need): (&Device, Need)| {
            let others = used().filter(|(other, _)| other.pool != device.pool && !is_fixed);
            let (theirs, their_room) = others
                .fold((Size::ZERO, Size::ZERO), |(certain, room), (other, need)| {
                    (certain + need.certain, room + limit(other))
                });
            let certain = need.certain + theirs - their_room - self.overflow(device);
            let is_certain = device.has_hard_limit() && !self.settings.fit_places_weights();
            (
                device.pool.clone(),
                Need { certain, estimate: need.estimate.max(certain) }.certain_if(is_certain),
            )
        };
        used().filter(|(device, _)| device.memory_source != MemorySource::Host).map(on).collect()
    }

    /// `file` identifies the weights.
    pub fn ram_claim(&self, footprint: &Footprint, file: u64) -> RamClaim {
        let Usage { weights, context, compute, reserve, .. } = footprint.host;
        let integrated = footprint
            .used()
            .filter(|(at, _)| self.devices[*at].memory_source == MemorySource::Host);
        // The firmware may have set memory aside for it, which is then not the host's.
        let integrated =
            Need::estimated(integrated.map(|(_, usage)| usage.buffers().estimate).sum());
        let private = context + compute + reserve + integrated;
        match self.settings.is_mapped {
            true => RamClaim { private, mapped: weights.estimate, file },
            false => RamClaim { private: private + weights, mapped: Size::ZERO, file },
        }
    }

    /// What the engine may take of RAM as conversations grow: its prompt cache and checkpoints.
    pub fn ram_ceiling(&self) -> Size {
        let Self { model: Model { header, .. }, settings, .. } = self;
        let types = &settings.main.cache_types;
        let caches = context::by_block(header, settings, types, 0..header.main_blocks());
        let checkpoint = caches.iter().map(|cache| match cache.slides && !settings.swa_full {
            true => cache.state.estimate + cache.history.estimate,
            false => cache.state.estimate,
        });
        settings.prompt_cache + checkpoint.sum::<Size>().times(settings.checkpoints as f64)
    }
}
