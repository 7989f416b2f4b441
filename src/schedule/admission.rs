//! Whether a model can start now, after which evictions, or not at all.

use std::collections::BTreeMap;

use super::Refusal;
use super::instance::{Instance, Instances, State};
use super::ledger::Ledger;
use crate::devices::{Claim, Need};
use crate::units::{InstanceId, ModelId, PoolId, Size};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Start,
    /// For these to go, or, if there are none, for loads and exits already under way.
    Wait(Vec<InstanceId>),
    Refuse(Refusal),
}

pub fn decide(
    claim: &Claim,
    instances: &Instances,
    ledger: &Ledger,
    models_max: Option<usize>,
) -> Verdict {
    let mut room = Room {
        instances,
        is_free_now: true,
        memory_short: BTreeMap::new(),
        places_short: 0,
        victims: Vec::new(),
    };
    let checked = room.check_count(models_max).and_then(|()| {
        (claim.iter()).try_for_each(|(pool, need)| room.check_pool(pool, *need, ledger))
    });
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
        Ok(()) => Verdict::Wait(room.choose_victims()),
    }
}

/// What stands between a model and its start.
struct Room<'a> {
    instances: &'a Instances,
    is_free_now: bool,
    /// What is still missing once every instance that is leaving anyway has left.
    memory_short: BTreeMap<&'a PoolId, Size>,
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
            |i: &Instance| i.profile.claim.get(pool).is_some_and(|n| n.full > Size::ZERO);
        let Some(memory) = ledger.pool(pool) else {
            let pinned = names(self.pinned().filter(|i| takes_room(i)));
            match need.full {
                Size::ZERO => {}
                _ if pinned.is_empty() => self.clear_out(takes_room),
                _ => return Err(Refusal::Pinned(pinned)),
            }
            return Ok(());
        };
        if need.full <= memory.headroom {
            return Ok(());
        }
        let available = ledger.available(self.instances).remove(pool).unwrap_or_default();
        let pinned = names(self.pinned().filter(|i| i.footprint(pool) > Size::ZERO));
        if need.least > available + memory.doubt {
            return Err(Refusal::MemoryHeld {
                pool: pool.clone(),
                need: need.least,
                available,
                pinned,
            });
        }
        // The engine would squeeze such a model into the scraps, and it would crawl.
        if need.least == Size::ZERO
            && need.full > available
            && available < memory.attainable - available
        {
            return Err(Refusal::Pinned(pinned));
        }
        if need.full > available {
            // Only the estimate overshoots, so the model gets all there is and its chance.
            self.clear_out(takes_room);
            self.is_free_now &= need.least <= memory.headroom;
        } else {
            let kept: Size = self.staying().map(|(_, i)| i.footprint(pool)).sum();
            self.memory_short.insert(pool, need.full + kept - memory.attainable);
            self.is_free_now = false;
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

    /// Idle instances if they suffice. Next, those already draining, so that a drain is not
    /// started afresh elsewhere each time the load shifts.
    fn choose_victims(&self) -> Vec<InstanceId> {
        let disruption = |instance: &Instance| match instance.leases {
            0 => 0,
            _ if instance.is_draining() => 1,
            _ => 2,
        };
        let mut candidates: Vec<(InstanceId, &Instance)> = self
            .staying()
            .filter(|(id, i)| i.is_ready() && !i.profile.pin && !self.victims.contains(id))
            .collect();
        candidates.sort_by_key(|(_, instance)| (disruption(instance), instance.last_used));
        let up_to = |most| {
            let allowed = candidates.iter().filter(|(_, i)| disruption(i) <= most);
            self.fewest_of(allowed.map(|(id, _)| *id).collect())
        };
        (0..=2).find_map(up_to).unwrap_or_default()
    }

    /// Takes whichever gains the most, until enough is gained; of equals, the earliest.
    fn fewest_of(&self, mut candidates: Vec<InstanceId>) -> Option<Vec<InstanceId>> {
        let mut victims = self.victims.clone();
        while self.shortfall(&victims) != (Size::ZERO, 0) {
            let left_short =
                |place: &usize| self.shortfall(&[&victims[..], &[candidates[*place]]].concat());
            let best = (0..candidates.len()).min_by_key(left_short)?;
            victims.push(candidates.remove(best));
        }
        Some(victims)
    }

    fn shortfall(&self, victims: &[InstanceId]) -> (Size, usize) {
        let memory = self.memory_short.iter().map(|(pool, short)| {
            let gone = victims.iter().filter_map(|id| self.instances.get(id));
            *short - gone.map(|instance| instance.footprint(pool)).sum()
        });
        (memory.sum(), self.places_short.saturating_sub(victims.len()))
    }
}

fn names<'a>(instances: impl Iterator<Item = &'a Instance>) -> Vec<ModelId> {
    instances.map(|instance| instance.model.clone()).collect()
}
