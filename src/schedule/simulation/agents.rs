//! Agents that each take turn after turn, on a card that holds one of their models.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::base::devices::Need;
use crate::base::ids::{ClientId, InstanceId, ProcessKey, RequestId};
use crate::base::units::Size;
use crate::schedule::Scheduler;
use crate::schedule::messages::{
    Action, Demand, Event, ModelProfile, PoolReading, RequestEnding, TurnPolicy,
};

/// The agents, and how long things take in milliseconds.
#[derive(Clone)]
struct Workload {
    /// Each agent's model.
    agents: Vec<u8>,
    turns: u64,
    load: u64,
    turn: Range<u64>,
    /// The time between a reply and the agent's next request, while a tool runs.
    gap: Range<u64>,
    policy: TurnPolicy,
}

const STOP_MILLIS: u64 = 1000;
const SAMPLE_MILLIS: u64 = 5;

#[derive(Debug, Default)]
struct RunSummary {
    loads: u64,
    longest_wait: Duration,
}

struct Run {
    workload: Workload,
    rng: Rng,
    now: Duration,
    agenda: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
    on_card: Option<InstanceId>,
    asked: BTreeMap<RequestId, Duration>,
    outcome: RunSummary,
}

fn run(workload: &Workload, seed: u64) -> RunSummary {
    let mut run = Run {
        workload: workload.clone(),
        rng: Rng::with_seed(seed),
        now: Duration::ZERO,
        agenda: BTreeMap::new(),
        scheduled: 0,
        on_card: None,
        asked: BTreeMap::new(),
        outcome: RunSummary::default(),
    };
    for number in 0..workload.agents.len() as u64 {
        run.ask(number);
    }
    let mut scheduler = Scheduler::new(None);
    while !run.asked.is_empty() {
        let next = run.agenda.first_key_value().map(|((at, _), _)| *at);
        let (at, event) = match scheduler
            .next_deadline()
            .filter(|tick| next.is_none_or(|at| *tick < at))
        {
            Some(tick) => (tick, Event::Tick),
            None => run.agenda.pop_first().map(|((at, _), event)| (at, event)).expect("a deadlock"),
        };
        run.now = run.now.max(at);
        assert!(run.now < Duration::from_secs(1 << 20), "a livelock");
        match &event {
            Event::Exited { .. } => run.on_card = None,
            Event::Left { request, .. } => {
                run.asked.remove(request);
                run.ask(request.0 + workload.agents.len() as u64);
            }
            _ => {}
        }
        for action in scheduler.handle(run.now, event) {
            run.perform(action);
        }
    }
    run.outcome
}

impl Run {
    fn after(&mut self, millis: u64, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now + Duration::from_millis(millis), self.scheduled), event);
    }

    /// Schedules a request. Requests are numbered round the agents.
    fn ask(&mut self, number: u64) {
        let agents = self.workload.agents.len() as u64;
        if number < agents * self.workload.turns {
            let agent = number % agents;
            let gap = self.rng.u64(self.workload.gap.clone());
            let model: ProcessKey = self.workload.agents[agent as usize].to_string().into();
            let request = RequestId(number);
            self.asked.insert(request, self.now + Duration::from_millis(gap));
            self.after(
                gap,
                Event::Request {
                    request,
                    model,
                    demand: Demand::Use,
                    client: Some(ClientId(agent)),
                },
            );
        }
    }

    fn perform(&mut self, action: Action) {
        let capacity = Size::mib(16_000);
        let takes = Size::mib(12_000);
        match action {
            Action::Inspect { model, .. } => {
                let claim = [("card".into(), Need::exact(takes))].into();
                let profile =
                    ModelProfile { claim, turns: self.workload.policy, ..ModelProfile::default() };
                self.after(SAMPLE_MILLIS, Event::Inspected { model, outcome: Ok(profile) });
            }
            Action::Sample(_) => {
                let held: BTreeMap<_, _> = self.on_card.map(|id| (id, takes)).into_iter().collect();
                let reading =
                    PoolReading { capacity, free: capacity - held.values().copied().sum(), held };
                self.after(SAMPLE_MILLIS, Event::Sampled([("card".into(), reading)].into()));
            }
            Action::Spawn { instance, .. } => {
                assert_eq!(self.on_card.replace(instance), None);
                self.outcome.loads += 1;
                self.after(self.workload.load, Event::Ready(instance));
            }
            Action::Stop { instance, .. } => {
                self.after(
                    STOP_MILLIS,
                    Event::Exited { instance, error: None, is_out_of_memory: false },
                );
            }
            Action::Grant { request, .. } => {
                self.outcome.longest_wait =
                    self.outcome.longest_wait.max(self.now - self.asked[&request]);
                let turn = self.rng.u64(self.workload.turn.clone());
                self.after(turn, Event::Left { request, ending: RequestEnding::CalledTool });
            }
            Action::Refuse { refusal, .. } => panic!("{refusal:?}"),
            Action::Defer { .. } | Action::Drain { .. } | Action::Accept(_) | Action::Cleared => {}
        }
    }
}

#[test]
fn two_agents_at_real_speeds_swap_once_in_many_turns() {
    let policy = TurnPolicy { hold: Duration::from_secs(2), patience: None };
    let workload = Workload {
        agents: vec![0, 1],
        turns: 50,
        load: 20_000,
        turn: 5_000..40_000,
        gap: 100..8_000,
        policy,
    };
    let without_hold = Workload { policy: TurnPolicy::default(), ..workload.clone() };
    for seed in 0..20 {
        let loads = run(&workload, seed).loads;
        let loads_without = run(&without_hold, seed).loads;
        assert!(
            loads <= 20 && loads_without >= 95,
            "seed {seed}: {loads}, and {loads_without} without a hold"
        );
    }
}

/// Each other model may be loaded once, use up its patience and finish an answer. Before that, the
/// request's own model may have to finish one and stop.
#[test]
fn no_wait_is_longer_than_one_turn_for_each_other_model() {
    let mut closest: f64 = 0.0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let models = rng.u8(2..=4);
        let patience = rng.u64(0..60_000);
        let longest = rng.u64(2..40_000);
        let policy = TurnPolicy {
            hold: Duration::from_millis(rng.u64(0..5_000)),
            patience: Some(Duration::from_millis(patience)),
        };
        let agents = (0..rng.u8(models..8)).map(|agent| agent % models).collect();
        let workload = Workload {
            agents,
            turns: 15,
            load: rng.u64(1..20_000),
            turn: 1..longest,
            gap: 0..rng.u64(1..9_000),
            policy,
        };
        let swap = longest + STOP_MILLIS + workload.load + 20 * SAMPLE_MILLIS;
        let bound = Duration::from_millis(u64::from(models - 1) * (patience + swap) + swap);
        let waited = run(&workload, seed).longest_wait;
        assert!(waited <= bound, "seed {seed}: waited {waited:?} for a bound of {bound:?}");
        closest = closest.max(waited.div_duration_f64(bound));
    }
    assert!(closest > 0.9, "the workloads are too mild to test the bound: {closest}");
}
