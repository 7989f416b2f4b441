//! The simulated engines, cards and clients. They stand where the gateway does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::scenario::{CAPACITY, RAM, Scenario};
use crate::base::devices::Ram;
use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, PoolId, ProcessKey, RequestId};
use crate::base::units::Size;
use crate::schedule::Scheduler;
use crate::schedule::messages::{
    Action, Demand, Event, KeepAlive, ModelProfile, PoolReading, RequestEnding, Sample,
};

const REQUESTS: u64 = 80;
const MAX_STEPS: usize = 200_000;
/// Far more than a turn for each model; only starvation or a deadlock reaches it.
const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// Something that is due at a set time.
pub enum Happening {
    Send(Event),
    Die(InstanceId, Option<Error>),
    Release(InstanceId),
    ReadCards,
    OtherProgram(PoolId, Size),
}

/// A simulated engine.
pub struct Process {
    pub model: ProcessKey,
    pub is_ready: bool,
    pub is_stopping: bool,
    pub is_dead: bool,
}

/// One run of a scenario.
pub struct World {
    pub scenario: Scenario,
    pub scheduler: Scheduler,
    pub now: Duration,
    /// What is to come, by its time and then by the order in which it was scheduled.
    pub agenda: BTreeMap<(Duration, u64), Happening>,
    pub scheduled: u64,
    /// The engines, each until its memory is back.
    pub processes: BTreeMap<InstanceId, Process>,
    pub foreign: BTreeMap<PoolId, Size>,
    pub last_sample: Sample,
    pub waiting: BTreeMap<RequestId, (ProcessKey, Duration)>,
    pub accepted: BTreeMap<RequestId, ProcessKey>,
    pub leases: BTreeMap<RequestId, InstanceId>,
    pub cut_at: Option<Duration>,
    pub happened: BTreeSet<&'static str>,
}

impl World {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            scheduler: Scheduler::new(scenario.models_max),
            scenario,
            now: Duration::ZERO,
            agenda: BTreeMap::new(),
            scheduled: 0,
            processes: BTreeMap::new(),
            foreign: BTreeMap::new(),
            last_sample: Sample::new(),
            waiting: BTreeMap::new(),
            accepted: BTreeMap::new(),
            leases: BTreeMap::new(),
            cut_at: None,
            happened: BTreeSet::new(),
        }
    }

    /// Runs the scenario to its end, and returns the kinds of thing that happened.
    pub fn run(mut self) -> BTreeSet<&'static str> {
        self.plan_events();
        for _ in 0..MAX_STEPS {
            let next = self.agenda.first_key_value().map(|((at, _), _)| *at);
            let tick =
                self.scheduler.next_deadline().filter(|tick| next.is_none_or(|at| *tick < at));
            if let Some(tick) = tick {
                self.now = self.now.max(tick);
                self.send(Event::Tick);
            } else if let Some(((at, _), happening)) = self.agenda.pop_first() {
                self.now = at;
                self.happen(happening);
            } else {
                assert_eq!(self.waiting, BTreeMap::new(), "never answered");
                assert!(self.scheduler.is_finished() && self.processes.is_empty());
                return self.happened;
            }
        }
        panic!("livelock at {:?}", self.now);
    }

    fn plan_events(&mut self) {
        let names: Vec<ProcessKey> = self.scenario.models.keys().cloned().collect();
        for pool in self.scenario.watched.clone() {
            self.foreign.insert(pool.clone(), Size::mib(self.scenario.rng.u64(0..2_000)));
            for _ in 0..if self.scenario.other_programs_change { 8 } else { 0 } {
                let size = Size::mib(self.scenario.rng.u64(0..8_000));
                self.schedule_within(300_000, Happening::OtherProgram(pool.clone(), size));
            }
        }
        for request in (0..REQUESTS).map(RequestId) {
            let model = names[self.scenario.rng.usize(0..names.len())].clone();
            let client = self.chance(50).then(|| ClientId(self.scenario.rng.u64(0..3)));
            let event = match self.scenario.rng.u8(0..20) {
                0 => Event::Unload(model),
                1 => Event::Request { request, model, demand: Demand::Load, client },
                2 => Event::Request { request, model, demand: Demand::Preload, client },
                3 => Event::Request { request, model, demand: Demand::UseIfLoaded, client },
                4 => {
                    let ModelProfile { pin, ttl, turns, .. } =
                        self.scenario.models[&model].profile.clone().unwrap_or_default();
                    Event::Changed { model, needs_restart: self.chance(50), pin, ttl, turns }
                }
                5 if self.chance(25) => Event::KeepAlive(model, KeepAlive::Forever),
                5 => {
                    let ttl = Duration::from_secs(self.scenario.rng.u64(0..3));
                    Event::KeepAlive(model, KeepAlive::For(ttl))
                }
                _ => Event::Request { request, model, demand: Demand::Use, client },
            };
            self.schedule_within(300_000, Happening::Send(event));
        }
        if self.chance(25) {
            let from = Duration::from_secs(self.scenario.rng.u64(0..200));
            self.agenda.insert((from, 0), Happening::Send(Event::Reserve));
            self.agenda
                .insert((from + Duration::from_secs(40), 0), Happening::Send(Event::Unreserve));
        }
        // The shutdown comes amid the requests, or so late that it cannot rescue a request that is
        // stuck.
        let at = if self.scenario.rng.u8(0..4) == 0 {
            Duration::from_secs(250)
        } else {
            2 * LONGEST_WAIT
        };
        let grace = Duration::from_secs(self.scenario.rng.u64(0..10));
        self.agenda.insert((at, 0), Happening::Send(Event::Shutdown { grace }));
    }

    /// Schedules something for a random moment in the next `millis`.
    pub(super) fn schedule_within(&mut self, millis: u64, happening: Happening) {
        self.scheduled += 1;
        let at = self.now + Duration::from_millis(self.scenario.rng.u64(0..=millis));
        self.agenda.insert((at, self.scheduled), happening);
    }

    /// Notes that a kind of thing has happened in this run.
    pub(super) fn note(&mut self, what: &'static str) {
        self.happened.insert(what);
    }

    pub(super) fn chance(&mut self, percent: u8) -> bool {
        self.scenario.rng.u8(0..100) < percent
    }

    pub(super) fn takes(&self, process: &Process, pool: &PoolId) -> Option<Size> {
        self.scenario.models[&process.model].takes.get(pool).copied()
    }

    pub(super) fn free(&self, pool: &PoolId) -> Size {
        CAPACITY
            - self.foreign[pool]
            - self.processes.values().filter_map(|process| self.takes(process, pool)).sum()
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Send(event) => self.send(event),
            Happening::Die(instance, error) => {
                let Some(process) =
                    self.processes.get_mut(&instance).filter(|process| !process.is_dead)
                else {
                    return;
                };
                process.is_dead = true;
                if !process.is_ready && !process.is_stopping {
                    self.note("failed load");
                } else if error.is_some() && self.leases.values().any(|id| *id == instance) {
                    self.note("crash in mid-answer");
                }
                self.schedule_within(
                    self.scenario.longest_release.as_millis() as u64,
                    Happening::Release(instance),
                );
                let is_out_of_memory = error.as_ref().is_some_and(|error| error.cause == "memory");
                self.send(Event::Exited { instance, error, is_out_of_memory });
            }
            Happening::Release(instance) => {
                self.processes.remove(&instance);
                if !self.waiting.is_empty() && self.processes.is_empty() {
                    self.note("waited for release");
                }
            }
            Happening::OtherProgram(pool, size) => {
                let most = self.foreign[&pool] + self.free(&pool);
                self.foreign.insert(pool, size.min(most));
            }
            Happening::ReadCards => {
                let reading = |pool: &PoolId| {
                    let visible = self
                        .processes
                        .iter()
                        .filter(|(_, process)| self.scenario.reports_processes && !process.is_dead);
                    let held = visible
                        .filter_map(|(id, process)| Some((*id, self.takes(process, pool)?)))
                        .collect();
                    (pool.clone(), PoolReading { capacity: CAPACITY, free: self.free(pool), held })
                };
                let sample = self.scenario.watched.iter().map(reading).collect();
                self.schedule_within(100, Happening::Send(Event::Sampled(sample)));
                self.read_ram();
            }
        }
    }

    pub(super) fn resident(&self) -> BTreeMap<InstanceId, Size> {
        let alive = self.processes.iter().filter(|(_, process)| !process.is_dead);
        alive.map(|(id, process)| (*id, self.scenario.models[&process.model].resident)).collect()
    }

    fn read_ram(&mut self) {
        let resident = self.resident();
        let available = RAM - resident.values().copied().sum();
        let ram = Ram { total: RAM, available, free_swap: Size::ZERO };
        self.send(Event::RamSampled { ram, resident });
    }

    fn send(&mut self, event: Event) {
        match &event {
            Event::Request { request, model, demand, .. } => {
                self.waiting.insert(*request, (model.clone(), self.now));
                if demand.wants_lease() && self.chance(20) {
                    self.schedule_within(
                        10_000,
                        Happening::Send(Event::Left {
                            request: *request,
                            ending: RequestEnding::Abandoned,
                        }),
                    );
                }
            }
            Event::Left { request, .. } => {
                self.leases.remove(request);
                if self.waiting.remove(request).is_some() {
                    self.note("left the queue");
                }
            }
            Event::Ready(instance) => {
                let Some(process) =
                    self.processes.get_mut(instance).filter(|process| !process.is_dead)
                else {
                    return;
                };
                process.is_ready = true;
                if !process.is_stopping {
                    self.accepted.retain(|_, model| *model != process.model);
                }
            }
            Event::Sampled(sample) => self.last_sample = sample.clone(),
            Event::Shutdown { grace } => self.cut_at = Some(self.now + *grace),
            _ => {}
        }
        for action in self.scheduler.handle(self.now, event) {
            self.perform(action);
        }
    }

    /// Takes a request off the waiting list, and checks that it has not starved.
    fn answer(&mut self, request: RequestId) -> ProcessKey {
        let (model, since) =
            self.waiting.remove(&request).expect("answered twice, or after it left");
        assert!(self.now - since < LONGEST_WAIT, "a request for {model} starved");
        model
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Inspect { model, .. } => {
                let outcome =
                    self.scenario.models[&model].profile.clone().ok_or(Error::permanent("bad", ""));
                self.schedule_within(500, Happening::Send(Event::Inspected { model, outcome }));
            }
            Action::Sample(_) => self.schedule_within(100, Happening::ReadCards),
            Action::Spawn { instance, model } => self.spawn(instance, model),
            Action::Defer { .. } => self.note("deferral"),
            Action::Cleared => {
                assert!(
                    self.processes.values().all(|process| process.is_dead),
                    "reserved beside an engine"
                );
                self.note("reservation");
            }
            Action::Drain { .. } => self.note("drain"),
            Action::Stop { instance, reason } => self.stop(instance, &reason),
            Action::Grant { request, instance } => {
                let model = self.answer(request);
                let process = &self.processes[&instance];
                assert!(
                    process.model == model
                        && process.is_ready
                        && !process.is_stopping
                        && !process.is_dead
                );
                self.leases.insert(request, instance);
                let ending = if self.chance(50) {
                    RequestEnding::CalledTool
                } else {
                    RequestEnding::Answered
                };
                self.schedule_within(15_000, Happening::Send(Event::Left { request, ending }));
            }
            Action::Accept(request) => {
                let model = self.answer(request);
                self.accepted.insert(request, model);
            }
            Action::Refuse { request, refusal, .. } => {
                if self.accepted.remove(&request).is_none() {
                    self.answer(request);
                }
                self.check_refusal(&refusal);
            }
        }
    }
}
