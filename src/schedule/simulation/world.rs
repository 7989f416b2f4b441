//! Engines, cards and clients, as the scheduler's owner would meet them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::scenario::{CAPACITY, RAM, Scenario};
use crate::base::devices::{Claim, Ram};
use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, PoolId, ProcessKey, RequestId};
use crate::base::units::Size;
use crate::schedule::Scheduler;
use crate::schedule::messages::{
    Action, Demand, Ending, Event, Profile, Reading, Reason, Refusal, Sample,
};

const REQUESTS: u64 = 80;
const MOST_STEPS: usize = 200_000;
/// Far more than a turn for each model; only starvation or a deadlock reaches it.
const LONGEST_WAIT: Duration = Duration::from_secs(900);

enum Happening {
    Send(Event),
    Die(InstanceId, Option<Error>),
    Release(InstanceId),
    ReadCards,
    OtherProgram(PoolId, Size),
}

struct Process {
    model: ProcessKey,
    is_ready: bool,
    is_stopping: bool,
    is_dead: bool,
}

pub struct World {
    scenario: Scenario,
    scheduler: Scheduler,
    now: Duration,
    agenda: BTreeMap<(Duration, u64), Happening>,
    scheduled: u64,
    /// Until their memory is back.
    processes: BTreeMap<InstanceId, Process>,
    foreign: BTreeMap<PoolId, Size>,
    last_sample: Sample,
    waiting: BTreeMap<RequestId, (ProcessKey, Duration)>,
    accepted: BTreeMap<RequestId, ProcessKey>,
    leases: BTreeMap<RequestId, InstanceId>,
    cut_at: Option<Duration>,
    happened: BTreeSet<&'static str>,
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

    /// Returns the kinds of thing that happened.
    pub fn run(mut self) -> BTreeSet<&'static str> {
        self.plan();
        for _ in 0..MOST_STEPS {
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

    fn plan(&mut self) {
        let names: Vec<ProcessKey> = self.scenario.models.keys().cloned().collect();
        for pool in self.scenario.watched.clone() {
            self.foreign.insert(pool.clone(), Size::mib(self.scenario.rng.u64(0..2_000)));
            for _ in 0..if self.scenario.other_programs_change { 8 } else { 0 } {
                let size = Size::mib(self.scenario.rng.u64(0..8_000));
                self.within(300_000, Happening::OtherProgram(pool.clone(), size));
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
                    let Profile { pin, ttl, turns, .. } =
                        self.scenario.models[&model].profile.clone().unwrap_or_default();
                    Event::Changed { model, needs_restart: self.chance(50), pin, ttl, turns }
                }
                _ => Event::Request { request, model, demand: Demand::Use, client },
            };
            self.within(300_000, Happening::Send(event));
        }
        if self.chance(25) {
            let from = Duration::from_secs(self.scenario.rng.u64(0..200));
            self.agenda.insert((from, 0), Happening::Send(Event::Reserve));
            self.agenda
                .insert((from + Duration::from_secs(40), 0), Happening::Send(Event::Unreserve));
        }
        // In the thick of it, or so late that it cannot rescue a request that is stuck.
        let at = if self.scenario.rng.u8(0..4) == 0 {
            Duration::from_secs(250)
        } else {
            2 * LONGEST_WAIT
        };
        let grace = Duration::from_secs(self.scenario.rng.u64(0..10));
        self.agenda.insert((at, 0), Happening::Send(Event::Shutdown { grace }));
    }

    fn within(&mut self, millis: u64, happening: Happening) {
        self.scheduled += 1;
        let at = self.now + Duration::from_millis(self.scenario.rng.u64(0..=millis));
        self.agenda.insert((at, self.scheduled), happening);
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.scenario.rng.u8(0..100) < percent
    }

    fn takes(&self, process: &Process, pool: &PoolId) -> Option<Size> {
        self.scenario.models[&process.model].takes.get(pool).copied()
    }

    fn free(&self, pool: &PoolId) -> Size {
        CAPACITY
            - self.foreign[pool]
            - self.processes.values().filter_map(|p| self.takes(p, pool)).sum()
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Send(event) => self.send(event),
            Happening::Die(instance, error) => {
                let Some(process) = self.processes.get_mut(&instance).filter(|p| !p.is_dead) else {
                    return;
                };
                process.is_dead = true;
                if !process.is_ready && !process.is_stopping {
                    self.happened.insert("failed load");
                } else if error.is_some() && self.leases.values().any(|id| *id == instance) {
                    self.happened.insert("crash in mid-answer");
                }
                self.within(
                    self.scenario.longest_release.as_millis() as u64,
                    Happening::Release(instance),
                );
                let is_out_of_memory = error.as_ref().is_some_and(|it| it.cause == "memory");
                self.send(Event::Exited { instance, error, is_out_of_memory });
            }
            Happening::Release(instance) => {
                self.processes.remove(&instance);
                if !self.waiting.is_empty() && self.processes.is_empty() {
                    self.happened.insert("waited for release");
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
                        .filter(|(_, p)| self.scenario.reports_processes && !p.is_dead);
                    let held =
                        visible.filter_map(|(id, p)| Some((*id, self.takes(p, pool)?))).collect();
                    (pool.clone(), Reading { capacity: CAPACITY, free: self.free(pool), held })
                };
                let sample = self.scenario.watched.iter().map(reading).collect();
                self.within(100, Happening::Send(Event::Sampled(sample)));
                self.read_ram();
            }
        }
    }

    fn resident(&self) -> BTreeMap<InstanceId, Size> {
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
                    self.within(
                        10_000,
                        Happening::Send(Event::Left {
                            request: *request,
                            ending: Ending::Abandoned,
                        }),
                    );
                }
            }
            Event::Left { request, .. } => {
                self.leases.remove(request);
                if self.waiting.remove(request).is_some() {
                    self.happened.insert("left the queue");
                }
            }
            Event::Ready(instance) => {
                let Some(process) = self.processes.get_mut(instance).filter(|p| !p.is_dead) else {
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
                self.within(500, Happening::Send(Event::Inspected { model, outcome }));
            }
            Action::Sample(_) => self.within(100, Happening::ReadCards),
            Action::Spawn { instance, model } => self.spawn(instance, model),
            Action::Defer { .. } => _ = self.happened.insert("deferral"),
            Action::Cleared => {
                assert!(
                    self.processes.values().all(|process| process.is_dead),
                    "reserved beside an engine"
                );
                self.happened.insert("reservation");
            }
            Action::Drain { .. } => _ = self.happened.insert("drain"),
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
                let ending = if self.chance(50) { Ending::CalledTool } else { Ending::Answered };
                self.within(15_000, Happening::Send(Event::Left { request, ending }));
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

    fn check_refusal(&mut self, refusal: &Refusal) {
        match refusal {
            Refusal::RamHeld { .. } => _ = self.happened.insert("RAM held"),
            Refusal::BackingOff { .. } => _ = self.happened.insert("back-off"),
            Refusal::MemoryHeld { pool, need, .. } if !self.scenario.other_programs_change => {
                let pinned = self.processes.values().filter(|p| self.is_pinned(p));
                let available = CAPACITY
                    - self.foreign[pool]
                    - pinned.filter_map(|p| self.takes(p, pool)).sum();
                assert!(*need > available, "refused {need}, though {available} could be had");
                self.happened.insert("memory held");
            }
            _ => {}
        }
    }

    fn is_pinned(&self, process: &Process) -> bool {
        self.scenario.models[&process.model].profile.as_ref().is_some_and(|profile| profile.pin)
    }

    fn spawn(&mut self, instance: InstanceId, model: ProcessKey) {
        let claim =
            &self.scenario.models[&model].profile.clone().expect("it failed its inspection").claim;
        let mut wanted =
            self.waiting.values().map(|(model, _)| model).chain(self.accepted.values());
        assert!(wanted.any(|wanted| *wanted == model), "nobody waits for {model}");
        let alive: Vec<&Process> = self.processes.values().filter(|p| !p.is_dead).collect();
        assert!(alive.iter().all(|p| p.model != model), "{model} runs twice");
        assert!(self.scenario.models_max.is_none_or(|most| alive.len() < most));

        let in_ram =
            self.resident().into_values().sum::<Size>() + self.scenario.models[&model].resident;
        assert!(in_ram <= RAM, "{model} is spawned into too little RAM");

        let mut fits = true;
        for pool in claim.keys() {
            fits &= self.check_room(pool, claim) >= self.scenario.models[&model].takes[pool];
        }
        let fails = !fits || self.chance(self.scenario.models[&model].failing_loads);
        let process = Process { model, is_ready: false, is_stopping: false, is_dead: false };
        assert!(self.processes.insert(instance, process).is_none(), "an id is used again");
        if fails {
            let cause = if !fits || self.chance(30) { "memory" } else { "load" };
            self.happened.extend((cause == "memory").then_some("ran out of memory"));
            return self.within(5_000, Happening::Die(instance, Some(Error::retryable(cause, ""))));
        }
        self.within(20_000, Happening::Send(Event::Ready(instance)));
        if self.chance(15) {
            self.within(60_000, Happening::Die(instance, Some(Error::retryable("crash", ""))));
        }
    }

    /// Returns what is really free.
    fn check_room(&mut self, pool: &PoolId, claim: &Claim) -> Size {
        let there: Vec<&Process> =
            self.processes.values().filter(|p| self.takes(p, pool).is_some()).collect();
        let is_loading = |p: &&Process| !p.is_ready && !p.is_stopping && !p.is_dead;
        assert!(!there.iter().any(is_loading), "two loads at once on {pool}");
        let Some(reading) = self.last_sample.get(pool) else {
            assert!(
                there.iter().all(|p| p.is_dead),
                "{pool} is shared, though its memory is unknown"
            );
            return CAPACITY;
        };
        // Only what other programs took after the last sample cannot be known.
        let is_steady = !self.scenario.other_programs_change;
        let known = if is_steady { self.free(pool) } else { reading.free };
        let need = claim[pool];
        let what = if need.estimate <= known {
            if there.is_empty() { "had a card" } else { "shared a card" }
        } else {
            assert!(need.certain <= known, "spawned {need:?} into {known}");
            let is_out_of_the_way =
                |p: &&Process| if p.is_dead { !is_steady } else { self.is_pinned(p) };
            assert!(
                there.iter().all(is_out_of_the_way),
                "spawned {need:?} into {known}, and not alone"
            );
            "tried alone"
        };
        self.happened.insert(what);
        self.free(pool)
    }

    fn stop(&mut self, instance: InstanceId, reason: &Reason) {
        let is_leased = self.leases.values().any(|id| *id == instance);
        if *reason == Reason::OutOfTime {
            assert!(self.cut_at.is_some_and(|at| at <= self.now));
            self.happened.insert("cut at the deadline");
        } else {
            assert!(!is_leased, "stopped in mid-answer: {reason:?}");
        }
        if matches!(reason, Reason::RoomFor(_) | Reason::Idle) {
            assert!(!self.is_pinned(&self.processes[&instance]), "a pinned model was stopped");
            self.happened.insert(if *reason == Reason::Idle { "ttl" } else { "eviction" });
        }
        let process = self.processes.get_mut(&instance).unwrap();
        assert!(!process.is_dead && !std::mem::replace(&mut process.is_stopping, true));
        self.within(3_000, Happening::Die(instance, None));
    }
}
