//! Admission: whether a model can start now, after which evictions, or not at all.
//!
//! A model needs a place under `--models-max`, memory on each of its GPUs, and RAM. For a GPU, with
//! the two figures of a [`Need`]:
//!
//! | Case | Outcome |
//! |---|---|
//! | the estimate fits into what is free | it starts |
//! | the estimate fits after evictions | it waits for as few victims as will do |
//! | only the certain part fits | it is tried alone, after all that can be evicted |
//! | not even that fits | it is refused, by [`Room::check`] |

use std::collections::BTreeMap;
use std::time::Duration;

use super::Scheduler;
use super::instance::{Instance, Instances};
use super::messages::{ModelProfile, Refusal};
use super::ram::HostPool;
use super::room::Room;
use super::victims::{self, Candidate, Shortfall};
use crate::base::devices::{Claim, Need, RamClaim};
use crate::base::ids::{InstanceId, PoolId, ProcessKey};
use crate::base::units::Size;

/// The decision on a waiting model.
#[derive(Debug, PartialEq)]
pub enum Admission {
    Start,
    /// It waits for these instances to be evicted. If there are none, it waits for loads and exits
    /// that are under way.
    Wait(Vec<InstanceId>),
    Refuse(Refusal),
}

impl Scheduler {
    /// Decides whether there is room for a model, or can be made.
    pub(super) fn check_room(
        &self,
        now: Duration,
        model: &ProcessKey,
        profile: &ModelProfile,
    ) -> Admission {
        match self.room_needed(profile) {
            Err(refusal) => Admission::Refuse(refusal),
            Ok(_) if self.has_load_under_way(&profile.claim) => Admission::Wait(Vec::new()),
            Ok(room) if room.is_free_now => Admission::Start,
            Ok(room) => {
                let has_its_turn =
                    |instance: &Instance| self.turn_ends(now, instance, model).is_some();
                Admission::Wait(room.choose_victims(now, &has_its_turn))
            }
        }
    }

    /// Works out what has to go for a model. Fails if no eviction would be enough.
    fn room_needed<'a>(&'a self, profile: &'a ModelProfile) -> Result<RoomNeeded<'a>, Refusal> {
        let room = self.room();
        room.check(&profile.claim, profile.ram)?;
        let mut needed = RoomNeeded::new(&self.instances);
        if let Some(models_max) = self.models_max {
            needed.add_place(models_max);
        }
        for (pool, need) in &profile.claim {
            needed.add_pool(pool, room.with_margin(*need), &room);
        }
        if let Some(host) = self.host {
            needed.add_ram(host, profile.ram);
        }
        Ok(needed)
    }

    /// Whether another model is loading on one of these GPUs, or has not been measured there since.
    /// A card takes one load at a time, because what a load takes is unknown until then.
    fn has_load_under_way(&self, claim: &Claim) -> bool {
        self.instances.values().any(|instance| {
            claim.keys().filter(|pool| instance.uses(pool)).any(|pool| {
                let awaits_measuring =
                    self.ledger.pool(pool).is_some() && !instance.is_measured(pool);
                instance.is_starting() || (instance.is_ready() && awaits_measuring)
            })
        })
    }

    /// The refusal for a model that has lately run out of memory, if evictions would give it no
    /// more than it had then.
    pub(super) fn refusal_after_oom(&self, profile: &ModelProfile) -> Option<Refusal> {
        self.room().check_after_oom(profile.free_at_last_oom.as_ref()?).err()
    }

    /// Whether the model does not fit into RAM beside the processes that run now.
    pub(super) fn lacks_ram(&self, profile: &ModelProfile) -> bool {
        let alive = self.instances.values().filter(|instance| instance.is_alive());
        self.host.is_some_and(|host| host.demand(profile.ram, alive) > host.attainable)
    }
}

/// What has to go before a model can start. Each `add_` method adds one resource.
struct RoomNeeded<'a> {
    instances: &'a Instances,
    /// Whether nothing has to go, and no exit has to be waited for.
    is_free_now: bool,
    /// What is still missing of each pool once every instance that is leaving anyway has left.
    missing_memory: BTreeMap<&'a PoolId, Size>,
    /// How many places under `--models-max` are still missing then.
    missing_places: usize,
    /// `None` if RAM is not checked.
    ram: Option<RamLimit>,
    /// The instances that must go, whichever others do.
    forced_victims: Vec<InstanceId>,
}

/// The condition that RAM sets for a model's start.
#[derive(Clone, Copy)]
struct RamLimit {
    host: HostPool,
    claim: RamClaim,
    /// What the model and all instances that stay may take together.
    limit: Size,
}

impl<'a> RoomNeeded<'a> {
    fn new(instances: &'a Instances) -> Self {
        Self {
            instances,
            is_free_now: true,
            missing_memory: BTreeMap::new(),
            missing_places: 0,
            ram: None,
            forced_victims: Vec::new(),
        }
    }

    /// The instances that take room, and will not leave by themselves.
    fn staying(&self) -> impl Iterator<Item = (InstanceId, &'a Instance)> + use<'a> {
        let all = self.instances.iter().map(|(id, instance)| (*id, instance));
        all.filter(|(_, instance)| instance.is_staying() && !instance.profile.only_downloads)
    }

    fn pinned(&self) -> impl Iterator<Item = &'a Instance> + use<'a> {
        self.staying().map(|(_, instance)| instance).filter(|instance| instance.profile.pin)
    }

    /// Adds a place under `--models-max`.
    fn add_place(&mut self, models_max: usize) {
        let takes_place =
            |instance: &&Instance| instance.is_alive() && !instance.profile.only_downloads;
        self.is_free_now &= self.instances.values().filter(takes_place).count() < models_max;
        self.missing_places = (self.staying().count() + 1).saturating_sub(models_max);
    }

    /// Adds memory on one GPU.
    fn add_pool(&mut self, pool: &'a PoolId, need: Need, room: &Room) {
        let Some(account) = room.pools.get(pool) else {
            // A GPU whose free memory is unknown takes one model at a time, and any number that
            // skip the check with `gateway.vram = 0`.
            if need.estimate > Size::ZERO {
                self.clear_pool(pool);
            }
            return;
        };
        if need.estimate <= account.headroom {
            return;
        }
        if need.estimate <= room.available().remove(pool).unwrap_or_default() {
            let staying: Size = self.staying().map(|(_, instance)| instance.footprint(pool)).sum();
            self.missing_memory.insert(pool, need.estimate + staying - account.attainable);
            self.is_free_now = false;
            return;
        }
        // Only the estimate is too large, and it may be wrong. The model is tried with all there
        // is.
        self.clear_pool(pool);
        self.is_free_now &= need.certain <= account.headroom;
    }

    /// Adds RAM.
    fn add_ram(&mut self, host: HostPool, claim: RamClaim) {
        if claim == RamClaim::default() {
            return;
        }
        // A model that is too large even beside only the pinned ones is tried with just them.
        let limit = host.attainable.max(host.demand(claim, self.pinned()));
        let alive = self.instances.values().filter(|instance| instance.is_alive());
        self.is_free_now &= host.demand(claim, alive) <= limit;
        self.ram = Some(RamLimit { host, claim, limit });
    }

    /// Requires every instance on a GPU to be gone, apart from the pinned ones.
    fn clear_pool(&mut self, pool: &PoolId) {
        for (id, instance) in self.instances {
            if !instance.takes_room_in(pool) || (instance.is_staying() && instance.profile.pin) {
                continue;
            }
            self.is_free_now = false;
            if instance.is_staying() && !self.forced_victims.contains(id) {
                self.forced_victims.push(*id);
            }
        }
    }

    /// The forced victims, and as many more as it takes. It is empty if the instances that could be
    /// evicted now are not enough, as while one is still loading.
    fn choose_victims(
        &self,
        now: Duration,
        has_its_turn: &impl Fn(&Instance) -> bool,
    ) -> Vec<InstanceId> {
        let may_go = |(id, instance): &Candidate| {
            instance.is_ready() && !instance.profile.pin && !self.forced_victims.contains(id)
        };
        let candidates: Vec<Candidate> = self.staying().filter(may_go).collect();
        match victims::choose(now, &candidates, has_its_turn, &|chosen| self.shortfall(chosen)) {
            Some(chosen) => [&self.forced_victims[..], &chosen].concat(),
            None => Vec::new(),
        }
    }

    /// What would still be missing without the forced victims and the `chosen` ones.
    fn shortfall(&self, chosen: &[Candidate]) -> Shortfall {
        let goes = |id: &InstanceId| {
            self.forced_victims.contains(id) || chosen.iter().any(|(other, _)| other == id)
        };
        let on_gpus = self.missing_memory.iter().map(|(pool, missing)| {
            let gone = self.staying().filter(|(id, _)| goes(id));
            *missing - gone.map(|(_, instance)| instance.footprint(pool)).sum()
        });
        let kept = self.staying().filter(|(id, _)| !goes(id)).map(|(_, instance)| instance);
        let in_ram = self.ram.map(|ram| ram.host.demand(ram.claim, kept) - ram.limit);
        Shortfall {
            memory: on_gpus.chain(in_ram).sum(),
            places: self.missing_places.saturating_sub(self.forced_victims.len() + chosen.len()),
        }
    }
}
