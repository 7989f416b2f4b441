//! What a section takes of each device and of the host, part by part.

use serde::Serialize;

use crate::base::devices::Need;
use crate::base::units::Size;

/// Where a figure comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Exact,
    Estimated,
    Measured,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub weights: Need,
    pub context: Need,
    pub compute: Need,
    /// What the process takes besides its buffers, and what has to stay free.
    pub reserve: Need,
    /// The part of the reserve that a card's backend adds to the compute buffer.
    pub backend_scratch: Size,
    /// Whether the first three are from the engine's own report of a load.
    pub has_measured_buffers: bool,
    /// Whether the total is the driver's figure for a load.
    pub has_measured_total: bool,
}

impl Usage {
    pub const PARTS: [&str; 4] = ["weights", "context", "compute", "reserve"];

    pub fn buffers(&self) -> Need {
        self.weights + self.context + self.compute
    }

    pub fn total(&self) -> Need {
        self.buffers() + self.reserve
    }

    /// In the order of [`Self::PARTS`].
    pub fn parts(&self) -> [(Size, Basis); 4] {
        let part = |need: Need, is_measured| match is_measured {
            true => (need.estimate, Basis::Measured),
            false if need.certain == need.estimate => (need.estimate, Basis::Exact),
            false => (need.estimate, Basis::Estimated),
        };
        [
            part(self.weights, self.has_measured_buffers),
            part(self.context, self.has_measured_buffers),
            part(self.compute, self.has_measured_buffers),
            part(self.reserve, self.has_measured_total),
        ]
    }

    /// Makes the parts add up to `total`. What is uncertain gives way first.
    pub fn settle_at(&mut self, total: Size) {
        let mut left = total;
        for part in [&mut self.weights, &mut self.context, &mut self.compute] {
            *part = part.corrected_to(part.estimate.min(left));
            left = left - part.estimate;
        }
        self.reserve = Need::estimated(left);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host,
    /// An index into the machine's devices.
    Device(usize),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    /// One for each of the machine's devices; `None` for those that the section leaves alone.
    pub devices: Vec<Option<Usage>>,
    pub host: Usage,
}

impl Footprint {
    pub fn empty(devices: usize) -> Self {
        Self { devices: vec![None; devices], host: Usage::default() }
    }

    pub fn at(&mut self, place: Place) -> &mut Usage {
        match place {
            Place::Device(index) if index < self.devices.len() => {
                self.devices[index].get_or_insert_default()
            }
            _ => &mut self.host,
        }
    }

    /// The GPUs in use, each with its index.
    pub fn used(&self) -> impl Iterator<Item = (usize, &Usage)> {
        self.devices.iter().enumerate().filter_map(|(index, usage)| Some((index, usage.as_ref()?)))
    }

    pub fn used_mut(&mut self) -> impl Iterator<Item = (usize, &mut Usage)> {
        let all = self.devices.iter_mut().enumerate();
        all.filter_map(|(index, usage)| Some((index, usage.as_mut()?)))
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Usage> {
        self.devices.iter_mut().flatten().chain([&mut self.host])
    }

    pub fn on_gpus(&self, part: impl Fn(&Usage) -> Need) -> Need {
        self.used().map(|(_, usage)| part(usage)).sum()
    }

    /// On the GPUs and in RAM together.
    pub fn context(&self) -> Size {
        (self.on_gpus(|usage| usage.context) + self.host.context).estimate
    }

    pub fn add(&mut self, other: &Self, is_certain: bool) {
        let others = other.used().map(|(index, usage)| (Place::Device(index), usage));
        for (place, added) in others.chain([(Place::Host, &other.host)]) {
            let usage = self.at(place);
            usage.weights += added.weights.certain_if(is_certain);
            usage.context += added.context.certain_if(is_certain);
            usage.compute += added.compute;
            usage.backend_scratch += added.backend_scratch;
        }
    }
}
