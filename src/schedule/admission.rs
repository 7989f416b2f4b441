//! Whether a model can start now, after which evictions, or not at all.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Scheduler;
use super::instance::{Instance, Instances, State};
use super::ledger::Ledger;
use super::messages::{Profile, Refusal};
use super::ram::{self, HostPool};
use super::victims::{self, Candidate, Shortfall};
use crate::base::devices::{Need, RamClaim, is_more};
use crate::base::ids::{InstanceId, PoolId, ProcessKey};
use crate::base::units::Size;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Start,
    /// For these to go, or, if there are none, for loads and exits already under way.
    Wait(Vec<InstanceId>),
    Refuse(Refusal),
}

impl Scheduler {
    /// Why evictions would not help a model that has run out of memory.
    pub(super) fn refuse_after_oom(&self, profile: &Profile) -> Option<Refusal> {
        let free_at_last_oom = profile.free_at_last_oom.as_ref()?;
        let has_hope = is_more(&self.ledger.available(&self.instances), free_at_last_oom);
        (!has_hope).then(|| Refusal::RanOut(free_at_last_oom.values().copied().sum()))
    }

    /// The margin is never part of what is certain, so it evicts others and refuses nothing.
    fn with_margin(&self, need: Need) -> Need {
        if need.estimate == Size::ZERO {
            return need;
        }
        Need { estimate: need.estimate + self.margin, ..need }
    }

    pub(super) fn lacks_ram(&self, profile: &Profile) -> bool {
        let alive = self.instances.values().filter(|instance| instance.is_alive());
        self.host.is_some_and(|host| host.demand(profile.ram, alive) > host.attainable)
    }

    pub(super) fn decide(&self, now: Duration, model: &ProcessKey, profile: &Profile) -> Verdict {
        let (Self { instances, ledger, .. }, claim) = (self, &profile.claim);
        let mut room = Room {
            instances,
            is_free_now: true,
            memory_short: BTreeMap::new(),
            ram: None,
            places_short: 0,
            victims: Vec::new(),
        };
        let checked = (room.check_count(self.models_max))
            .and_then(|()| {
                claim.iter().try_for_each(|(pool, need)| {
                    room.check_pool(pool, self.with_margin(*need), ledger)
                })
            })
            .and_then(|()| self.host.map_or(Ok(()), |host| room.check_ram(host, profile.ram)));
        // One load at a time on a card: what it takes is unknown until it has been measured.
        let is_loading = |instance: &Instance| {
            claim.keys().filter(|pool| instance.uses(pool)).any(|pool| {
                let awaits_measuring = ledger.pool(pool).is_some() && !instance.is_measured(pool);
                instance.state == State::Starting || (instance.is_ready() && awaits_measuring)
            })
        };
        match checked {
            Err(refusal) => Verdict::Refuse(refusal),
            Ok(()) if instances.values().any(is_loading) => Verdict::Wait(Vec::new()),
            Ok(()) if room.is_free_now => Verdict::Start,
            Ok(()) => Verdict::Wait(
                room.choose_victims(now, &|it| self.kept_until(now, it, model).is_some()),
            ),
        }
    }
}

/// What stands between a model and its start.
struct Room<'a> {
    instances: &'a Instances,
    is_free_now: bool,
    /// What is still missing once every instance that is leaving anyway has left.
    memory_short: BTreeMap<&'a PoolId, Size>,
    /// The host, the model's claim on it, and what all that stay may take with it.
    ram: Option<(HostPool, RamClaim, Size)>,
    places_short: usize,
    /// Those that must go whichever others do.
    victims: Vec<InstanceId>,
}

impl<'a> Room<'a> {
    fn staying(&self) -> impl Iterator<Item = (InstanceId, &'a Instance)> + use<'a> {
        let all = self.instances.iter().map(|(id, instance)| (*id, instance));
        all.filter(|(_, instance)| instance.stays() && !instance.profile.only_downloads)
    }

    fn pinned(&self) -> impl Iterator<Item = &'a Instance> + use<'a> {
        self.staying().map(|(_, instance)| instance).filter(|i| i.profile.pin)
    }

    fn check_count(&mut self, models_max: Option<usize>) -> Result<(), Refusal> {
        let Some(most) = models_max else {
            return Ok(());
        };
        if self.pinned().count() >= most {
            return Err(Refusal::Pinned(names(self.pinned())));
        }
        self.is_free_now &=
            self.instances.values().filter(|i| i.is_alive() && !i.profile.only_downloads).count()
                < most;
        self.places_short = (self.staying().count() + 1).saturating_sub(most);
        Ok(())
    }

    fn check_pool(&mut self, pool: &'a PoolId, need: Need, ledger: &Ledger) -> Result<(), Refusal> {
        let takes_room =
            |i: &Instance| i.profile.claim.get(pool).is_some_and(|n| n.estimate > Size::ZERO);
        let Some(memory) = ledger.pool(pool) else {
            let pinned = names(self.pinned().filter(|i| takes_room(i)));
            match need.estimate {
                Size::ZERO => {}
                _ if pinned.is_empty() => self.clear_out(takes_room),
                _ => return Err(Refusal::Pinned(pinned)),
            }
            return Ok(());
        };
        if need.estimate <= memory.headroom {
            return Ok(());
        }
        let available = ledger.available(self.instances).remove(pool).unwrap_or_default();
        let pinned = names(self.pinned().filter(|i| i.footprint(pool) > Size::ZERO));
        if need.certain > available + memory.doubt {
            return Err(Refusal::MemoryHeld {
                pool: pool.clone(),
                need: need.certain,
                available,
                pinned,
            });
        }
        // The engine would squeeze such a model into the scraps, and it would crawl.
        if need.certain == Size::ZERO
            && need.estimate > available
            && available < memory.attainable - available
        {
            return Err(Refusal::Pinned(pinned));
        }
        if need.estimate > available {
            // Only the estimate overshoots, so the model gets all there is and its chance.
            self.clear_out(takes_room);
            self.is_free_now &= need.certain <= memory.headroom;
        } else {
            let kept: Size = self.staying().map(|(_, i)| i.footprint(pool)).sum();
            self.memory_short.insert(pool, need.estimate + kept - memory.attainable);
            self.is_free_now = false;
        }
        Ok(())
    }

    fn check_ram(&mut self, host: HostPool, claim: RamClaim) -> Result<(), Refusal> {
        let available =
            host.attainable - self.pinned().map(|it| ram::claim_of(it).private.estimate).sum();
        if claim.private.certain > available + host.free_swap {
            let pinned = names(self.pinned());
            return Err(Refusal::RamHeld { need: claim.private.certain, available, pinned });
        }
        if claim != RamClaim::default() {
            let most = host.attainable.max(host.demand(claim, self.pinned()));
            self.is_free_now &=
                host.demand(claim, self.instances.values().filter(|it| it.is_alive())) <= most;
            self.ram = Some((host, claim, most));
        }
        Ok(())
    }

    fn clear_out(&mut self, is_in_the_way: impl Fn(&Instance) -> bool) {
        for (id, instance) in self.instances.iter().filter(|(_, i)| is_in_the_way(i)) {
            if instance.stays() && instance.profile.pin {
                continue;
            }
            self.is_free_now = false;
            if instance.stays() && !self.victims.contains(id) {
                self.victims.push(*id);
            }
        }
    }

    fn choose_victims(
        &self,
        now: Duration,
        is_kept: &impl Fn(&Instance) -> bool,
    ) -> Vec<InstanceId> {
        let may_go =
            |(id, it): &Candidate| it.is_ready() && !it.profile.pin && !self.victims.contains(id);
        let candidates: Vec<Candidate> = self.staying().filter(may_go).collect();
        let chosen = victims::choose(now, &candidates, is_kept, &|more| self.shortfall(more));
        chosen.map_or_else(Vec::new, |more| [&self.victims[..], &more].concat())
    }

    fn shortfall(&self, more: &[Candidate]) -> Shortfall {
        let goes =
            |id: &InstanceId| self.victims.contains(id) || more.iter().any(|(it, _)| it == id);
        let on_cards = self.memory_short.iter().map(|(pool, short)| {
            let gone = self.staying().filter(|(id, _)| goes(id));
            *short - gone.map(|(_, instance)| instance.footprint(pool)).sum()
        });
        let kept = self.staying().filter(|(id, _)| !goes(id)).map(|(_, instance)| instance);
        let in_ram = self.ram.map(|(host, claim, most)| host.demand(claim, kept) - most);
        let places = self.places_short.saturating_sub(self.victims.len() + more.len());
        (on_cards.chain(in_ram).sum(), places)
    }
}

fn names<'a>(instances: impl Iterator<Item = &'a Instance>) -> Vec<ProcessKey> {
    instances.map(|instance| instance.model.clone()).collect()
}
