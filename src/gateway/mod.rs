//! The scheduler's sole owner: events in, actions out, status published.

mod handle;
mod memory;
mod status;
mod wording;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tracing::{error, info, warn};

pub use handle::{Handle, Lease};
pub use status::{Change, Status};
pub use wording::{loading, not_loaded};

use crate::catalog::{Catalog, Inspector};
use crate::devices::{Claim, Device};
use crate::engine::{Child, Exit, Launcher, Report, Upstream};
use crate::fault::Fault;
use crate::probe::{CardReading, Probe};
use crate::schedule::{Action, Demand, Event, Reason, Refusal, Scheduler};
use crate::units::{InstanceId, ModelId, RequestId};
use memory::Readings;
use status::Board;

/// The instance granted, if a lease was asked for.
type Reply = oneshot::Sender<Result<Option<(InstanceId, Upstream)>, Fault>>;

enum Message {
    Event(Event),
    Request { request: RequestId, model: ModelId, demand: Demand, reply: Reply },
    Child(InstanceId, Report),
    Cards(Vec<CardReading>),
}

struct Running {
    model: ModelId,
    child: Child,
    started: Instant,
    stop_timeout: Duration,
}

pub struct Gateway {
    scheduler: Scheduler,
    epoch: Instant,
    catalog: Arc<Catalog>,
    inspector: Arc<Inspector>,
    launcher: Launcher,
    probe: Probe,
    readings: Readings,
    running: BTreeMap<InstanceId, Running>,
    replies: HashMap<RequestId, Reply>,
    board: Board,
    inbox: mpsc::UnboundedReceiver<Message>,
    outbox: mpsc::UnboundedSender<Message>,
}

impl Gateway {
    pub fn new(
        catalog: Catalog,
        probe: Probe,
        devices: Vec<Device>,
        models_max: Option<usize>,
    ) -> Result<Self, Fault> {
        let catalog = Arc::new(catalog);
        let (outbox, inbox) = mpsc::unbounded_channel();
        Ok(Self {
            scheduler: Scheduler::new(models_max),
            epoch: Instant::now(),
            inspector: Arc::new(Inspector::new(catalog.clone(), devices)),
            catalog,
            launcher: Launcher::new()?,
            probe,
            readings: Readings::default(),
            running: BTreeMap::new(),
            replies: HashMap::new(),
            board: Board::new(),
            inbox,
            outbox,
        })
    }

    pub fn handle(&self) -> Handle {
        Handle::new(self.catalog.clone(), self.outbox.clone(), self.board.view())
    }

    /// Returns when a shutdown has ended every child.
    pub async fn run(mut self) {
        while !self.scheduler.is_finished() {
            let deadline = self.scheduler.next_deadline().map(|at| self.epoch + at);
            let message = tokio::select! {
                Some(message) = self.inbox.recv() => message,
                () = sleep_until(deadline.unwrap_or(self.epoch)), if deadline.is_some() => Message::Event(Event::Tick),
            };
            let event = self.translate(message);
            for action in self.scheduler.handle(self.epoch.elapsed(), event) {
                self.perform(action);
            }
            self.board.publish(self.scheduler.phases());
        }
    }

    fn translate(&mut self, message: Message) -> Event {
        match message {
            Message::Event(event) => {
                if let Event::Left { request, .. } = &event {
                    self.replies.remove(request);
                }
                event
            }
            Message::Request { request, model, demand, reply } => {
                self.replies.insert(request, reply);
                Event::Request { request, model, demand }
            }
            Message::Cards(cards) => {
                let groups = self.running.iter().map(|(id, running)| (running.child.pid, *id));
                self.readings = Readings::new(cards, groups.collect());
                Event::Sampled(self.readings.sample())
            }
            Message::Child(instance, Report::Ready(info)) => {
                if let Some(running) = self.running.get(&instance) {
                    info!("{} is ready after {:.1?}", running.model, running.started.elapsed());
                    self.board.loaded(instance, running.child.upstream.clone(), info);
                }
                Event::Ready(instance)
            }
            Message::Child(instance, Report::Exited(exit)) => {
                if let Some(running) = self.running.remove(&instance) {
                    self.note_exit(instance, &running.model, &exit);
                }
                Event::Exited { instance, fault: exit.fault }
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Inspect(model) => {
                let inspector = self.inspector.clone();
                self.in_background(async move {
                    let outcome = inspector.inspect(&model).await;
                    Message::Event(Event::Inspected { model, outcome })
                });
            }
            Action::Sample => {
                let probe = self.probe.clone();
                self.in_background(async move { Message::Cards(probe.read().await) });
            }
            Action::Spawn { instance, model, claim } => {
                if let Err(fault) = self.spawn(instance, &model, &claim) {
                    let exit = Exit { code: 1, fault: Some(fault) };
                    self.note_exit(instance, &model, &exit);
                    let _ = self.outbox.send(Message::Child(instance, Report::Exited(exit)));
                }
            }
            Action::Drain { instance, waiter } => {
                if let Some(running) = self.running.get(&instance) {
                    info!("{waiter} waits for {} to finish its answers", running.model);
                }
            }
            Action::Stop { instance, reason } => self.stop(instance, &reason),
            Action::Grant { request, instance } => {
                let upstream = self.running.get(&instance).map(|r| r.child.upstream.clone());
                self.reply(request, Ok(upstream.map(|upstream| (instance, upstream))));
            }
            Action::Accept(request) => self.reply(request, Ok(None)),
            Action::Refuse { request, model, refusal } => self.refuse(request, &model, refusal),
        }
    }

    fn in_background(&self, work: impl Future<Output = Message> + Send + 'static) {
        let outbox = self.outbox.clone();
        tokio::spawn(async move { outbox.send(work.await).is_ok() });
    }

    fn reply(
        &mut self,
        request: RequestId,
        outcome: Result<Option<(InstanceId, Upstream)>, Fault>,
    ) {
        if let Some(reply) = self.replies.remove(&request) {
            let _ = reply.send(outcome);
        }
    }

    fn spawn(&mut self, instance: InstanceId, model: &ModelId, claim: &Claim) -> Result<(), Fault> {
        let section = self.catalog.find(model)?;
        let outbox = self.outbox.clone();
        let report = move |report| drop(outbox.send(Message::Child(instance, report)));
        let child = self.launcher.launch(instance, &self.catalog.engine, section, report)?;
        info!("loading {model} (pid {}){}", child.pid, wording::claim(claim, &self.readings));
        let running = Running {
            model: model.clone(),
            child,
            started: Instant::now(),
            stop_timeout: section.policy.stop_timeout,
        };
        self.running.insert(instance, running);
        self.board.forget_failure(model);
        Ok(())
    }

    fn stop(&mut self, instance: InstanceId, reason: &Reason) {
        if let Some(running) = self.running.get_mut(&instance) {
            info!("stopping {} {}", running.model, wording::reason(reason));
            // An engine that gets SIGTERM during a stream stays until its client leaves.
            let is_cut = *reason == Reason::OutOfTime;
            running.child.stop(if is_cut { Duration::ZERO } else { running.stop_timeout });
        }
    }

    fn note_exit(&mut self, instance: InstanceId, model: &ModelId, exit: &Exit) {
        self.board.exited(instance);
        if let Some(fault) = &exit.fault {
            error!("{fault}");
            self.board.failed(model, exit.code, fault);
        }
    }

    fn refuse(&mut self, request: RequestId, model: &ModelId, refusal: Refusal) {
        let is_failure = matches!(
            refusal,
            Refusal::Failed(_) | Refusal::MemoryHeld { .. } | Refusal::Pinned(_) | Refusal::NoRoom
        );
        let fault = wording::refusal(model, refusal, &self.readings);
        if is_failure && self.board.failed(model, 1, &fault) {
            warn!("{fault}");
        }
        self.reply(request, Err(fault));
    }
}
