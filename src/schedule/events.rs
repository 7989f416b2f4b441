//! What each [`Event`](super::messages::Event) changes in the scheduler's state.
//!
//! These only record what has happened. What follows from it is decided by [`super::pass`].

use std::time::Duration;

use super::Scheduler;
use super::instance::{Instance, State};
use super::messages::{
    Action, Demand, KeepAlive, ModelProfile, Refusal, RequestEnding, Sample, StopReason, TurnPolicy,
};
use super::queue::{OomFailure, Waiter};
use super::release::RELEASE_TIMEOUT;
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ProcessKey, RequestId};

impl Scheduler {
    /// Queues a request, unless it must be refused at once.
    pub(super) fn on_request(&mut self, model: ProcessKey, waiter: Waiter) {
        match self.immediate_refusal(&model, waiter.demand) {
            Some(refusal) => {
                self.actions.push(Action::Refuse { request: waiter.request, model, refusal })
            }
            None => self.queue.push(model, waiter),
        }
    }

    /// Why a request may not even wait, if it may not.
    fn immediate_refusal(&self, model: &ProcessKey, demand: Demand) -> Option<Refusal> {
        if self.shutdown_deadline.is_some() {
            return Some(Refusal::ShuttingDown);
        }
        if self.is_reserved {
            return Some(Refusal::Reserved);
        }
        let instance = self.alive(model).map(|(_, instance)| instance);
        let is_running = instance.is_some_and(Instance::is_staying);
        let is_coming = instance.is_some_and(Instance::is_starting) || self.queue.has(model);
        match demand {
            Demand::Load if is_running => Some(Refusal::AlreadyRunning),
            Demand::UseIfLoaded if self.is_serving(model) => None,
            Demand::UseIfLoaded if is_coming => Some(Refusal::Loading),
            Demand::UseIfLoaded => Some(Refusal::NotLoaded),
            Demand::Use | Demand::Load | Demand::Preload => None,
        }
    }

    /// Ends a request's lease, or takes it out of the queue if it had none.
    pub(super) fn on_left(&mut self, now: Duration, request: RequestId, ending: RequestEnding) {
        let Some((id, client)) = self.leases.remove(&request) else {
            return self.queue.cancel(request);
        };
        if let Some(instance) = self.instances.get_mut(&id) {
            instance.leases -= 1;
            instance.last_used = now;
            instance.was_used = true;
            if instance.may_be_allocating() {
                self.sampling.want();
            }
            instance.hold_for(client, now, ending);
            // A finished answer shows that the model works.
            if ending != RequestEnding::Abandoned && instance.is_alive() {
                self.backoff.forget(&instance.model);
            }
        }
    }

    /// Keeps the model's profile for the next pass, or refuses its waiters with the error.
    pub(super) fn on_inspected(
        &mut self,
        model: &ProcessKey,
        outcome: Result<ModelProfile, Error>,
    ) {
        if !self.queue.awaits_inspection(model) {
            return;
        }
        let profile = match outcome {
            Ok(profile) => profile,
            Err(error) => return self.refuse_all(model, &Refusal::Failed(error)),
        };
        let revision = profile.revision;
        if let Err(error) = self.queue.set_profile(self.now, model, profile) {
            self.load_failed(model.clone(), revision, error);
        }
    }

    /// Refuses the model's waiters, and counts the failure towards a pause.
    fn load_failed(&mut self, model: ProcessKey, revision: u64, error: Error) {
        self.refuse_all(&model, &Refusal::Failed(error.clone()));
        self.backoff.load_failed(self.now, model, revision, error);
    }

    /// Whether an evictable model shares memory with this one, so that evictions could give it more
    /// than it has had. A model with no claim on a GPU shares RAM with every other.
    fn has_evictable_neighbour(&self, model: &ProcessKey, profile: &ModelProfile) -> bool {
        self.instances.values().any(|other| {
            let shares_memory =
                profile.claim.is_empty() || profile.claim.keys().any(|pool| other.uses(pool));
            let is_evictable = !other.profile.pin && !other.profile.only_downloads;
            other.model != *model && shares_memory && is_evictable
        })
    }

    /// Records a sample, unless memory has changed since it was asked for. Returns whether it did.
    pub(super) fn on_sampled(&mut self, now: Duration, sample: &Sample) -> bool {
        let is_fresh = self.sampling.arrived(now);
        if is_fresh {
            self.ledger.record(sample, &mut self.instances);
        }
        is_fresh
    }

    /// Puts a loaded instance into service. One that only downloads has done its job, and stops.
    pub(super) fn on_ready(&mut self, now: Duration, id: InstanceId) {
        let Some(instance) = self.instances.get_mut(&id) else {
            return;
        };
        if !instance.is_starting() {
            return;
        }
        if instance.profile.only_downloads {
            // With the files here, the model can now be sized.
            self.queue.forget_inspection(&instance.model);
            return self.stop(id, StopReason::Downloaded);
        }
        instance.state = State::Serving;
        instance.load_time = now.saturating_sub(instance.last_used);
        instance.ready_at = now;
        instance.last_used = now;
        self.swap_costs.entry(instance.model.clone()).or_default().load = instance.load_time;
        if !instance.profile.claim.is_empty() {
            self.sampling.memory_changed();
        }
    }

    /// Notes that a process has gone, and whether that was a stop, a failed load or a crash.
    ///
    /// An instance that used a GPU stays in the books until its memory is back.
    pub(super) fn on_exited(
        &mut self,
        now: Duration,
        id: InstanceId,
        error: Option<Error>,
        is_out_of_memory: bool,
    ) {
        let Some(instance) = self.instances.get_mut(&id) else {
            return;
        };
        let until = now + RELEASE_TIMEOUT;
        let earlier_state = std::mem::replace(&mut instance.state, State::Releasing { until });
        let model = instance.model.clone();
        let profile = instance.profile.clone();
        let revision = profile.revision;
        if profile.claim.is_empty() {
            self.instances.remove(&id);
        } else {
            self.sampling.memory_changed();
        }
        match (earlier_state, error) {
            (State::Stopping { since, .. }, _) => {
                self.swap_costs.entry(model).or_default().stop = now.saturating_sub(since)
            }
            (_, None) => {}
            (State::Starting, Some(error)) => {
                if is_out_of_memory && self.queue.has(&model) {
                    let had_evictable_neighbour = self.has_evictable_neighbour(&model, &profile);
                    self.queue
                        .retry(&model, OomFailure { profile, error, had_evictable_neighbour });
                } else {
                    self.load_failed(model, revision, error);
                }
            }
            (_, Some(error)) => self.backoff.crashed(now, model, revision, error),
        }
    }

    /// Stops a model on request, once its open answers have ended.
    pub(super) fn on_unload(&mut self, model: &ProcessKey) {
        let alive = self.alive(model).map(|(id, instance)| (id, instance.is_starting()));
        // Those who wait for a load that is called off would only start it again.
        if alive.is_none_or(|(_, is_starting)| is_starting) {
            self.refuse_all(model, &Refusal::Unloaded);
        }
        if let Some((id, _)) = alive {
            self.retire(id, StopReason::Unloaded);
        }
    }

    /// Sets how long a running model may be idle, from now on.
    pub(super) fn on_keep_alive(&mut self, model: &ProcessKey, keep_alive: KeepAlive) {
        let mut all = self.instances.values_mut();
        let Some(instance) = all.find(|instance| instance.model == *model && instance.is_alive())
        else {
            return;
        };
        instance.keep_alive = Some(keep_alive);
        if instance.is_ready() {
            instance.last_used = self.now;
        }
    }

    /// Gives a running model its edited policy, and retires it if its options have changed too.
    pub(super) fn on_changed(
        &mut self,
        model: &ProcessKey,
        needs_restart: bool,
        pin: bool,
        ttl: Option<Duration>,
        turns: TurnPolicy,
    ) {
        self.queue.forget_inspection(model);
        let mut all = self.instances.iter_mut();
        let Some((&id, instance)) =
            all.find(|(_, instance)| instance.model == *model && instance.is_alive())
        else {
            return;
        };
        instance.profile.pin = pin;
        instance.profile.ttl = ttl;
        instance.profile.turns = turns;
        if pin && instance.drains_for().is_some() {
            instance.state = State::Serving;
        }
        if needs_restart {
            self.retire(id, StopReason::Changed);
        }
    }

    /// Empties the machine for a measurement, and keeps it empty.
    pub(super) fn on_reserve(&mut self) {
        self.is_reserved = true;
        self.awaits_clearing = true;
        self.clear(&Refusal::Reserved, &StopReason::Reserved);
    }

    /// Lets models load again.
    pub(super) fn on_unreserve(&mut self) {
        self.is_reserved = false;
        self.awaits_clearing = false;
    }

    /// Begins a shutdown. A second one can only bring the deadline forward.
    pub(super) fn on_shutdown(&mut self, deadline: Duration) {
        self.shutdown_deadline =
            Some(self.shutdown_deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        self.clear(&Refusal::ShuttingDown, &StopReason::Shutdown);
    }

    /// Refuses every waiter and retires every instance.
    fn clear(&mut self, refusal: &Refusal, reason: &StopReason) {
        for model in self.queue.models().collect::<Vec<_>>() {
            self.refuse_all(&model, refusal);
        }
        for id in self.instances.keys().copied().collect::<Vec<_>>() {
            self.retire(id, reason.clone());
        }
    }

    /// Takes an instance out of service for good. The pass stops it once its answers have ended.
    pub(super) fn retire(&mut self, id: InstanceId, reason: StopReason) {
        match self.instances.get_mut(&id) {
            Some(instance) if instance.is_starting() => self.stop(id, reason),
            Some(instance) if instance.is_ready() => instance.state = State::Draining(reason),
            _ => {}
        }
    }

    /// Has an instance's process stopped now, whatever it is doing.
    pub(super) fn stop(&mut self, id: InstanceId, reason: StopReason) {
        if let Some(instance) = self.instances.get_mut(&id) {
            let was_ready = instance.is_ready();
            instance.state = State::Stopping { was_ready, since: self.now };
            self.actions.push(Action::Stop { instance: id, reason });
        }
    }

    /// Takes all waiters for a model out of the queue, with a refusal for each.
    pub(super) fn refuse_all(&mut self, model: &ProcessKey, refusal: &Refusal) {
        let refusals = self.queue.take(model).into_iter().map(|waiter| Action::Refuse {
            request: waiter.request,
            model: model.clone(),
            refusal: refusal.clone(),
        });
        self.actions.extend(refusals);
    }
}
