//! Which device each block of a model goes to.
//!
//! The engine puts the last `n-gpu-layers` blocks on the GPUs. It deals them out in order and by
//! count, not by size, so that each GPU gets its share.

use std::collections::HashSet;

use super::footprint::Location;
use super::settings::{Offload, Settings, Split};
use crate::base::devices::{Device, MemorySource};
use crate::gguf::Header;

/// The division of one model's blocks among the devices.
pub struct Placement<'a> {
    devices: &'a [Device],
    /// The devices that the model may use, as indices, in the engine's order.
    pub chosen: Vec<usize>,
    /// The devices that get a share, each with the fraction at which its share ends. The last is 1.
    share_ends: Vec<(usize, f32)>,
    first_gpu_block: u64,
    blocks_on_gpus: u64,
    /// Whether the options settle the shares. If not, they follow the memory that is free at the
    /// moment of the load.
    pub is_fixed: bool,
}

impl<'a> Placement<'a> {
    pub fn new(
        header: &Header,
        offload: &Offload,
        settings: &Settings,
        devices: &'a [Device],
    ) -> Self {
        let mut chosen = choose_devices(offload.devices.as_deref(), devices);
        if let Split::Single(main) = settings.split {
            chosen = chosen.get(main).copied().into_iter().collect();
        }
        let has_shares = settings.shares.iter().take(chosen.len()).any(|share| *share > 0.0);
        let share = |(nth, index): (usize, &usize)| {
            if has_shares {
                (*index, settings.shares.get(nth).copied().unwrap_or(0.0))
            } else {
                (*index, devices[*index].room.0.max(1) as f32)
            }
        };
        let mut share_ends: Vec<(usize, f32)> =
            chosen.iter().enumerate().map(share).filter(|(_, share)| *share > 0.0).collect();
        // The sums are in single precision and in this order, as in the engine, so that a block on
        // the edge of two shares goes to the same GPU.
        let mut sum = 0.0;
        for (_, end) in &mut share_ends {
            sum += *end;
            *end = sum;
        }
        for (_, end) in &mut share_ends {
            *end /= sum;
        }

        // The output counts as one more block, and is the first to go to a GPU.
        let blocks_on_gpus = offload.gpu_layers.unwrap_or(u64::MAX).min(header.blocks() + 1);
        let first_gpu_block = header.blocks() + 1 - blocks_on_gpus;
        let is_fixed = has_shares || share_ends.len() < 2;
        Self { devices, chosen, share_ends, first_gpu_block, blocks_on_gpus, is_fixed }
    }

    /// Where a block goes.
    pub fn of_block(&self, block: u64) -> Location {
        let Some(nth) =
            block.checked_sub(self.first_gpu_block).filter(|nth| *nth < self.blocks_on_gpus)
        else {
            return Location::Host;
        };
        let position = nth as f32 / self.blocks_on_gpus as f32;
        let device =
            self.share_ends.iter().find(|(_, end)| *end > position).or(self.share_ends.last());
        device.map_or(Location::Host, |(index, _)| Location::Device(*index))
    }

    /// The GPUs in use, each with its share.
    pub fn shares(&self) -> impl Iterator<Item = (Location, f64)> {
        let starts = [0.0].into_iter().chain(self.share_ends.iter().map(|(_, end)| *end));
        let share = |((index, end), start): (&(usize, f32), f32)| {
            (Location::Device(*index), f64::from(end - start))
        };
        self.share_ends.iter().zip(starts).map(share)
    }

    /// The first GPU with a share, or RAM if there is none.
    pub fn first_gpu(&self) -> Location {
        self.shares().next().map_or(Location::Host, |(location, _)| location)
    }

    /// Whether `location` is a GPU of this machine, and not an `rpc` worker's or RAM.
    pub fn is_local_gpu(&self, location: Location) -> bool {
        match location {
            Location::Device(index) => self.devices[index].memory_source != MemorySource::Worker,
            Location::Host => false,
        }
    }

    /// Where a projector goes unless told: to the first GPU of this machine, or else of a worker.
    pub fn default_gpu(&self) -> Location {
        let gpus = choose_devices(None, self.devices).into_iter().map(Location::Device);
        gpus.min_by_key(|location| !self.is_local_gpu(*location)).unwrap_or(Location::Host)
    }

    /// The location for a device's name, a buffer type such as `CUDA0` or `CPU`, or `none`. An
    /// unknown name gives the first GPU.
    pub fn named(&self, name: &str) -> Location {
        if name == "none" || name.starts_with("CPU") || name.ends_with("_Host") {
            return Location::Host;
        }
        // A worker's buffer type is `RPC0[host:port]`.
        let is_named = |device: &Device| match name.split_once('[') {
            Some((_, address)) => address.strip_suffix(']') == Some(&device.description),
            None => device.name.eq_ignore_ascii_case(name),
        };
        self.devices.iter().position(is_named).map_or(self.first_gpu(), Location::Device)
    }
}

/// The indices of the devices that the engine uses: those in `names`, or else its own choice.
fn choose_devices(names: Option<&str>, devices: &[Device]) -> Vec<usize> {
    let is_integrated = |device: &Device| device.memory_source == MemorySource::Host;
    let has_card = devices
        .iter()
        .any(|device| !is_integrated(device) && device.memory_source != MemorySource::Worker);
    let mut chosen: Vec<usize> = match names {
        Some(names) => {
            let named =
                |name| devices.iter().position(|device| device.name.eq_ignore_ascii_case(name));
            names.split(',').filter_map(named).collect()
        }
        // The engine uses an integrated GPU only where there is no card.
        None if has_card => {
            (0..devices.len()).filter(|index| !is_integrated(&devices[*index])).collect()
        }
        None => (0..devices.len()).collect(),
    };
    // A build with two backends lists one card twice, and uses the first entry.
    let mut pools = HashSet::new();
    chosen.retain(|index| pools.insert(&devices[*index].pool));
    chosen
}
