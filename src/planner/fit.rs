//! Whether a model fits: the one verdict that `plan`, `list` and the dashboard give.
//!
//! It says "does not fit" exactly if a load would be refused, because it asks what admission asks:
//! [`SizedModel::claims`], and then [`Room::check`].

use serde::{Deserialize, Serialize};

use super::machine::Machine;
use super::sizing::SizedModel;
use crate::base::devices::{Available, Claim, Device, MemorySource, RamClaim};
use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::base::units::Size;
use crate::schedule::messages::Refusal;
use crate::schedule::room::{PoolRoom, Room};

/// What would become of a load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// All of its estimate has room, if need be after evictions.
    Fits,
    /// Its estimate is too large, but the certain part is not. So it is tried, and may fail or crawl.
    Tight,
    #[default]
    #[serde(other)]
    Refused,
}

/// What a model needs of one kind of memory, and what it could have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Balance {
    pub need: Size,
    pub available: Size,
}

/// A model's needs, held against the room that there is.
#[derive(Clone, Debug, Default)]
pub struct Fit {
    pub verdict: Verdict,
    /// What is short. `None` if it fits.
    pub reason: Option<String>,
    /// Of all GPUs that it uses together. `None` if it uses none.
    pub vram: Option<Balance>,
    /// `None` if RAM cannot be read.
    pub ram: Option<Balance>,
}

/// What a model is expected to take of one GPU.
#[derive(Clone, Debug)]
pub struct GpuNeed {
    /// The GPU, with the room that it had when the model was sized.
    pub device: Device,
    pub need: Size,
    /// How far CUDA's unified memory lets it overshoot.
    pub overflow: Size,
}

/// All that the verdict needs to know of a model. It is small, so that it can be kept and be held
/// against each new reading of memory.
#[derive(Clone, Debug)]
pub struct Needs {
    /// What its load claims, or why it can never load here.
    pub claims: Result<(Claim, RamClaim), Error>,
    /// What it takes of each GPU once `--fit` has had its way.
    pub gpus: Vec<GpuNeed>,
    /// The same of RAM, with its mapped weights.
    pub ram: Size,
    /// What was free when it last ran out of memory, if that was lately.
    pub free_at_last_oom: Option<Available>,
}

impl Needs {
    /// The needs of a section. `declared` is its `gateway.vram`. `None` without its weights.
    pub fn of(sized: &SizedModel, machine: &Machine, declared: Option<Size>) -> Option<Self> {
        let estimator = sized.estimator()?;
        let footprint = estimator.footprint_after_fit();
        let gpus = footprint.used().map(|(index, usage)| {
            let device = &estimator.devices[index];
            let overflow = estimator.overflow(device);
            GpuNeed { device: device.clone(), need: usage.total().estimate, overflow }
        });
        let mut needs = Self {
            claims: sized.claims(machine, declared),
            gpus: gpus.collect(),
            ram: estimator.ram_need(&footprint),
            free_at_last_oom: sized.free_at_recent_oom(),
        };
        if let Some(size) = declared {
            needs.declare(size);
        }
        if let Some(name) = estimator.unknown_device() {
            let cause = format!("the engine has no device {name}");
            needs.claims = Err(Error::permanent(cause, "`warmbunk doctor` lists its devices"));
        }
        Some(needs)
    }

    /// Puts `gateway.vram` in the place of the estimate.
    fn declare(&mut self, size: Size) {
        let claim = self.claims.as_ref().ok().map(|(claim, _)| claim);
        for gpu in &mut self.gpus {
            let share = claim.and_then(|claim| claim.get(&gpu.device.pool));
            gpu.need = share.map_or(size, |share| share.estimate);
            gpu.overflow = Size::ZERO;
        }
        if size == Size::ZERO {
            self.ram = Size::ZERO;
        }
        self.free_at_last_oom = None;
    }

    /// The verdict on a load into `room`.
    pub fn fit_in(&self, room: &Room) -> Fit {
        let room = self.completed(room);
        let available = room.available();
        let room_on = |gpu: &GpuNeed| *available.get(&gpu.device.pool).unwrap_or(&gpu.device.room);
        let overfull = self.gpus.iter().find(|gpu| gpu.need > room_on(gpu) + gpu.overflow);
        let vram = Balance {
            need: self.gpus.iter().map(|gpu| gpu.need).sum(),
            available: self.gpus.iter().map(room_on).sum(),
        };
        let ram = room.available_ram().map(|available| Balance { need: self.ram, available });

        let (verdict, reason) = if let Some(reason) = self.refusal(&room, overfull) {
            (Verdict::Refused, Some(reason))
        } else if let Some(gpu) = overfull {
            let reason = format!(
                "it needs about {} of VRAM, and {} can be had; a load is tried, and may run out of memory",
                gpu.need,
                room_on(gpu)
            );
            (Verdict::Tight, Some(reason))
        } else if let Some(Balance { need, available }) = ram.filter(|ram| ram.need > ram.available)
        {
            let reason = format!(
                "it needs about {need} of RAM, and {available} can be had; a load is tried, and may be very slow"
            );
            (Verdict::Tight, Some(reason))
        } else {
            (Verdict::Fits, None)
        };
        Fit { verdict, reason, vram: (!self.gpus.is_empty()).then_some(vram), ram }
    }

    /// `room`, with the GPUs that a load would read but that have not been read yet.
    fn completed(&self, room: &Room) -> Room {
        let mut room = room.clone();
        for GpuNeed { device, .. } in &self.gpus {
            if matches!(device.memory_source, MemorySource::Driver | MemorySource::Listing) {
                room.pools.entry(device.pool.clone()).or_insert(PoolRoom::free(device.room));
            }
        }
        room
    }

    /// Why a load would be refused. `overfull` is a GPU that its estimate exceeds.
    fn refusal(&self, room: &Room, overfull: Option<&GpuNeed>) -> Option<String> {
        let (claim, ram) = match &self.claims {
            Ok(claims) => claims,
            Err(error) => return Some(error.summary()),
        };
        let pool = overfull.and_then(|gpu| room.pools.get(&gpu.device.pool));
        let would_evict = pool.is_some_and(|pool| pool.has_evictable);
        let checked = room.check(claim, *ram).and_then(|()| match &self.free_at_last_oom {
            Some(free) if would_evict => room.check_after_oom(free),
            _ => Ok(()),
        });
        checked.err().map(in_words)
    }
}

/// A refusal of [`Room`]'s as the reason of a verdict.
fn in_words(refusal: Refusal) -> String {
    let names = |pinned: &[ProcessKey]| pinned.join(", ");
    let short_of = |kind: &str, need: Size, available: Size, pinned: &[ProcessKey]| {
        let holders = if pinned.is_empty() {
            "other programs".to_owned()
        } else {
            format!("other programs and the pinned {}", names(pinned))
        };
        format!("it needs at least {need} of {kind}, and {holders} leave {available}")
    };
    match refusal {
        Refusal::MemoryHeld { need, available, pinned, .. } => {
            short_of("VRAM", need, available, &pinned)
        }
        Refusal::RamHeld { need, available, pinned } => short_of("RAM", need, available, &pinned),
        Refusal::OutOfMemory(free) => {
            format!("it ran out of memory with {free} free, and evictions would give it no more")
        }
        Refusal::Pinned(pinned) => format!("it has no room beside the pinned {}", names(&pinned)),
        _ => "it has no room".to_owned(),
    }
}
