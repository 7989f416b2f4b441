//! Who runs when: a state machine with no clock, no I/O and one owner.
//!
//! [`Scheduler::handle`] applies one event and then reconsiders every waiter. Time is the
//! duration since any fixed start.

pub mod admission;
pub mod backoff;
pub mod instance;
pub mod ledger;
pub mod messages;
pub mod pass;
pub mod queue;
pub mod ram;
pub mod release;
pub mod sampling;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
pub mod turns;
pub mod victims;
pub mod waiting;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, PoolId, ProcessKey, RequestId};
use crate::base::units::Size;
use backoff::Backoff;
use instance::{Instance, Instances, State};
use ledger::Ledger;
use messages::{Action, Demand, Ending, Event, Phase, Profile, Reason, Refusal, Sample, Turns};
use queue::{Queue, RanOut, Waiter};
use ram::HostPool;
use sampling::Sampling;
use turns::SwapCost;

#[derive(Debug, Default)]
pub struct Scheduler {
    models_max: Option<usize>,
    /// What must stay free on each GPU for models to share it.
    margin: Size,
    instances: Instances,
    instances_started: u64,
    queue: Queue,
    leases: BTreeMap<RequestId, (InstanceId, Option<ClientId>)>,
    swap_costs: BTreeMap<ProcessKey, SwapCost>,
    now: Duration,
    ledger: Ledger,
    /// `None` if RAM cannot be read.
    host: Option<HostPool>,
    sampling: Sampling,
    backoff: Backoff,
    /// Once shutting down: when the answers still open are cut.
    closing: Option<Duration>,
    is_reserved: bool,
    awaits_clearing: bool,
    actions: Vec<Action>,
}

impl Scheduler {
    pub fn new(models_max: Option<usize>) -> Self {
        Self { models_max, ..Self::default() }
    }

    pub fn keep_free(&mut self, margin: Size) {
        self.margin = margin;
    }

    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Action> {
        self.now = now;
        let mut has_fresh_sample = false;
        match event {
            Event::Request { request, model, demand, client } => self
                .request(model, Waiter { request, demand, client, since: now, is_accepted: false }),
            Event::Left { request, ending } => self.left(now, request, ending),
            Event::Inspected { model, outcome } => self.inspected(&model, outcome),
            Event::Sampled(sample) => has_fresh_sample = self.sampled(now, &sample),
            Event::Ready(instance) => self.ready(now, instance),
            Event::RamSampled { ram, resident } => {
                self.host = Some(HostPool::new(ram, &resident, &mut self.instances))
            }
            Event::Exited { instance, error, is_out_of_memory } => {
                self.exited(now, instance, error, is_out_of_memory)
            }
            Event::Unreachable(instance) => self.retire(instance, Reason::Unreachable),
            Event::Unload(model) => self.unload(&model),
            Event::Changed { model, needs_restart, pin, ttl, turns } => {
                self.changed(&model, needs_restart, pin, ttl, turns)
            }
            Event::Reserve => {
                (self.is_reserved, self.awaits_clearing) = (true, true);
                self.clear(&Refusal::Reserved, &Reason::Reserved);
            }
            Event::Unreserve => (self.is_reserved, self.awaits_clearing) = (false, false),
            Event::Shutdown { grace } => self.shut_down(now + grace),
            Event::Tick => {}
        }
        self.pass(now, has_fresh_sample);
        if self.instances.is_empty() && std::mem::take(&mut self.awaits_clearing) {
            self.actions.push(Action::Cleared);
        }
        std::mem::take(&mut self.actions)
    }

    /// When to send [`Event::Tick`], unless another event comes first.
    pub fn next_deadline(&self) -> Option<Duration> {
        let own = self.instances.values().filter_map(Instance::deadline);
        let cut = self.closing.filter(|_| self.instances.values().any(Instance::is_draining));
        own.chain(cut).chain(self.queue.next_deadline()).chain(self.next_sample()).min()
    }

    /// Whether a shutdown has ended every process.
    pub fn is_finished(&self) -> bool {
        self.closing.is_some() && !self.instances.values().any(Instance::is_alive)
    }

    /// Every model that is loaded or on its way.
    pub fn phases(&self) -> BTreeMap<ProcessKey, Phase> {
        let waiting = self.queue.models().map(|model| (model, Phase::Loading));
        let running = self.instances.iter().filter_map(|(id, instance)| {
            let phase = match instance.state {
                State::Releasing { .. } => return None,
                State::Starting if instance.profile.only_downloads => Phase::Downloading,
                State::Starting | State::Stopping { was_ready: false, .. } => Phase::Loading,
                _ => Phase::Loaded(*id),
            };
            Some((instance.model.clone(), phase))
        });
        waiting.chain(running).collect()
    }

    /// Whether the model serves and is not on its way out.
    pub fn is_serving(&self, model: &ProcessKey) -> bool {
        self.alive(model).is_some_and(|(_, instance)| instance.state == State::Serving)
    }

    /// Whether the model is loading, or is the first that waits to.
    pub fn is_next(&self, model: &ProcessKey) -> bool {
        let is_starting = self.alive(model).is_some_and(|(_, it)| it.state == State::Starting);
        is_starting || self.queue.models().next().as_ref() == Some(model)
    }

    /// Whether one request has the machine to itself: no other is open, and nothing loads.
    pub fn has_one_lease(&self) -> bool {
        self.leases.len() == 1 && self.instances.values().all(|it| it.state != State::Starting)
    }

    /// The most that each loaded instance has held of each pool, once it has been looked at.
    pub fn measurements(&self) -> Vec<(InstanceId, BTreeMap<PoolId, Size>)> {
        let peaks =
            |it: &Instance| it.held.iter().map(|(pool, held)| (pool.clone(), held.peak)).collect();
        let sampled = self.instances.iter().filter(|(_, it)| it.is_ready() && it.is_sampled);
        sampled.map(|(id, instance)| (*id, peaks(instance))).collect()
    }

    /// Otherwise the result of an inspection would be ignored.
    pub fn awaits_inspection(&self, model: &ProcessKey) -> bool {
        self.queue.awaits_inspection(model)
    }

    fn alive(&self, model: &ProcessKey) -> Option<(InstanceId, &Instance)> {
        let mut all = self.instances.iter().map(|(id, instance)| (*id, instance));
        all.find(|(_, instance)| instance.model == *model && instance.is_alive())
    }

    fn request(&mut self, model: ProcessKey, waiter: Waiter) {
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

    fn left(&mut self, now: Duration, request: RequestId, ending: Ending) {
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

    fn inspected(&mut self, model: &ProcessKey, outcome: Result<Profile, Error>) {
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

    fn sampled(&mut self, now: Duration, sample: &Sample) -> bool {
        let is_fresh = self.sampling.arrived(now);
        if is_fresh {
            self.ledger.record(sample, &mut self.instances);
        }
        is_fresh
    }

    fn ready(&mut self, now: Duration, id: InstanceId) {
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

    fn exited(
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

    fn unload(&mut self, model: &ProcessKey) {
        let alive = self.alive(model).map(|(id, i)| (id, i.state == State::Starting));
        // Those who wait for a load that is called off would only start it again.
        if alive.is_none_or(|(_, is_starting)| is_starting) {
            self.refuse_all(model, &Refusal::Unloaded);
        }
        if let Some((id, _)) = alive {
            self.retire(id, Reason::Unloaded);
        }
    }

    fn changed(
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

    fn shut_down(&mut self, deadline: Duration) {
        self.closing = Some(self.closing.map_or(deadline, |earlier| earlier.min(deadline)));
        self.clear(&Refusal::ShuttingDown, &Reason::Shutdown);
    }

    fn clear(&mut self, refusal: &Refusal, reason: &Reason) {
        for model in self.queue.models().collect::<Vec<_>>() {
            self.refuse_all(&model, refusal);
        }
        for id in self.instances.keys().copied().collect::<Vec<_>>() {
            self.retire(id, reason.clone());
        }
    }

    /// Takes an instance out of service for good. The pass stops it once its answers have ended.
    fn retire(&mut self, id: InstanceId, reason: Reason) {
        match self.instances.get_mut(&id) {
            Some(instance) if instance.state == State::Starting => self.stop(id, reason),
            Some(instance) if instance.is_ready() => instance.state = State::Draining(reason),
            _ => {}
        }
    }

    fn stop(&mut self, id: InstanceId, reason: Reason) {
        if let Some(instance) = self.instances.get_mut(&id) {
            let was_ready = instance.is_ready();
            instance.state = State::Stopping { was_ready, since: self.now };
            self.actions.push(Action::Stop { instance: id, reason });
        }
    }

    fn refuse_all(&mut self, model: &ProcessKey, refusal: &Refusal) {
        let refusals = self.queue.take(model).into_iter().map(|waiter| Action::Refuse {
            request: waiter.request,
            model: model.clone(),
            refusal: refusal.clone(),
        });
        self.actions.extend(refusals);
    }
}
