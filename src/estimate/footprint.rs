//! What a section takes of each device and of the host, part by part.

use serde::Serialize;

use crate::base::devices::Need;
use crate::base::units::Size;

/// Where a figure comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// It follows from the headers.
    Exact,
    /// It is a guess, at least in part.
    Estimated,
    /// An earlier load has shown it.
    Measured,
}

/// What a section takes of one GPU, or of RAM.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryUsage {
    pub weights: Need,
    /// The KV cache and the recurrent state.
    pub context: Need,
    /// The engine's scratch memory for one micro-batch.
    pub compute: Need,
    /// What the process takes besides its buffers, and what has to stay free.
    pub reserve: Need,
    /// The part of the reserve that a card's backend adds to the compute buffer.
    pub backend_scratch: Size,
    /// Whether weights, context and compute are from the engine's own report of a load.
    pub has_measured_buffers: bool,
    /// Whether the total is the driver's figure for a load.
    pub has_measured_total: bool,
}

impl MemoryUsage {
    /// The names of the parts, as `plan` shows them.
    pub const PARTS: [&str; 4] = ["weights", "context", "compute", "reserve"];

    /// What the engine itself allocates: all but the reserve.
    pub fn buffers(&self) -> Need {
        self.weights + self.context + self.compute
    }

    pub fn total(&self) -> Need {
        self.buffers() + self.reserve
    }

    /// Each part's size and basis, in the order of [`Self::PARTS`].
    pub fn parts(&self) -> [(Size, Basis); 4] {
        let part = |need: Need, is_measured| {
            let basis = if is_measured {
                Basis::Measured
            } else if need.certain == need.estimate {
                Basis::Exact
            } else {
                Basis::Estimated
            };
            (need.estimate, basis)
        };
        [
            part(self.weights, self.has_measured_buffers),
            part(self.context, self.has_measured_buffers),
            part(self.compute, self.has_measured_buffers),
            part(self.reserve, self.has_measured_total),
        ]
    }

    /// Makes the parts add up to `total`. The reserve takes up the difference; if that is not
    /// enough, compute is cut, then context, and the weights last.
    pub fn settle_at(&mut self, total: Size) {
        let mut left = total;
        for part in [&mut self.weights, &mut self.context, &mut self.compute] {
            *part = part.corrected_to(part.estimate.min(left));
            left = left - part.estimate;
        }
        self.reserve = Need::estimated(left);
    }
}

/// Where something is kept: in RAM or on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Host,
    /// An index into the machine's devices.
    Device(usize),
}

/// What a section takes of each GPU and of RAM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    /// One for each of the machine's devices; `None` for those that the section leaves alone.
    pub devices: Vec<Option<MemoryUsage>>,
    pub host: MemoryUsage,
}

impl Footprint {
    /// A footprint of nothing, for a machine with so many `devices`.
    pub fn empty(devices: usize) -> Self {
        Self { devices: vec![None; devices], host: MemoryUsage::default() }
    }

    /// The usage at a location, to add to. A GPU counts as used from then on.
    pub fn at(&mut self, location: Location) -> &mut MemoryUsage {
        match location {
            Location::Device(index) if index < self.devices.len() => {
                self.devices[index].get_or_insert_default()
            }
            _ => &mut self.host,
        }
    }

    /// The GPUs in use, each with its index.
    pub fn used(&self) -> impl Iterator<Item = (usize, &MemoryUsage)> {
        self.devices.iter().enumerate().filter_map(|(index, usage)| Some((index, usage.as_ref()?)))
    }

    pub fn used_mut(&mut self) -> impl Iterator<Item = (usize, &mut MemoryUsage)> {
        let all = self.devices.iter_mut().enumerate();
        all.filter_map(|(index, usage)| Some((index, usage.as_mut()?)))
    }

    /// The usage of each GPU in use, and then of RAM.
    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut MemoryUsage> {
        self.devices.iter_mut().flatten().chain([&mut self.host])
    }

    /// The sum of one `part` over all GPUs.
    pub fn on_gpus(&self, part: impl Fn(&MemoryUsage) -> Need) -> Need {
        self.used().map(|(_, usage)| part(usage)).sum()
    }

    /// The context's memory, on the GPUs and in RAM together.
    pub fn context(&self) -> Size {
        (self.on_gpus(|usage| usage.context) + self.host.context).estimate
    }

    /// Adds another footprint's buffers. Unless `is_certain`, they count as estimates.
    pub fn add(&mut self, other: &Self, is_certain: bool) {
        let others = other.used().map(|(index, usage)| (Location::Device(index), usage));
        for (location, added) in others.chain([(Location::Host, &other.host)]) {
            let usage = self.at(location);
            usage.weights += added.weights.certain_if(is_certain);
            usage.context += added.context.certain_if(is_certain);
            usage.compute += added.compute;
            usage.backend_scratch += added.backend_scratch;
        }
    }
}
