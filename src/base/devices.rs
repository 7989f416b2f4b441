//! Pools of memory: the GPUs that an engine lists, the cards behind them, and the host's RAM.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, AddAssign};

use super::ids::PoolId;
use super::units::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

/// A GPU, as its driver reports it.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub id: PoolId,
    pub vendor: Vendor,
    pub name: String,
    /// What programs can have of it: the total, less the driver's own reserve.
    pub capacity: Size,
}

#[derive(Clone, Debug)]
pub struct CardReading {
    pub card: Card,
    pub free: Size,
    pub busy_percent: Option<u32>,
    /// Empty where the driver does not tell.
    pub processes: Vec<CardProcess>,
}

#[derive(Clone, Debug)]
pub struct CardProcess {
    pub pid: u32,
    /// By this an engine is recognised, also behind a wrapper script.
    pub group: Option<u32>,
    pub name: Option<String>,
    pub held: Size,
}

/// Who can tell how much of a device is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemorySource {
    /// NVML, or amdgpu's files.
    Driver,
    /// The engine's `--list-devices`.
    Listing,
    /// The device has no memory but the host's.
    Host,
    /// Nobody: an `rpc` worker answers one engine at a time.
    Worker,
    /// Nobody: without NVML, asking CUDA takes memory that a full card does not have.
    Unknown,
}

/// A GPU, as the engine lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// `CUDA0`, `Vulkan1`: what `device =` refers to.
    pub name: String,
    pub description: String,
    pub capacity: Size,
    /// What a model can have of it.
    pub room: Size,
    pub pool: PoolId,
    pub memory_source: MemorySource,
}

impl Device {
    pub fn summary(&self) -> String {
        let watch = match self.memory_source {
            MemorySource::Driver => "watched through its driver",
            MemorySource::Listing => "watched through --list-devices",
            MemorySource::Host => "which are part of the host's RAM",
            MemorySource::Unknown | MemorySource::Worker => {
                "but its free memory is unknown, so it takes one model at a time"
            }
        };
        format!("{}: {}, {}, {watch}", self.name, self.description, self.capacity)
    }

    /// A card that somebody thinks of buying.
    pub fn imagined(capacity: Size) -> Self {
        Self {
            name: "GPU0".to_owned(),
            description: "an imagined card".to_owned(),
            capacity,
            room: capacity,
            pool: "imagined".into(),
            memory_source: MemorySource::Driver,
        }
    }

    /// Whether its capacity is sure enough to refuse a model.
    pub fn has_hard_limit(&self) -> bool {
        // A software renderer names a size, and takes as much RAM as it is asked for.
        !matches!(self.memory_source, MemorySource::Unknown | MemorySource::Host)
            && !self.description.contains("llvmpipe")
    }
}

/// What a model asks of one pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Need {
    /// Certain. Only this may refuse a model.
    pub certain: Size,
    /// With the estimated parts. This decides what runs beside it.
    pub estimate: Size,
}

impl Need {
    pub fn exact(size: Size) -> Self {
        Self { certain: size, estimate: size }
    }

    pub fn estimated(estimate: Size) -> Self {
        Self { certain: Size::ZERO, estimate }
    }

    pub fn certain_if(self, is_certain: bool) -> Self {
        if is_certain { self } else { Self::estimated(self.estimate) }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { certain: self.certain.times(factor), estimate: self.estimate.times(factor) }
    }

    /// With a better figure for the whole, which can lower the certain part but never raise it.
    pub fn corrected_to(self, estimate: Size) -> Self {
        Self { certain: self.certain.min(estimate), estimate }
    }
}

impl Add for Need {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { certain: self.certain + other.certain, estimate: self.estimate + other.estimate }
    }
}

impl AddAssign for Need {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Need {
    fn sum<I: Iterator<Item = Self>>(needs: I) -> Self {
        needs.fold(Self::default(), Add::add)
    }
}

pub type Claim = BTreeMap<PoolId, Need>;

/// What can be had of each pool whose memory is known.
pub type Available = BTreeMap<PoolId, Size>;

/// A desktop's use of the card wanders by about this much.
pub const NOISE: Size = Size::mib(64);

/// What long prompts may add to an engine after its load. More than that is taken for a misreading.
pub const GROWTH: Size = Size::mib(512);

/// With less than this free, a driver may have begun to spill into RAM.
pub const NEARLY_FULL: Size = Size::mib(256);

/// Whether any pool has noticeably more `now` than it had `before`.
pub fn is_more(now: &Available, before: &Available) -> bool {
    before.iter().any(|(pool, before)| now.get(pool).is_none_or(|now| *now > *before + NOISE))
}

/// The host's memory, within this process's cgroup limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ram {
    pub total: Size,
    /// Counts cached files as available, and so the mapped weights of running models too.
    pub available: Size,
    pub free_swap: Size,
}

/// What a model asks of the host's RAM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RamClaim {
    pub private: Need,
    /// Weights that stay in the page cache, where all processes with the same `file` share them.
    pub mapped: Size,
    pub file: u64,
}

/// What `claims` take together, of `room` in all. Mapped weights can be read from disk again, so
/// a model that is larger than RAM still runs, and leaves a little for small ones.
pub fn ram_demand(claims: impl IntoIterator<Item = RamClaim>, room: Size) -> Size {
    let (mut private, mut files) = (Size::ZERO, BTreeMap::<u64, Size>::new());
    for claim in claims {
        private += claim.private.estimate;
        let file = files.entry(claim.file).or_default();
        *file = claim.mapped.min(room.times(0.875) - claim.private.estimate).max(*file);
    }
    private + files.into_values().sum()
}
