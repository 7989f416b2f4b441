//! Who runs when: a state machine with no clock, no I/O and one owner.
//!
//! [`Scheduler::handle`] applies one event and then reconsiders every waiter. Time is the
//! duration since any fixed start.

pub mod admission;
pub mod backoff;
pub mod events;
pub mod eviction;
pub mod holds;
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

use crate::base::ids::{ClientId, InstanceId, PoolId, ProcessKey, RequestId};
use crate::base::units::Size;
use backoff::Backoff;
use instance::{Instance, Instances, State};
use ledger::Ledger;
use messages::{Action, Event, Phase, Reason, Refusal};
use queue::{Queue, Waiter};
use ram::HostPool;
use sampling::Sampling;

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
}

/// How long a model's latest load and latest stop took.
#[derive(Clone, Copy, Debug, Default)]
pub struct SwapCost {
    pub load: Duration,
    pub stop: Duration,
}
