//! Pools of memory: the GPUs that an engine lists, the cards behind them, and the host's RAM.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, AddAssign};

use super::ids::PoolId;
use super::units::Size;

/// The makers whose drivers can be read directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
    /// Only on Windows.
    Intel,
}

/// A GPU, as its driver reports it.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub id: PoolId,
    pub vendor: Vendor,
    pub name: String,
    /// What programs can have of it: the total, less the driver's own reserve.
    pub capacity: Size,
    /// The nominal bandwidth of its memory, in GB/s, if the driver tells.
    pub bandwidth: Option<f64>,
}

/// The state of a card at one moment.
#[derive(Clone, Debug)]
pub struct CardReading {
    pub card: Card,
    pub free: Size,
    pub busy_percent: Option<u32>,
    /// The processes that hold memory on it. Empty where the driver does not tell.
    pub processes: Vec<CardProcess>,
}

/// One process that holds memory on a card.
#[derive(Clone, Debug)]
pub struct CardProcess {
    pub pid: u32,
    /// Its process group. An engine is recognised by this, also behind a wrapper script.
    pub group: Option<u32>,
    pub name: Option<String>,
    pub held: Size,
    /// The RAM that the card uses for it: pinned buffers, and what has spilled. Only Windows tells.
    pub shared: Option<Size>,
}

/// Where a device's free memory is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemorySource {
    /// NVML, amdgpu's files, or Windows' counters.
    Driver,
    /// The engine's `--list-devices`.
    Listing,
    /// The device has no memory but the host's.
    Host,
    /// Nowhere, because it is an `rpc` worker's, which answers one engine at a time.
    Worker,
    /// Nowhere, because NVML is missing. Asking CUDA takes memory that a full card does not have.
    Unknown,
}

/// A GPU, as the engine lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// What `device =` refers to, such as `CUDA0` or `Vulkan1`.
    pub name: String,
    /// The product's name, or an `rpc` worker's address.
    pub description: String,
    pub capacity: Size,
    /// What a model can have of it: its capacity, less what other programs and pinned models hold.
    pub room: Size,
    /// The memory behind it. Two backends of one engine may list the same pool.
    pub pool: PoolId,
    pub memory_source: MemorySource,
}

impl Device {
    /// One line on the device and how its memory is read, for people.
    pub fn summary(&self) -> String {
        let how_read = match self.memory_source {
            MemorySource::Driver => "watched through its driver",
            MemorySource::Listing => "watched through --list-devices",
            MemorySource::Host if self.is_metal() => "which is what Metal lets a GPU use of RAM",
            MemorySource::Host => "which are part of the host's RAM",
            MemorySource::Unknown | MemorySource::Worker => {
                "but its free memory is unknown, so it takes one model at a time"
            }
        };
        format!("{}: {}, {}, {how_read}", self.name, self.description, self.capacity)
    }

    /// An empty card that is not there, for `plan --vram`.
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

    /// Whether it is the GPU of an Apple chip. Its memory is the host's, and its capacity is Metal's
    /// working-set limit, which all processes share.
    pub fn is_metal(&self) -> bool {
        self.memory_source == MemorySource::Host
            && ["MTL", "Metal"].iter().any(|backend| self.name.starts_with(backend))
    }

    /// Whether its capacity is known well enough to refuse a model that exceeds it.
    pub fn has_hard_limit(&self) -> bool {
        // A software renderer names a size, and takes as much RAM as it is asked for.
        !matches!(self.memory_source, MemorySource::Unknown | MemorySource::Host)
            && !self.description.contains("llvmpipe")
    }
}

/// An amount of memory that a model needs, as a lower bound and a best guess.
///
/// Some parts follow exactly from a model's header, such as its weights. Others can only be
/// estimated, such as the compute buffer. Keeping them apart means that no model is refused on a
/// guess, and none is crowded by a guess that is too low. 10 GiB of weights and about 1 GiB of
/// compute buffer make `certain` 10 GiB and `estimate` 11 GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Need {
    /// The part that is known for sure. Only this may refuse a model.
    pub certain: Size,
    /// The whole: `certain` plus the estimated parts. This decides what may run beside the model.
    pub estimate: Size,
}

impl Need {
    /// A need that is wholly certain.
    pub fn exact(size: Size) -> Self {
        Self { certain: size, estimate: size }
    }

    /// A need of which nothing is certain.
    pub fn estimated(estimate: Size) -> Self {
        Self { certain: Size::ZERO, estimate }
    }

    /// This need if `is_certain`, and otherwise the same estimate with no certain part.
    pub fn certain_if(self, is_certain: bool) -> Self {
        if is_certain { self } else { Self::estimated(self.estimate) }
    }

    /// Scales both figures.
    pub fn times(self, factor: f64) -> Self {
        Self { certain: self.certain.times(factor), estimate: self.estimate.times(factor) }
    }

    /// Replaces the estimate by a better figure. That can lower the certain part, but never raises
    /// it.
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

/// What a model needs of each GPU that it uses.
pub type Claim = BTreeMap<PoolId, Need>;

/// What can be had of each pool whose memory is known.
pub type Available = BTreeMap<PoolId, Size>;

/// A difference in a card's memory up to this means nothing: a desktop's use wanders by as much.
pub const NOISE: Size = Size::mib(64);

/// The most that long prompts add to an engine's memory after its load. A recorded peak that is
/// higher still is taken for a misreading.
pub const MAX_GROWTH: Size = Size::mib(512);

/// The free memory below which a driver may have begun to spill into RAM.
pub const NEARLY_FULL: Size = Size::mib(256);

/// Whether any pool has noticeably more free `now` than it had `before`. One whose memory is no
/// longer known may have.
pub fn has_more_free(now: &Available, before: &Available) -> bool {
    before.iter().any(|(pool, before)| now.get(pool).is_none_or(|now| *now > *before + NOISE))
}

/// The host's memory, within this process's cgroup limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ram {
    pub total: Size,
    /// What can be had without swapping. It includes cached files, and so the mapped weights of
    /// running models too.
    pub available: Size,
    pub free_swap: Size,
}

/// What a model asks of the host's RAM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RamClaim {
    /// The memory that is the process's own, and cannot be read from disk again.
    pub private: Need,
    /// Weights that stay in the page cache, where all processes with the same `file` share them.
    pub mapped: Size,
    /// A hash that identifies the weights.
    pub file: u64,
}

/// The share of RAM that one model can claim by its mapped weights and its private memory.
const MAX_MAPPED_SHARE: f64 = 0.875;

/// The RAM that several models take together, on a machine where `room` can be had.
///
/// A mapped file counts once, however many models use it. It also counts only up to most of `room`,
/// since it can be read from disk again. So a model that is larger than RAM still runs, and leaves
/// a little for small ones.
pub fn ram_demand(claims: impl IntoIterator<Item = RamClaim>, room: Size) -> Size {
    let mut private = Size::ZERO;
    let mut mapped_by_file = BTreeMap::<u64, Size>::new();
    for claim in claims {
        private += claim.private.estimate;
        let counted = claim.mapped.min(room.times(MAX_MAPPED_SHARE) - claim.private.estimate);
        let mapped = mapped_by_file.entry(claim.file).or_default();
        *mapped = counted.max(*mapped);
    }
    private + mapped_by_file.into_values().sum()
}
