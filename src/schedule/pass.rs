//! The pass that follows every event: deadlines, grants, then room for those who still wait.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Scheduler;
use super::admission::Verdict;
use super::instance::{Instance, State};
use super::messages::{Action, Demand, Profile, Reason, Refusal, Urgency};
use super::queue::Inspection;
use super::release::RELEASE_POLL_INTERVAL;
use crate::base::devices::Claim;
use crate::base::ids::{InstanceId, PoolId, ProcessKey};

/// How long later models wait behind one whose inspection has not come back.
const HEAD_START: Duration = Duration::from_secs(1);
/// After a wait, an older inspection is repeated before anything is stopped or started for it.
const INSPECTION_LIFE: Duration = Duration::from_millis(100);

/// What earlier waiters are after. A later one may not take it, or they could wait for ever.
#[derive(Default)]
struct Reserved {
    everything: bool,
    pools: BTreeSet<PoolId>,
}

impl Reserved {
    fn overlaps(&self, claim: &Claim) -> bool {
        self.everything || claim.keys().any(|pool| self.pools.contains(pool))
    }
}

impl Scheduler {
    pub(super) fn pass(&mut self, now: Duration, has_fresh_sample: bool) {
        self.grant_leases();
        self.queue.forget_deadlines_up_to(now);
        self.apply_deadlines(now);
        let mut reserved = Reserved::default();
        for model in self.queue.models().collect::<Vec<_>>() {
            self.advance(now, &model, has_fresh_sample, &mut reserved);
        }
        self.grant_leases();
        if self.next_sample().is_some_and(|due| due <= now) {
            self.sampling.want();
        }
        if self.sampling.ask() {
            let is_releasing = self.instances.values().any(|instance| !instance.is_alive());
            self.actions.push(Action::Sample(match self.sampling.take_change() || is_releasing {
                true => Urgency::Changed,
                false if self.queue.is_empty() => Urgency::Routine,
                false => Urgency::Deciding,
            }));
        }
    }

    /// With nothing loaded and nobody waiting, the cards are left to sleep.
    pub(super) fn next_sample(&self) -> Option<Duration> {
        let is_releasing = self.instances.values().any(|instance| !instance.is_alive());
        let interval = match (is_releasing, self.queue.is_empty()) {
            _ if self.closing.is_some() || self.ledger.is_empty() => return None,
            (true, false) => RELEASE_POLL_INTERVAL,
            (true, true) => Duration::from_millis(250),
            (false, false) => Duration::from_secs(1),
            (false, true) if self.instances.values().all(|i| i.profile.claim.is_empty()) => {
                return None;
            }
            (false, true) => Duration::from_secs(5),
        };
        self.sampling.next(interval)
    }

    fn grant_leases(&mut self) {
        for (id, instance) in &mut self.instances {
            if instance.drains_for().is_some_and(|waiter| !self.queue.has(waiter)) {
                instance.state = State::Serving;
            }
            if instance.state != State::Serving {
                continue;
            }
            for waiter in self.queue.take(&instance.model) {
                let request = waiter.request;
                if waiter.demand.wants_lease() {
                    instance.leases += 1;
                    instance.end_hold(waiter.client);
                    self.leases.insert(request, (*id, waiter.client));
                    self.actions.push(Action::Grant { request, instance: *id });
                } else if !waiter.is_accepted {
                    self.actions.push(Action::Accept(request));
                }
            }
        }
    }

    fn apply_deadlines(&mut self, now: Duration) {
        let is_due = |deadline: Option<Duration>| deadline.is_some_and(|deadline| deadline <= now);
        self.instances.retain(|_, i| i.is_alive() || !is_due(i.deadline()));
        let stops = self.instances.iter().filter_map(|(id, instance)| {
            let reason = match &instance.state {
                State::Serving if is_due(instance.deadline()) => Reason::Idle,
                State::Draining(Reason::RoomFor(_)) => return None,
                State::Draining(reason) if instance.leases == 0 => reason.clone(),
                State::Draining(_) if is_due(self.closing) => Reason::OutOfTime,
                _ => return None,
            };
            Some((*id, reason))
        });
        for (id, reason) in stops.collect::<Vec<_>>() {
            self.stop(id, reason);
        }
    }

    /// Takes one model's waiters a step towards its load.
    fn advance(
        &mut self,
        now: Duration,
        model: &ProcessKey,
        has_fresh_sample: bool,
        reserved: &mut Reserved,
    ) {
        if self.alive(model).is_some() {
            return self.accept_loads(model);
        }
        let Some((profile, may_evict)) = self.profile_of(model, has_fresh_sample) else {
            if self.has_lost_head_start(model) {
                self.make_room(model, &[]);
            } else {
                reserved.everything = true;
            }
            return;
        };
        if has_fresh_sample || profile.claim.is_empty() {
            let verdict = match self.decide(now, model, &profile) {
                _ if profile.only_downloads => Verdict::Start,
                Verdict::Start | Verdict::Wait(_) if reserved.overlaps(&profile.claim) => {
                    Verdict::Wait(Vec::new())
                }
                verdict => verdict,
            };
            let would_evict = matches!(&verdict, Verdict::Wait(victims) if !victims.is_empty());
            let objection = (self.backoff.refusal(now, model, profile.revision, would_evict))
                .or((would_evict && !may_evict).then_some(Refusal::NoRoom))
                .or(self.refuse_after_oom(&profile).filter(|_| would_evict));
            match objection.map_or(verdict, Verdict::Refuse) {
                Verdict::Refuse(refusal) => return self.refuse_all(model, &refusal),
                Verdict::Start if self.is_inspection_old(now, model) => self.inspect(model),
                Verdict::Start => return self.spawn(now, model, profile),
                Verdict::Wait(victims) if self.defer(now, model, &victims) => {
                    self.make_room(model, &[]);
                }
                Verdict::Wait(victims) => self.evict(now, model, &victims),
            }
            self.note_wait(model);
            self.accept_loads(model);
        } else {
            self.sampling.want();
        }
        reserved.everything |= self.models_max.is_some() || self.lacks_ram(&profile);
        reserved.pools.extend(profile.claim.into_keys());
    }

    /// Asks for an inspection if there has been none. Also says whether any waiter may evict.
    fn profile_of(
        &mut self,
        model: &ProcessKey,
        has_fresh_sample: bool,
    ) -> Option<(Profile, bool)> {
        let group = self.queue.group(model)?;
        match &group.inspection {
            Inspection::Passed { profile, .. } => {
                let may_evict = group.waiters.iter().any(|w| w.demand != Demand::Preload);
                return Some((profile.clone(), may_evict));
            }
            Inspection::NotAsked if has_fresh_sample => self.inspect(model),
            Inspection::NotAsked => self.sampling.want(),
            Inspection::Asked { .. } => {}
        }
        None
    }

    pub(super) fn inspect(&mut self, model: &ProcessKey) {
        if let Some(group) = self.queue.group(model) {
            let available = self.ledger.available(&self.instances);
            let ram = self.host.map(|host| host.attainable);
            self.actions.push(Action::Inspect { model: model.clone(), available, ram });
            group.inspection = Inspection::Asked { head_start_until: Some(self.now + HEAD_START) };
        }
    }

    fn has_lost_head_start(&self, model: &ProcessKey) -> bool {
        matches!(self.queue.inspection(model), Some(Inspection::Asked { head_start_until: None }))
    }

    pub(super) fn is_inspection_old(&self, now: Duration, model: &ProcessKey) -> bool {
        match self.queue.inspection(model) {
            Some(Inspection::Passed { at, has_waited, .. }) => {
                *has_waited && now > *at + INSPECTION_LIFE
            }
            _ => false,
        }
    }

    fn note_wait(&mut self, model: &ProcessKey) {
        if let Some(group) = self.queue.group(model)
            && let Inspection::Passed { has_waited, .. } = &mut group.inspection
        {
            *has_waited = true;
        }
    }

    fn accept_loads(&mut self, model: &ProcessKey) {
        for waiter in self.queue.group(model).into_iter().flat_map(|group| &mut group.waiters) {
            if !waiter.demand.wants_lease() && !std::mem::replace(&mut waiter.is_accepted, true) {
                self.actions.push(Action::Accept(waiter.request));
            }
        }
    }

    fn spawn(&mut self, now: Duration, model: &ProcessKey, profile: Profile) {
        self.make_room(model, &[]);
        self.accept_loads(model);
        self.instances_started += 1;
        let instance = InstanceId(self.instances_started);
        self.actions.push(Action::Spawn { instance, model: model.clone() });
        self.instances.insert(instance, Instance::starting(model.clone(), profile, now));
    }
}
