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
//! | not even that fits | it is refused |

use std::collections::BTreeMap;
use std::time::Duration;

use super::Scheduler;
use super::instance::{Instance, Instances};
use super::ledger::Ledger;
use super::messages::{ModelProfile, Refusal};
use super::ram::{self, HostPool};
use super::victims::{self, Candidate, Shortfall};
use crate::base::devices::{Claim, Need, RamClaim, has_more_free};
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
        let mut room = RoomNeeded::new(&self.instances);
        if let Some(models_max) = self.models_max {
            room.check_count(models_max)?;
        }
        for (pool, need) in &profile.claim {
            room.check_pool(pool, self.with_margin(*need), &self.ledger)?;
        }
        if let Some(host) = self.host {
            room.check_ram(host, profile.ram)?;
        }
        Ok(room)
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
        let free_at_last_oom = profile.free_at_last_oom.as_ref()?;
        if has_more_free(&self.ledger.available(&self.instances), free_at_last_oom) {
            return None;
        }
        Some(Refusal::OutOfMemory(free_at_last_oom.values().copied().sum()))
    }

    /// Adds the margin that must stay free to a need. It goes into the estimate only, so it can
    /// evict other models, but never refuses one.
    fn with_margin(&self, need: Need) -> Need {
        if need.estimate == Size::ZERO {
            return need;
        }
        Need { estimate: need.estimate + self.margin, ..need }
    }

    /// Whether the model does not fit into RAM beside the processes that run now.
    pub(super) fn lacks_ram(&self, profile: &ModelProfile) -> bool {
        let alive = self.instances.values().filter(|instance| instance.is_alive());
        self.host.is_some_and(|host| host.demand(profile.ram, alive) > host.attainable)
    }
}

/// What has to go before a model can start. Each `check_` method adds one resource.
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

    /// Checks for a place under `--models-max`.
    fn check_count(&mut self, models_max: usize) -> Result<(), Refusal> {
        if self.pinned().count() >= models_max {
            return Err(Refusal::Pinned(names(self.pinned())));
        }
        let takes_place =
            |instance: &&Instance| instance.is_alive() && !instance.profile.only_downloads;
        self.is_free_now &= self.instances.values().filter(takes_place).count() < models_max;
        self.missing_places = (self.staying().count() + 1).saturating_sub(models_max);
        Ok(())
    }

    /// Checks for memory on one GPU.
    fn check_pool(&mut self, pool: &'a PoolId, need: Need, ledger: &Ledger) -> Result<(), Refusal> {
        let Some(account) = ledger.pool(pool) else {
            return self.check_unknown_pool(pool, need);
        };
        if need.estimate <= account.headroom {
            return Ok(());
        }
        let available = ledger.available(self.instances).remove(pool).unwrap_or_default();
        let pinned = names(self.pinned().filter(|instance| instance.footprint(pool) > Size::ZERO));
        if need.certain > available + account.unattributed {
            return Err(Refusal::MemoryHeld {
                pool: pool.clone(),
                need: need.certain,
                available,
                pinned,
            });
        }
        if need.estimate <= available {
            let staying: Size = self.staying().map(|(_, instance)| instance.footprint(pool)).sum();
            self.missing_memory.insert(pool, need.estimate + staying - account.attainable);
            self.is_free_now = false;
            return Ok(());
        }
        // With no certain part, `--fit` squeezes the model into whatever is left. If pinned models
        // hold more than half of the card, it would be too slow to be of use.
        let held_by_pinned = account.attainable - available;
        if need.certain == Size::ZERO && available < held_by_pinned {
            return Err(Refusal::Pinned(pinned));
        }
        // Only the estimate is too large, and it may be wrong. The model is tried with all there
        // is.
        self.clear_pool(pool);
        self.is_free_now &= need.certain <= account.headroom;
        Ok(())
    }

    /// Checks a GPU whose free memory is unknown. It takes one model at a time, and any number that
    /// skip the check with `gateway.vram = 0`.
    fn check_unknown_pool(&mut self, pool: &PoolId, need: Need) -> Result<(), Refusal> {
        if need.estimate == Size::ZERO {
            return Ok(());
        }
        let pinned = names(self.pinned().filter(|instance| takes_room_in(pool, instance)));
        if !pinned.is_empty() {
            return Err(Refusal::Pinned(pinned));
        }
        self.clear_pool(pool);
        Ok(())
    }

    /// Checks for RAM. Swap counts against a refusal, but never spares an eviction.
    fn check_ram(&mut self, host: HostPool, claim: RamClaim) -> Result<(), Refusal> {
        let held_by_pinned =
            self.pinned().map(|instance| ram::claim_of(instance).private.estimate).sum();
        let available = host.attainable - held_by_pinned;
        if claim.private.certain > available + host.free_swap {
            let pinned = names(self.pinned());
            return Err(Refusal::RamHeld { need: claim.private.certain, available, pinned });
        }
        if claim != RamClaim::default() {
            // A model that is too large even beside only the pinned ones is tried with just them.
            let limit = host.attainable.max(host.demand(claim, self.pinned()));
            let alive = self.instances.values().filter(|instance| instance.is_alive());
            self.is_free_now &= host.demand(claim, alive) <= limit;
            self.ram = Some(RamLimit { host, claim, limit });
        }
        Ok(())
    }

    /// Requires every instance on a GPU to be gone, apart from the pinned ones.
    fn clear_pool(&mut self, pool: &PoolId) {
        for (id, instance) in self.instances {
            if !takes_room_in(pool, instance) || (instance.is_staying() && instance.profile.pin) {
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

/// Whether an instance claims any memory of a pool.
fn takes_room_in(pool: &PoolId, instance: &Instance) -> bool {
    instance.profile.claim.get(pool).is_some_and(|need| need.estimate > Size::ZERO)
}

fn names<'a>(instances: impl Iterator<Item = &'a Instance>) -> Vec<ProcessKey> {
    instances.map(|instance| instance.model.clone()).collect()
}
