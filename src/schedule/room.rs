//! The room that evictions could make, and the rule by which a model is refused for lack of it.
//!
//! [`Room::check`] is the only place that refuses a load for memory. Admission calls it, and so do
//! `plan` and the dashboard, which therefore say beforehand what a load would be told.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Scheduler;
use super::instance::{Instance, Instances};
use super::ledger::Ledger;
use super::messages::{Refusal, Sample};
use super::ram::{self, HostPool};
use crate::base::devices::{Available, Claim, Need, Ram, RamClaim, has_more_free};
use crate::base::ids::{InstanceId, PoolId, ProcessKey};
use crate::base::units::Size;

/// The memory that a model could have if all but the pinned ones were evicted. It is the JSON of
/// `GET /api/room`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Room {
    /// The GPUs whose free memory is known.
    pub pools: BTreeMap<PoolId, PoolRoom>,
    /// `None` if RAM cannot be read.
    pub ram: Option<RamRoom>,
    pub pinned: Vec<PinnedModel>,
    /// `--models-max`.
    pub models_max: Option<usize>,
    /// What must stay free on each GPU for models to share it.
    pub margin: Size,
}

/// The room on one GPU.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolRoom {
    /// What a new process can take now.
    pub headroom: Size,
    /// What it could take with every model gone, the pinned ones too.
    pub attainable: Size,
    /// What looks like another program's, but may come back with an eviction.
    pub unattributed: Size,
    /// Whether a model is on it that could be evicted.
    pub has_evictable: bool,
}

/// The room in RAM.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RamRoom {
    /// What could be had with every model gone, the pinned ones too.
    pub attainable: Size,
    pub free_swap: Size,
}

/// A running model that is never evicted, and what it holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PinnedModel {
    pub model: ProcessKey,
    pub vram: Available,
    /// The GPUs of which it claims any memory.
    pub pools: BTreeSet<PoolId>,
    pub ram: Size,
}

/// One reading of RAM, and what each instance holds of it.
pub type HostSample = (Ram, BTreeMap<InstanceId, Size>);

impl PoolRoom {
    /// A GPU with no model on it, and so much free.
    pub fn free(size: Size) -> Self {
        Self { headroom: size, attainable: size, ..Self::default() }
    }
}

impl Room {
    /// A machine on which no model runs, with so much free of each GPU and of RAM.
    pub fn free(gpus: &Available, ram: Option<RamRoom>) -> Self {
        let pools = gpus.iter().map(|(pool, free)| (pool.clone(), PoolRoom::free(*free)));
        Self { pools: pools.collect(), ram, ..Self::default() }
    }

    /// The room for a model that runs in one of `processes`. Its own pin is not in its way.
    pub fn for_model(&self, processes: &[ProcessKey]) -> Self {
        let mut room = self.clone();
        room.pinned.retain(|pinned| !processes.contains(&pinned.model));
        room
    }

    /// What a model could have of each GPU.
    pub fn available(&self) -> Available {
        let available = |(pool, room): (&PoolId, &PoolRoom)| {
            (pool.clone(), room.attainable - self.held_by_pinned(pool))
        };
        self.pools.iter().map(available).collect()
    }

    /// What a model could have of RAM.
    pub fn available_ram(&self) -> Option<Size> {
        Some(self.ram?.attainable - self.pinned.iter().map(|pinned| pinned.ram).sum())
    }

    /// Fails if no eviction would be enough for a model with these claims. Only their certain parts
    /// count against memory, so no model is refused on a guess.
    pub fn check(&self, claim: &Claim, ram: RamClaim) -> Result<(), Refusal> {
        if self.models_max.is_some_and(|most| self.pinned.len() >= most) {
            return Err(Refusal::Pinned(self.pinned_names(|_| true)));
        }
        for (pool, need) in claim {
            self.check_pool(pool, self.with_margin(*need))?;
        }
        // Swap counts against a refusal, though it never spares an eviction.
        if let Some((host, available)) = self.ram.zip(self.available_ram())
            && ram.private.certain > available + host.free_swap
        {
            let pinned = self.pinned_names(|_| true);
            return Err(Refusal::RamHeld { need: ram.private.certain, available, pinned });
        }
        Ok(())
    }

    /// Fails if a model that has lately run out of memory, with so much free, would evict others and
    /// get no more than that.
    pub fn check_after_oom(&self, free_then: &Available) -> Result<(), Refusal> {
        if has_more_free(&self.available(), free_then) {
            return Ok(());
        }
        Err(Refusal::OutOfMemory(free_then.values().copied().sum()))
    }

    /// Adds the margin that must stay free to a need. It goes into the estimate only, so it can
    /// evict other models, but never refuses one.
    pub(super) fn with_margin(&self, need: Need) -> Need {
        if need.estimate == Size::ZERO {
            return need;
        }
        Need { estimate: need.estimate + self.margin, ..need }
    }

    fn check_pool(&self, pool: &PoolId, need: Need) -> Result<(), Refusal> {
        let Some(room) = self.pools.get(pool) else {
            // A GPU whose free memory is unknown takes one model at a time.
            let pinned = self.pinned_names(|pinned| pinned.pools.contains(pool));
            let is_taken = need.estimate > Size::ZERO && !pinned.is_empty();
            return if is_taken { Err(Refusal::Pinned(pinned)) } else { Ok(()) };
        };
        if need.estimate <= room.headroom {
            return Ok(());
        }
        let available = room.attainable - self.held_by_pinned(pool);
        let pinned = self.pinned_names(|pinned| pinned.vram.get(pool) > Some(&Size::ZERO));
        if need.certain > available + room.unattributed {
            let pool = pool.clone();
            return Err(Refusal::MemoryHeld { pool, need: need.certain, available, pinned });
        }
        // With no certain part, `--fit` squeezes the model into whatever is left. If pinned models
        // hold more than half of the card, it would be too slow to be of use.
        let is_squeezed = need.certain == Size::ZERO && need.estimate > available;
        if is_squeezed && available < room.attainable - available {
            return Err(Refusal::Pinned(pinned));
        }
        Ok(())
    }

    fn held_by_pinned(&self, pool: &PoolId) -> Size {
        self.pinned.iter().filter_map(|pinned| pinned.vram.get(pool).copied()).sum()
    }

    fn pinned_names(&self, counts: impl Fn(&PinnedModel) -> bool) -> Vec<ProcessKey> {
        self.pinned.iter().filter(|pinned| counts(pinned)).map(|each| each.model.clone()).collect()
    }
}

impl Scheduler {
    /// The room as of the latest sample.
    pub(super) fn room(&self) -> Room {
        self.room_by(&self.ledger, self.host, &self.instances)
    }

    /// The room that a load would find if these were the latest samples. They go into a copy of the
    /// books, so that looking changes no decision.
    pub fn room_at(&self, sample: &Sample, host: Option<&HostSample>) -> Room {
        let mut ledger = self.ledger.clone();
        let mut instances = self.instances.clone();
        let host =
            host.map(|(ram, resident)| HostPool::from_sample(*ram, resident, &mut instances));
        ledger.record(sample, &mut instances);
        self.room_by(&ledger, host.or(self.host), &instances)
    }

    fn room_by(&self, ledger: &Ledger, host: Option<HostPool>, instances: &Instances) -> Room {
        let staying = instances.values().filter(|instance| instance.is_staying());
        let (pinned, evictable): (Vec<&Instance>, Vec<&Instance>) = staying
            .filter(|instance| !instance.profile.only_downloads)
            .partition(|instance| instance.profile.pin);
        let pools = ledger.pools().map(|(pool, account)| {
            let room = PoolRoom {
                headroom: account.headroom,
                attainable: account.attainable,
                unattributed: account.unattributed,
                has_evictable: evictable.iter().any(|instance| instance.takes_room_in(pool)),
            };
            (pool.clone(), room)
        });
        Room {
            pools: pools.collect(),
            ram: host
                .map(|host| RamRoom { attainable: host.attainable, free_swap: host.free_swap }),
            pinned: pinned.into_iter().map(PinnedModel::of).collect(),
            models_max: self.models_max,
            margin: self.margin,
        }
    }
}

impl PinnedModel {
    fn of(instance: &Instance) -> Self {
        let pools = || instance.profile.claim.keys();
        Self {
            model: instance.model.clone(),
            vram: pools().map(|pool| (pool.clone(), instance.footprint(pool))).collect(),
            pools: pools().filter(|pool| instance.takes_room_in(pool)).cloned().collect(),
            ram: ram::claim_of(instance).private.estimate,
        }
    }
}
