//! What each event changes.

use std::time::Duration;

use super::Scheduler;
use super::instance::State;
use super::messages::{Action, Demand, Ending, Profile, Reason, Refusal, Sample, Turns};
use super::queue::{RanOut, Waiter};
use super::release;
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ProcessKey, RequestId};

impl Scheduler {
    pub(super) fn request(&mut self, model: ProcessKey, waiter: Waiter) {
        let Waiter { request, demand, .. } = waiter;
        let state = self.alive(&model).map(|(_, instance)| &instance.state);
        let is_running = matches!(
            state,
            Some(State::Starting | State::Serving | State::Draining(Reason::RoomFor(_)))
        );
        let is_coming = state == Some(&State::Starting) || self.queue.has(&model);
        let refusal = match demand {
            _ if self.closing.is_some() => Some(Refusal::ShuttingDown),
            _ if self.is_reserved => Some(Refusal::Reserved),
            Demand::Load if is_running => Some(Refusal::AlreadyRunning),
            Demand::UseIfLoaded if state == Some(&State::Serving) => None,
            Demand::UseIfLoaded if is_coming => Some(Refusal::Loading),
            Demand::UseIfLoaded => Some(Refusal::NotLoaded),
            _ => None,
        };
        match refusal {
            Some(refusal) => self.actions.push(Action::Refuse { request, model, refusal }),
            None => self.queue.push(model, waiter),
        }
    }

    pub(super) fn left(&mut self, now: Duration, request: RequestId, ending: Ending) {
        let Some((id, client)) = self.leases.remove(&request) else {
            return self.queue.cancel(request);
        };
        if let Some(instance) = self.instances.get_mut(&id) {
            instance.leases -= 1;
            instance.last_used = now;
            instance.hold_for(client, now, ending);
            if ending != Ending::Abandoned && instance.is_alive() {
                self.backoff.forget(&instance.model);
            }
        }
    }

    pub(super) fn inspected(&mut self, model: &ProcessKey, outcome: Result<Profile, Error>) {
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

    fn load_failed(&mut self, model: ProcessKey, revision: u64, error: Error) {
        self.refuse_all(&model, &Refusal::Failed(error.clone()));
        self.backoff.load_failed(self.now, model, revision, error);
    }

    /// Whether evictions could give `profile` more memory than it has had.
    fn has_company(&self, model: &ProcessKey, profile: &Profile) -> bool {
        self.instances.values().any(|other| {
            let shares = profile.claim.is_empty() || profile.claim.keys().any(|it| other.uses(it));
            other.model != *model && shares && !other.profile.pin && !other.profile.only_downloads
        })
    }

    pub(super) fn sampled(&mut self, now: Duration, sample: &Sample) -> bool {
        let is_fresh = self.sampling.arrived(now);
        if is_fresh {
            self.ledger.record(sample, &mut self.instances);
        }
        is_fresh
    }

    pub(super) fn ready(&mut self, now: Duration, id: InstanceId) {
        let starting = self.instances.get_mut(&id).filter(|i| i.state == State::Starting);
        let Some(instance) = starting else {
            return;
        };
        if instance.profile.only_downloads {
            self.queue.forget_inspection(&instance.model);
            self.stop(id, Reason::Downloaded);
        } else {
            instance.state = State::Serving;
            instance.load_time = now.saturating_sub(instance.last_used);
            (instance.ready_at, instance.last_used) = (now, now);
            self.swap_costs.entry(instance.model.clone()).or_default().load = instance.load_time;
            if !instance.profile.claim.is_empty() {
                self.sampling.memory_changed();
            }
        }
    }

    pub(super) fn exited(
        &mut self,
        now: Duration,
        id: InstanceId,
        error: Option<Error>,
        is_out_of_memory: bool,
    ) {
        let Some(instance) = self.instances.get_mut(&id) else {
            return;
        };
        let until = now + release::RELEASE_TIMEOUT;
        let state = std::mem::replace(&mut instance.state, State::Releasing { until });
        let model = instance.model.clone();
        let profile = instance.profile.clone();
        let revision = profile.revision;
        if profile.claim.is_empty() {
            self.instances.remove(&id);
        } else {
            self.sampling.memory_changed();
        }
        match (state, error) {
            (State::Stopping { since, .. }, _) => {
                self.swap_costs.entry(model).or_default().stop = now.saturating_sub(since)
            }
            (_, None) => {}
            (State::Starting, Some(error)) => {
                let had_company = self.has_company(&model, &profile);
                let failed = RanOut { profile, error: error.clone(), had_company };
                if !is_out_of_memory || !self.queue.retry(&model, failed) {
                    self.load_failed(model, revision, error);
                }
            }
            (_, Some(error)) => self.backoff.crashed(now, model, revision, error),
        }
    }

    pub(super) fn unload(&mut self, model: &ProcessKey) {
        let alive = self.alive(model).map(|(id, i)| (id, i.state == State::Starting));
        // Those who wait for a load that is called off would only start it again.
        if alive.is_none_or(|(_, is_starting)| is_starting) {
            self.refuse_all(model, &Refusal::Unloaded);
        }
        if let Some((id, _)) = alive {
            self.retire(id, Reason::Unloaded);
        }
    }

    pub(super) fn changed(
        &mut self,
        model: &ProcessKey,
        needs_restart: bool,
        pin: bool,
        ttl: Option<Duration>,
        turns: Turns,
    ) {
        self.queue.forget_inspection(model);
        let alive = self.instances.iter_mut().find(|(_, i)| i.model == *model && i.is_alive());
        if let Some((&id, instance)) = alive {
            (instance.profile.pin, instance.profile.ttl, instance.profile.turns) =
                (pin, ttl, turns);
            if pin && instance.drains_for().is_some() {
                instance.state = State::Serving;
            }
            if needs_restart {
                self.retire(id, Reason::Changed);
            }
        }
    }

    pub(super) fn shut_down(&mut self, deadline: Duration) {
        self.closing = Some(self.closing.map_or(deadline, |earlier| earlier.min(deadline)));
        self.clear(&Refusal::ShuttingDown, &Reason::Shutdown);
    }

    pub(super) fn clear(&mut self, refusal: &Refusal, reason: &Reason) {
        for model in self.queue.models().collect::<Vec<_>>() {
            self.refuse_all(&model, refusal);
        }
        for id in self.instances.keys().copied().collect::<Vec<_>>() {
            self.retire(id, reason.clone());
        }
    }

    /// Takes an instance out of service for good. The pass stops it once its answers have ended.
    pub(super) fn retire(&mut self, id: InstanceId, reason: Reason) {
        match self.instances.get_mut(&id) {
            Some(instance) if instance.state == State::Starting => self.stop(id, reason),
            Some(instance) if instance.is_ready() => instance.state = State::Draining(reason),
            _ => {}
        }
    }

    pub(super) fn stop(&mut self, id: InstanceId, reason: Reason) {
        if let Some(instance) = self.instances.get_mut(&id) {
            let was_ready = instance.is_ready();
            instance.state = State::Stopping { was_ready, since: self.now };
            self.actions.push(Action::Stop { instance: id, reason });
        }
    }

    pub(super) fn refuse_all(&mut self, model: &ProcessKey, refusal: &Refusal) {
        let refusals = self.queue.take(model).into_iter().map(|waiter| Action::Refuse {
            request: waiter.request,
            model: model.clone(),
            refusal: refusal.clone(),
        });
        self.actions.extend(refusals);
    }
}
