//! The pass that follows every event. It grants leases, applies deadlines, and takes each waiting
//! model a step towards its load, in the order of the queue.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Scheduler;
use super::admission::Admission;
use super::instance::{Instance, State};
use super::messages::{Action, Demand, ModelProfile, Refusal, StopReason, Urgency};
use super::queue::Inspection;
use super::release::RELEASE_POLL_INTERVAL;
use crate::base::devices::Claim;
use crate::base::ids::{InstanceId, PoolId, ProcessKey};

/// How long later models wait behind one whose inspection has not come back.
const HEAD_START: Duration = Duration::from_secs(1);
/// If a model has had to wait, an inspection older than this is repeated before anything is stopped
/// or started for it.
const MAX_INSPECTION_AGE: Duration = Duration::from_millis(100);

/// How often the cards are read while memory is on its way back, and nobody waits for it.
const UNHURRIED_RELEASE_INTERVAL: Duration = Duration::from_millis(250);
/// How often they are read while a server that allocates on demand answers, to catch its peak.
const ALLOCATING_INTERVAL: Duration = Duration::from_millis(250);
/// How often they are read while a model waits for anything else.
const WAITING_INTERVAL: Duration = Duration::from_secs(1);
/// How often they are read while a model is on a GPU, and nobody waits.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(5);

/// What the models earlier in the queue are waiting for. A later one may not take it, or they could
/// wait for ever.
#[derive(Default)]
struct Earmarked {
    /// Set if they wait for something that every model takes, such as RAM or a place under
    /// `--models-max`, or if their need is not known yet.
    everything: bool,
    pools: BTreeSet<PoolId>,
}

impl Earmarked {
    fn overlaps(&self, claim: &Claim) -> bool {
        self.everything || claim.keys().any(|pool| self.pools.contains(pool))
    }
}

impl Scheduler {
    /// Runs the pass. `has_fresh_sample` says whether the event was a sample that can be believed.
    /// Only then is anything decided about a GPU's memory.
    pub(super) fn pass(&mut self, now: Duration, has_fresh_sample: bool) {
        self.grant_leases();
        self.queue.forget_deadlines_up_to(now);
        self.apply_deadlines(now);
        let mut earmarked = Earmarked::default();
        for model in self.queue.models().collect::<Vec<_>>() {
            self.advance(now, &model, has_fresh_sample, &mut earmarked);
        }
        // A drain may have been called off since the first time.
        self.grant_leases();
        self.sample_if_due(now);
    }

    /// Asks for a sample if a decision needs one, or the last is too old.
    fn sample_if_due(&mut self, now: Duration) {
        if self.next_sample().is_some_and(|due| due <= now) {
            self.sampling.want();
        }
        if !self.sampling.is_due() {
            return;
        }
        self.sampling.asked();
        let has_changed = self.sampling.take_change();
        let urgency = if has_changed || self.is_releasing() {
            Urgency::Changed
        } else if self.queue.is_empty() {
            Urgency::Routine
        } else {
            Urgency::Deciding
        };
        self.actions.push(Action::Sample(urgency));
    }

    /// Whether the memory of an exited instance is not back yet.
    fn is_releasing(&self) -> bool {
        self.instances.values().any(|instance| !instance.is_alive())
    }

    /// When the cards are to be read next. With nothing on them and nobody waiting, they are left
    /// to sleep.
    pub(super) fn next_sample(&self) -> Option<Duration> {
        if self.shutdown_deadline.is_some() || self.ledger.is_empty() {
            return None;
        }
        let has_waiters = !self.queue.is_empty();
        let interval = if self.is_releasing() {
            if has_waiters { RELEASE_POLL_INTERVAL } else { UNHURRIED_RELEASE_INTERVAL }
        } else if self.instances.values().any(Instance::may_be_allocating) {
            ALLOCATING_INTERVAL
        } else if has_waiters {
            WAITING_INTERVAL
        } else if self.instances.values().any(|instance| !instance.profile.claim.is_empty()) {
            ROUTINE_INTERVAL
        } else {
            return None;
        };
        self.sampling.next(interval)
    }

    /// Lets the waiters of every serving model through. An instance that drains for a model that
    /// nobody waits for any more serves again.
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

    /// Gives up on memory that has not come back in time, and stops the instances that are due: the
    /// idle past their `ttl`, the retired that have drained, and the rest at a shutdown's deadline.
    fn apply_deadlines(&mut self, now: Duration) {
        let is_due = |deadline: Option<Duration>| deadline.is_some_and(|deadline| deadline <= now);
        self.instances.retain(|_, instance| instance.is_alive() || !is_due(instance.deadline()));
        let stops = self.instances.iter().filter_map(|(id, instance)| {
            let reason = match &instance.state {
                State::Serving if is_due(instance.deadline()) => StopReason::Idle,
                // Victims stop all together, in `evict`.
                State::Draining(StopReason::RoomFor(_)) => return None,
                State::Draining(reason) if instance.leases == 0 => reason.clone(),
                State::Draining(_) if is_due(self.shutdown_deadline) => StopReason::OutOfTime,
                _ => return None,
            };
            Some((*id, reason))
        });
        for (id, reason) in stops.collect::<Vec<_>>() {
            self.stop(id, reason);
        }
    }

    /// Takes one waiting model a step towards its load, and earmarks what it still waits for.
    fn advance(
        &mut self,
        now: Duration,
        model: &ProcessKey,
        has_fresh_sample: bool,
        earmarked: &mut Earmarked,
    ) {
        // It is loading already, or its earlier instance has to exit first.
        if self.alive(model).is_some() {
            return self.accept_loads(model);
        }
        let Some(Inspection::Passed { profile, .. }) = self.queue.inspection(model) else {
            return self.await_inspection(model, has_fresh_sample, earmarked);
        };
        let profile = profile.clone();
        if has_fresh_sample || profile.claim.is_empty() {
            match self.admit(now, model, &profile, earmarked) {
                Admission::Refuse(refusal) => return self.refuse_all(model, &refusal),
                Admission::Start if self.is_inspection_stale(now, model) => self.inspect(model),
                Admission::Start => return self.spawn(now, model, profile),
                Admission::Wait(victims) => self.make_room(now, model, &victims),
            }
            self.note_wait(model);
            self.accept_loads(model);
        } else {
            self.sampling.want();
        }
        earmarked.everything |= self.models_max.is_some() || self.lacks_ram(&profile);
        earmarked.pools.extend(profile.claim.into_keys());
    }

    /// Decides on a model's load by its memory, its place in the queue, and its recent failures.
    fn admit(
        &self,
        now: Duration,
        model: &ProcessKey,
        profile: &ModelProfile,
        earmarked: &Earmarked,
    ) -> Admission {
        let admission = if profile.only_downloads {
            Admission::Start
        } else {
            match self.check_room(now, model, profile) {
                Admission::Start | Admission::Wait(_) if earmarked.overlaps(&profile.claim) => {
                    Admission::Wait(Vec::new())
                }
                admission => admission,
            }
        };
        let would_evict = matches!(&admission, Admission::Wait(victims) if !victims.is_empty());
        if let Some(refusal) = self.backoff.refusal(now, model, profile.revision, would_evict) {
            return Admission::Refuse(refusal);
        }
        if would_evict {
            if self.queue.waiters(model).iter().all(|waiter| waiter.demand == Demand::Preload) {
                return Admission::Refuse(Refusal::NoRoom);
            }
            if let Some(refusal) = self.refusal_after_oom(profile) {
                return Admission::Refuse(refusal);
            }
        }
        admission
    }

    /// Has a model inspected, if that has not been asked for yet. That takes a fresh sample, since
    /// `n-cpu-moe = auto` depends on what is free.
    fn await_inspection(
        &mut self,
        model: &ProcessKey,
        has_fresh_sample: bool,
        earmarked: &mut Earmarked,
    ) {
        if matches!(self.queue.inspection(model), Some(Inspection::NotAsked)) {
            if has_fresh_sample {
                self.inspect(model);
            } else {
                self.sampling.want();
            }
        }
        if self.has_lost_head_start(model) {
            self.cancel_drains(model);
        } else {
            earmarked.everything = true;
        }
    }

    /// Asks for an inspection of a waiting model.
    pub(super) fn inspect(&mut self, model: &ProcessKey) {
        let available = self.room().available();
        if let Some(group) = self.queue.group(model) {
            let ram = self.host.map(|host| host.attainable);
            self.actions.push(Action::Inspect { model: model.clone(), available, ram });
            group.inspection = Inspection::Asked { head_start_until: Some(self.now + HEAD_START) };
        }
    }

    /// Whether the model's inspection has taken so long that others need not wait for it.
    fn has_lost_head_start(&self, model: &ProcessKey) -> bool {
        matches!(self.queue.inspection(model), Some(Inspection::Asked { head_start_until: None }))
    }

    /// Whether the model's files may have changed since its inspection.
    pub(super) fn is_inspection_stale(&self, now: Duration, model: &ProcessKey) -> bool {
        match self.queue.inspection(model) {
            Some(Inspection::Passed { at, has_waited, .. }) => {
                *has_waited && now > *at + MAX_INSPECTION_AGE
            }
            _ => false,
        }
    }

    /// Notes that the model could not start right after its inspection.
    fn note_wait(&mut self, model: &ProcessKey) {
        if let Some(group) = self.queue.group(model)
            && let Inspection::Passed { has_waited, .. } = &mut group.inspection
        {
            *has_waited = true;
            group.is_admitted = true;
        }
    }

    /// Tells each waiter that wants only a load, once, that it will be tried.
    fn accept_loads(&mut self, model: &ProcessKey) {
        for waiter in self.queue.group(model).into_iter().flat_map(|group| &mut group.waiters) {
            if !waiter.demand.wants_lease() && !waiter.is_accepted {
                waiter.is_accepted = true;
                self.actions.push(Action::Accept(waiter.request));
            }
        }
    }

    /// Starts the model. Its waiters stay in the queue until it is ready.
    fn spawn(&mut self, now: Duration, model: &ProcessKey, profile: ModelProfile) {
        self.cancel_drains(model);
        self.accept_loads(model);
        self.instances_started += 1;
        let instance = InstanceId(self.instances_started);
        self.actions.push(Action::Spawn { instance, model: model.clone() });
        self.instances.insert(instance, Instance::starting(model.clone(), profile, now));
    }
}
