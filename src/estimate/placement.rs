//! Which device each block of a model goes to.

use std::collections::HashSet;

use super::footprint::Place;
use super::settings::{Offload, Settings, Split};
use crate::base::devices::{Device, MemorySource};
use crate::gguf::Header;

pub struct Placement<'a> {
    devices: &'a [Device],
    /// The devices that the model may use, in the engine's order.
    pub chosen: Vec<usize>,
    /// The devices that get a share, each with where its share ends, of 1 in all.
    ends: Vec<(usize, f32)>,
    first_block: u64,
    blocks_on_gpus: u64,
    /// Otherwise the shares follow the memory that is free at the moment of the load.
    pub is_fixed: bool,
}

impl<'a> Placement<'a> {
    pub fn new(
        header: &Header,
        offload: &Offload,
        settings: &Settings,
        devices: &'a [Device],
    ) -> Self {
        let mut chosen = choose(offload.devices.as_deref(), devices);
        if let Split::Single(main) = settings.split {
            chosen = chosen.get(main).copied().into_iter().collect();
        }
        let has_shares = settings.shares.iter().take(chosen.len()).any(|share| *share > 0.0);
        let share = |(nth, index): (usize, &usize)| match has_shares {
            true => (*index, settings.shares.get(nth).copied().unwrap_or(0.0)),
            false => (*index, devices[*index].room.0.max(1) as f32),
        };
        let mut ends: Vec<(usize, f32)> =
            chosen.iter().enumerate().map(share).filter(|(_, share)| *share > 0.0).collect();
        // In single precision and in this order, as the engine does it, for the blocks on an edge.
        let mut sum = 0.0;
        for (_, end) in &mut ends {
            sum += *end;
            *end = sum;
        }
        ends.iter_mut().for_each(|(_, end)| *end /= sum);

        // The output counts as one more block, and is the first to go to a GPU.
        let blocks_on_gpus = offload.gpu_layers.unwrap_or(u64::MAX).min(header.blocks() + 1);
        let first_block = header.blocks() + 1 - blocks_on_gpus;
        let is_fixed = has_shares || ends.len() < 2;
        Self { devices, chosen, ends, first_block, blocks_on_gpus, is_fixed }
    }

    pub fn of_block(&self, block: u64) -> Place {
        let Some(nth) = block.checked_sub(self.first_block).filter(|n| *n < self.blocks_on_gpus)
        else {
            return Place::Host;
        };
        let position = nth as f32 / self.blocks_on_gpus as f32;
        let device = self.ends.iter().find(|(_, end)| *end > position).or(self.ends.last());
        device.map_or(Place::Host, |(index, _)| Place::Device(*index))
    }

    /// The GPUs in use, each with its share.
    pub fn shares(&self) -> impl Iterator<Item = (Place, f64)> {
        let starts = [0.0].into_iter().chain(self.ends.iter().map(|(_, end)| *end));
        let share = |((index, end), start): (&(usize, f32), f32)| {
            (Place::Device(*index), f64::from(end - start))
        };
        self.ends.iter().zip(starts).map(share)
    }

    pub fn first_gpu(&self) -> Place {
        self.shares().next().map_or(Place::Host, |(place, _)| place)
    }

    /// Whether it is a GPU of this machine, and not an `rpc` worker's or RAM.
    pub fn is_local_gpu(&self, place: Place) -> bool {
        matches!(place, Place::Device(index) if self.devices[index].memory_source != MemorySource::Worker)
    }

    /// Where a projector goes unless told: to the first GPU of this machine, or else of a worker.
    pub fn default_gpu(&self) -> Place {
        let gpus = choose(None, self.devices).into_iter().map(Place::Device);
        gpus.min_by_key(|place| !self.is_local_gpu(*place)).unwrap_or(Place::Host)
    }

    /// For a device's name, a buffer type such as `CUDA0` or `CPU`, or `none`.
    pub fn named(&self, name: &str) -> Place {
        if name == "none" || name.starts_with("CPU") || name.ends_with("_Host") {
            return Place::Host;
        }
        // A worker's buffer type is `RPC0[host:port]`.
        let is_it = |device: &Device| match name.split_once('[') {
            Some((_, address)) => address.strip_suffix(']') == Some(&device.description),
            None => device.name.eq_ignore_ascii_case(name),
        };
        self.devices.iter().position(is_it).map_or(self.first_gpu(), Place::Device)
    }
}

fn choose(names: Option<&str>, devices: &[Device]) -> Vec<usize> {
    let all = 0..devices.len();
    let mut chosen: Vec<usize> = match names {
        Some(names) => {
            let named = |name| devices.iter().position(|d| d.name.eq_ignore_ascii_case(name));
            names.split(',').filter_map(named).collect()
        }
        // The engine uses an integrated GPU only where there is no card.
        None if devices
            .iter()
            .all(|d| matches!(d.memory_source, MemorySource::Host | MemorySource::Worker)) =>
        {
            all.collect()
        }
        None => all.filter(|index| devices[*index].memory_source != MemorySource::Host).collect(),
    };
    // A build with two backends lists one card twice, and uses the first entry.
    let mut pools = HashSet::new();
    chosen.retain(|index| pools.insert(&devices[*index].pool));
    chosen
}
