//! The scheduler: where a request waits, and which model is started or stopped for it.
//!
//! It is a state machine with no clock, no I/O and one owner, the gateway. [`Scheduler::handle`]
//! takes the time and one [`Event`], and returns the [`Action`]s that the gateway is to carry out.
//! Time is the duration since any fixed start.
//!
//! # The path of a request
//!
//! 1. It joins the waiters for its model ([`queue`]). If that model is serving, it gets a lease at
//!    once.
//! 2. Otherwise the cards are read ([`sampling`]), and their memory is divided between our engines
//!    and other programs ([`ledger`]; [`ram`] for the host).
//! 3. The model is inspected: `planner` checks and sizes it, and answers with a
//!    [`ModelProfile`](messages::Profile).
//! 4. [`admission`] decides whether it starts now, waits for others to go, or finds no [`room`].
//!    [`victims`] chooses who goes, and [`backoff`] pauses a model that keeps failing.
//! 5. A victim first finishes its turn ([`turns`], [`holds`]). Then it drains and stops
//!    ([`eviction`]).
//! 6. Once the victims' memory is back ([`release`]), the model is spawned. When it is ready, all
//!    of its waiters get a lease.
//!
//! [`events`] only records what has happened. After each event, [`pass`] decides afresh for every
//! waiting model, so a choice of victims can change until they stop. [`messages`] has the events
//! and actions, [`instance`] the state of one process, and [`waiting`] explains a wait for the
//! status page. [`next_load`] tells the gateway what to read ahead.
//!
//! # Words
//!
//! | Word | Meaning |
//! |---|---|
//! | model | a [`ProcessKey`]: one engine process, which several sections may share |
//! | instance | one run of that process |
//! | lease | a request's right to use an instance; it is not stopped while it has any |
//! | pool | the memory of one GPU |
//! | claim | what a model needs of each pool |
//! | sample | one reading of all pools |
//! | victim | an instance that is to be evicted for a waiting model |
//! | drain | to give an instance no new leases, so that it can stop when its answers end |

pub mod admission;
pub mod backoff;
pub mod events;
pub mod eviction;
pub mod holds;
pub mod instance;
pub mod ledger;
pub mod messages;
pub mod next_load;
pub mod pass;
pub mod queue;
pub mod ram;
pub mod release;
pub mod room;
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
use messages::{Action, Event, Phase, StopReason};
use queue::{Queue, Waiter};
use ram::HostPool;
use sampling::Sampling;

/// The state of all instances and waiting requests.
#[derive(Debug, Default)]
pub struct Scheduler {
    /// `--models-max`: how many models may be loaded at once.
    models_max: Option<usize>,
    /// What must stay free on each GPU for models to share it.
    margin: Size,
    instances: Instances,
    /// How many instances have been spawned, which gives each its id.
    instances_started: u64,
    queue: Queue,
    /// The requests that are being answered, each with its instance and its client.
    leases: BTreeMap<RequestId, (InstanceId, Option<ClientId>)>,
    swap_costs: BTreeMap<ProcessKey, SwapCost>,
    /// The time of the latest event.
    now: Duration,
    ledger: Ledger,
    /// The host's RAM; `None` if it cannot be read.
    host: Option<HostPool>,
    sampling: Sampling,
    backoff: Backoff,
    /// When the answers that are still open are cut off. `None` until a shutdown begins.
    shutdown_deadline: Option<Duration>,
    /// Whether the machine is reserved for a measurement, so that nothing may load.
    is_reserved: bool,
    /// Whether [`Action::Cleared`] has yet to be sent for that reservation.
    awaits_clearing: bool,
    /// The actions so far for the event that is being handled.
    actions: Vec<Action>,
}

impl Scheduler {
    /// Creates a scheduler with nothing loaded. `models_max` limits how many models run at once.
    pub fn new(models_max: Option<usize>) -> Self {
        Self { models_max, ..Self::default() }
    }

    /// Sets how much must stay free on each GPU for models to share it.
    pub fn keep_free(&mut self, margin: Size) {
        self.margin = margin;
    }

    /// Applies one event, reconsiders every waiter, and returns what is to be done, in order.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Action> {
        self.now = now;
        let mut has_fresh_sample = false;
        match event {
            Event::Request { request, model, demand, client } => {
                let waiter = Waiter { request, demand, client, since: now, is_accepted: false };
                self.on_request(model, waiter);
            }
            Event::Left { request, ending } => self.on_left(now, request, ending),
            Event::Inspected { model, outcome } => self.on_inspected(&model, outcome),
            Event::Sampled(sample) => has_fresh_sample = self.on_sampled(now, &sample),
            Event::Ready(instance) => self.on_ready(now, instance),
            Event::RamSampled { ram, resident } => {
                self.host = Some(HostPool::from_sample(ram, &resident, &mut self.instances));
            }
            Event::Exited { instance, error, is_out_of_memory } => {
                self.on_exited(now, instance, error, is_out_of_memory);
            }
            Event::Unreachable(instance) => self.retire(instance, StopReason::Unreachable),
            Event::Unload(model) => self.on_unload(&model),
            Event::KeepAlive(model, keep_alive) => self.on_keep_alive(&model, keep_alive),
            Event::Changed { model, needs_restart, pin, ttl, turns } => {
                self.on_changed(&model, needs_restart, pin, ttl, turns);
            }
            Event::Reserve => self.on_reserve(),
            Event::Unreserve => self.on_unreserve(),
            Event::Shutdown { grace } => self.on_shutdown(now + grace),
            Event::Tick => {}
        }
        self.pass(now, has_fresh_sample);
        if self.awaits_clearing && self.instances.is_empty() {
            self.awaits_clearing = false;
            self.actions.push(Action::Cleared);
        }
        std::mem::take(&mut self.actions)
    }

    /// When to send [`Event::Tick`], unless another event comes first.
    pub fn next_deadline(&self) -> Option<Duration> {
        let of_instances = self.instances.values().filter_map(Instance::deadline);
        let is_any_draining = self.instances.values().any(Instance::is_draining);
        let cut_off = if is_any_draining { self.shutdown_deadline } else { None };
        let others = [cut_off, self.queue.next_deadline(), self.next_sample()];
        of_instances.chain(others.into_iter().flatten()).min()
    }

    /// Whether a shutdown has ended every process.
    pub fn is_finished(&self) -> bool {
        self.shutdown_deadline.is_some() && !self.instances.values().any(Instance::is_alive)
    }

    /// The phase of every model that is loaded or on its way.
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

    /// Whether the model has been told to go for good, and has not exited yet.
    pub fn is_leaving(&self, model: &ProcessKey) -> bool {
        self.alive(model).is_some_and(|(_, instance)| !instance.is_staying())
    }

    /// Whether the model is loading, or is the first that waits to.
    pub fn is_next(&self, model: &ProcessKey) -> bool {
        let is_starting = self.alive(model).is_some_and(|(_, instance)| instance.is_starting());
        is_starting || self.queue.models().next().as_ref() == Some(model)
    }

    /// Whether one request has the machine to itself: no other is open, and nothing loads.
    pub fn has_one_lease(&self) -> bool {
        self.leases.len() == 1 && !self.instances.values().any(Instance::is_starting)
    }

    /// The measured memory of each loaded instance in each pool. An instance is left out until a sample
    /// has been taken since its load.
    pub fn measurements(&self) -> Vec<(InstanceId, BTreeMap<PoolId, Size>)> {
        self.instances
            .iter()
            .filter(|(_, instance)| instance.is_ready() && instance.is_sampled)
            .map(|(id, instance)| (*id, instance.measured()))
            .collect()
    }

    /// Whether an inspection of the model is outstanding. If not, its result would be ignored.
    pub fn awaits_inspection(&self, model: &ProcessKey) -> bool {
        self.queue.awaits_inspection(model)
    }

    /// The model's instance whose process has not exited. There is at most one.
    fn alive(&self, model: &ProcessKey) -> Option<(InstanceId, &Instance)> {
        let mut all = self.instances.iter().map(|(id, instance)| (*id, instance));
        all.find(|(_, instance)| instance.model == *model && instance.is_alive())
    }
}

/// How long a model's latest load and latest stop took.
#[derive(Clone, Copy, Debug, Default)]
struct SwapCost {
    load: Duration,
    stop: Duration,
}
