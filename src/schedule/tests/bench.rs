//! A test bench for the scheduler, which reports its actions in words.

use super::*;
use crate::base::ids::ProcessKey;
use crate::schedule::messages::{ModelProfile, PoolReading, RequestEnding, Sample, TurnPolicy};

/// The policy under which a model drains as soon as another waits.
pub const IMPATIENT: TurnPolicy =
    TurnPolicy { hold: Duration::ZERO, patience: Some(Duration::ZERO) };

pub fn gib(count: u64) -> Size {
    Size::mib(count * 1024)
}

/// The name of a refusal's variant.
pub fn kind_of(refusal: &Refusal) -> String {
    format!("{refusal:?}").chars().take_while(|letter| letter.is_alphabetic()).collect()
}

/// A 16 GiB card on which inspections and samples answer at once, and all else when told to.
pub struct Bench {
    pub scheduler: Scheduler,
    pub now: Duration,
    pub profiles: BTreeMap<ProcessKey, ModelProfile>,
    pub instances: BTreeMap<ProcessKey, InstanceId>,
    pub held: BTreeMap<InstanceId, Size>,
    pub foreign: Size,
    pub driver: Driver,
    pub ram: Option<Ram>,
    pub requests: u64,
    /// The client of the requests that follow.
    pub client: Option<ClientId>,
    /// The model whose inspections never come back.
    pub hanging: Option<ProcessKey>,
}

/// What the card's driver reports.
#[derive(PartialEq)]
pub enum Driver {
    PerProcess,
    NoProcesses,
    Failing,
}

impl Bench {
    /// A bench with these models, each with its certain and its estimated need in GiB. A model
    /// really takes the former.
    pub fn new(models_max: Option<usize>, models: &[(&str, u64, u64)]) -> Self {
        let profile = |&(name, certain, estimate): &(&str, u64, u64)| {
            let claim =
                [("card".into(), Need { certain: gib(certain), estimate: gib(estimate) })].into();
            (name.into(), ModelProfile { claim, turns: IMPATIENT, ..ModelProfile::default() })
        };
        Self {
            scheduler: Scheduler::new(models_max),
            now: Duration::ZERO,
            profiles: models.iter().map(profile).collect(),
            instances: BTreeMap::new(),
            held: BTreeMap::new(),
            foreign: Size::ZERO,
            driver: Driver::PerProcess,
            ram: None,
            requests: 0,
            client: None,
            hanging: None,
        }
    }

    pub fn profile(&mut self, model: &str) -> &mut ModelProfile {
        self.profiles.get_mut(model).unwrap()
    }

    pub fn name(&self, instance: InstanceId) -> &str {
        self.instances.iter().find(|(_, id)| **id == instance).unwrap().0
    }

    pub fn sample(&self) -> Sample {
        let held = match self.driver {
            Driver::PerProcess => self.held.clone(),
            Driver::NoProcesses => BTreeMap::new(),
            Driver::Failing => return Sample::new(),
        };
        let free = gib(16) - self.foreign - self.held.values().copied().sum();
        [("card".into(), PoolReading { capacity: gib(16), free, held })].into()
    }

    /// What the scheduler does about `event`, in words.
    pub fn send(&mut self, event: Event) -> String {
        self.now += Duration::from_micros(1);
        let mut actions = Vec::new();
        let mut answers = Vec::new();
        for action in self.scheduler.handle(self.now, event) {
            match action {
                Action::Inspect { model, .. } if self.hanging.as_ref() == Some(&model) => {}
                Action::Inspect { model, .. } => {
                    let outcome = self.profiles.get(&model).cloned();
                    let outcome = outcome.ok_or(Error::permanent("no file", ""));
                    answers.push(Event::Inspected { model, outcome });
                }
                Action::Sample(_) => {
                    answers.extend(
                        self.ram.map(|ram| Event::RamSampled { ram, resident: BTreeMap::new() }),
                    );
                    answers.push(Event::Sampled(self.sample()));
                }
                Action::Spawn { instance, model } => {
                    let claim = &self.profiles[&model].claim;
                    actions.push(format!("spawn {model}"));
                    self.held.extend(claim.get("card").map(|need| (instance, need.certain)));
                    self.instances.insert(model, instance);
                }
                Action::Defer { instance, .. } => {
                    actions.push(format!("defer {}", self.name(instance)))
                }
                Action::Cleared => actions.push("cleared".to_owned()),
                Action::Drain { instance, .. } => {
                    actions.push(format!("drain {}", self.name(instance)))
                }
                Action::Stop { instance, .. } => {
                    actions.push(format!("stop {}", self.name(instance)))
                }
                Action::Grant { request, .. } => actions.push(format!("grant {}", request.0)),
                Action::Accept(request) => actions.push(format!("accept {}", request.0)),
                Action::Refuse { request, refusal, .. } => {
                    actions.push(format!("refuse {} {}", request.0, kind_of(&refusal)));
                }
            }
        }
        actions.extend(answers.into_iter().map(|answer| self.send(answer)));
        actions.retain(|action| !action.is_empty());
        actions.join(", ")
    }

    pub fn demand(&mut self, model: &str, demand: Demand) -> String {
        self.requests += 1;
        self.send(Event::Request {
            request: RequestId(self.requests),
            model: model.into(),
            demand,
            client: self.client,
        })
    }

    pub fn ask(&mut self, model: &str) -> String {
        self.demand(model, Demand::Use)
    }

    pub fn leave(&mut self, request: u64) -> String {
        self.send(Event::Left { request: RequestId(request), ending: RequestEnding::Answered })
    }

    pub fn ready(&mut self, model: &str) -> String {
        self.send(Event::Ready(self.instances[model]))
    }

    pub fn exit_keeping_memory(&mut self, model: &str, error: Option<Error>) -> String {
        self.send(Event::Exited { instance: self.instances[model], error, is_out_of_memory: false })
    }

    pub fn release(&mut self, model: &str) {
        self.held.remove(&self.instances[model]);
    }

    pub fn exit(&mut self, model: &str) -> String {
        self.release(model);
        self.exit_keeping_memory(model, None)
    }

    pub fn crash(&mut self, model: &str) -> String {
        self.release(model);
        self.exit_keeping_memory(model, Some(Error::retryable("crash", "")))
    }

    pub fn run_out_of_memory(&mut self, model: &str) -> String {
        self.release(model);
        let instance = self.instances[model];
        let error = Some(Error::retryable("no memory", ""));
        self.send(Event::Exited { instance, error, is_out_of_memory: true })
    }

    pub fn wait(&mut self, seconds: u64) -> String {
        self.now += Duration::from_secs(seconds);
        self.send(Event::Tick)
    }

    /// Loads a model beside what runs, and leaves its request open.
    pub fn busy(&mut self, model: &str) -> u64 {
        assert_eq!(self.ask(model), format!("spawn {model}"));
        assert_eq!(self.ready(model), format!("grant {}", self.requests));
        self.requests
    }

    pub fn idle(&mut self, model: &str) {
        let request = self.busy(model);
        self.leave(request);
    }
}
