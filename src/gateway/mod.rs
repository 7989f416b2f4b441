//! The scheduler's sole owner: events in, actions out, status published.

pub mod errors;
pub mod handle;
pub mod instances;
pub mod load_monitor;
pub mod measuring;
pub mod memory;
pub mod overview;
pub mod reload;
pub mod reservation;
pub mod sections;
pub mod status;
pub mod timeline;
pub mod watcher;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use crate::backend::launcher::Launcher;
use crate::backend::llama::warm::archive::Archive;
use crate::backend::llama::warm::slot_manager::SlotManager;
use crate::backend::llama::warm::stats::WarmStatsByProcess;
use crate::backend::supervisor::Report;
use crate::backend::upstream::Upstream;
use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, ModelName, ProcessKey, RequestId};
use crate::base::units::Size;
use crate::base::usage::TokenUsage;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::loader::Loader;
use crate::hardware::cards::GpuProbe;
use crate::planner::preflight::{Plan, Preflight};
use crate::planner::sizing::MemoryPlanner;
use crate::schedule::Scheduler;
use crate::schedule::messages::{Action, Demand, Event, Refusal};
use handle::Handle;
use instances::Running;
use measuring::Measured;
use memory::Readings;
use overview::{Look, Overview};
use reload::Reloader;
use reservation::{ActiveReservation, Reservation};
use sections::Switch;
use status::StatusPublisher;
use timeline::Timeline;

type Grant = (InstanceId, Upstream, Option<Arc<SlotManager>>);

/// With a grant, if a lease was asked for.
type Reply = oneshot::Sender<Result<Option<Grant>, Error>>;

enum Message {
    Event(Event),
    Request {
        request: RequestId,
        model: ProcessKey,
        demand: Demand,
        client: Option<ClientId>,
        reply: Reply,
    },
    Child(InstanceId, Report),
    Measured(Measured),
    Answered(RequestId, InstanceId, TokenUsage),
    /// With the version of the section that was inspected.
    Inspected(Arc<Entry>, Result<Box<Plan>, Error>),
    Catalog(Switch),
    Saved(InstanceId),
    Reserve(oneshot::Sender<Result<Reservation, Error>>),
    Unreserve,
    Chatted(ModelName),
    Current(oneshot::Sender<Option<ModelName>>),
    Look {
        may_wake_cards: bool,
        reply: oneshot::Sender<Overview>,
    },
    Looked(Look),
    Ping(oneshot::Sender<()>),
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub models: Option<usize>,
    pub waiting_requests: usize,
}

pub struct Gateway {
    scheduler: Scheduler,
    epoch: Instant,
    catalog: watch::Sender<Arc<Catalog>>,
    handle: Handle,
    /// From each model's latest inspection.
    plans: HashMap<ProcessKey, Box<Plan>>,
    preflight: Arc<Preflight>,
    launcher: Launcher,
    probe: GpuProbe,
    readings: Readings,
    listed_at: Option<Instant>,
    /// So that swaps do not repeat a warning.
    warned: HashSet<Option<u64>>,
    /// The request that has had the machine to itself since its grant.
    sole_request: Option<RequestId>,
    running: BTreeMap<InstanceId, Running>,
    replies: HashMap<RequestId, Reply>,
    /// The sections that have been chatted with, the latest last.
    chats: Vec<ModelName>,
    loan: Option<ActiveReservation>,
    board: StatusPublisher,
    timeline: Timeline,
    bounds: Bounds,
    inbox: mpsc::UnboundedReceiver<Message>,
    outbox: mpsc::UnboundedSender<Message>,
}

impl Gateway {
    pub fn new(
        loader: Loader,
        catalog: Catalog,
        probe: GpuProbe,
        planner: MemoryPlanner,
        archive: Archive,
        bounds: Bounds,
    ) -> Result<Self, Error> {
        reload::log_problems(&catalog, None);
        archive.set_whole_budget(catalog.largest_warm_disk());
        let ((outbox, inbox), (reloads, orders)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (catalog, board) = (watch::Sender::new(Arc::new(catalog)), StatusPublisher::new());
        tokio::spawn(planner.records.clone().prune_daily());
        let preflight = Arc::new(Preflight::new(planner, archive));
        let launcher = Launcher::new()?;
        let handle = Handle {
            recent_output: launcher.recent_output.clone(),
            preflight: preflight.clone(),
            tallies: WarmStatsByProcess::default(),
            catalog: catalog.subscribe(),
            rejection: watch::Sender::new(None),
            reloads,
            outbox: outbox.clone(),
            view: board.view(),
        };
        tokio::spawn(
            Reloader { loader, preflight: preflight.clone(), gateway: handle.clone() }.run(orders),
        );
        Ok(Self {
            scheduler: Scheduler::new(bounds.models),
            epoch: Instant::now(),
            catalog,
            handle,
            plans: HashMap::new(),
            preflight,
            launcher,
            probe,
            readings: Readings::default(),
            listed_at: None,
            warned: HashSet::new(),
            sole_request: None,
            running: BTreeMap::new(),
            replies: HashMap::new(),
            chats: Vec::new(),
            loan: None,
            board,
            timeline: Timeline::default(),
            bounds,
            inbox,
            outbox,
        })
    }

    /// Sets the memory that models must leave free on each GPU, before another is loaded beside them.
    pub fn keep_free(&mut self, margin: Size) {
        self.scheduler.keep_free(margin);
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Returns when a shutdown has ended every child.
    pub async fn run(mut self) {
        while !self.scheduler.is_finished() {
            let deadline = self.scheduler.next_deadline().map(|at| self.epoch + at);
            let message = tokio::select! {
                Some(message) = self.inbox.recv() => message,
                () = sleep_until(deadline.unwrap_or(self.epoch)), if deadline.is_some() => Message::Event(Event::Tick),
            };
            self.receive(message);
            self.board.publish(self.scheduler.phases());
        }
        self.preflight.planner().records.save().await;
    }

    fn apply(&mut self, event: Event) {
        for action in self.scheduler.handle(self.epoch.elapsed(), event) {
            self.perform(action);
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Event(event) => {
                if let Event::Left { request, .. } = &event {
                    self.replies.remove(request);
                }
                self.apply(event);
            }
            Message::Request { model, reply, .. }
                if self.replies.len() >= self.bounds.waiting_requests
                    && !self.scheduler.is_serving(&model) =>
            {
                let _ = reply.send(Err(errors::queue_is_full()));
            }
            Message::Request { request, model, demand, client, reply } => {
                self.replies.insert(request, reply);
                self.apply(Event::Request { request, model, demand, client });
            }
            Message::Inspected(entry, outcome) => self.inspected(&entry, outcome),
            Message::Catalog(switch) => self.switch_to(switch),
            Message::Saved(instance) => self.signal(instance),
            Message::Reserve(reply) => self.reserve(reply),
            Message::Unreserve => self.unreserve(),
            Message::Chatted(section) => {
                self.chats.retain(|earlier| *earlier != section);
                self.chats.push(section);
            }
            Message::Current(reply) => drop(reply.send(self.current())),
            Message::Look { may_wake_cards, reply } => self.look(may_wake_cards, reply),
            Message::Looked(look) => self.show(look),
            Message::Ping(reply) => drop(reply.send(())),
            Message::Measured(measured) => self.sampled(measured),
            Message::Answered(request, instance, timings) => {
                self.answered(request, instance, &timings)
            }
            Message::Child(instance, report) => self.hear(instance, report),
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Inspect { model, available, ram } => self.inspect(model, available, ram),
            Action::Sample(urgency) => self.take_sample(urgency),
            Action::Spawn { instance, model } => self.start(instance, &model),
            Action::Defer { instance, waiter } => {
                if let Some(running) = self.running.get(&instance) {
                    info!("{waiter} waits for {} to finish its turn", running.model);
                }
            }
            Action::Drain { instance, waiter } => {
                if let Some(running) = self.running.get(&instance) {
                    info!(
                        "{waiter} waits for {} to finish its answers, and it gets no more",
                        running.model
                    );
                }
            }
            Action::Stop { instance, reason } => self.stop(instance, &reason),
            Action::Grant { request, instance } => {
                self.sole_request = self.scheduler.has_one_lease().then_some(request);
                let grant =
                    |it: &Running| (instance, it.child.upstream.clone(), it.slot_manager.clone());
                self.reply(request, Ok(self.running.get(&instance).map(grant)));
            }
            Action::Cleared => drop(self.loan.as_ref().map(|loan| loan.clear.send(()))),
            Action::Accept(request) => self.reply(request, Ok(None)),
            Action::Refuse { request, model, refusal } => self.refuse(request, &model, refusal),
        }
    }

    fn in_background(&self, work: impl Future<Output = Message> + Send + 'static) {
        let outbox = self.outbox.clone();
        tokio::spawn(async move { outbox.send(work.await).is_ok() });
    }

    fn reply(&mut self, request: RequestId, outcome: Result<Option<Grant>, Error>) {
        if let Some(reply) = self.replies.remove(&request) {
            let _ = reply.send(outcome);
        }
    }

    fn refuse(&mut self, request: RequestId, model: &ProcessKey, refusal: Refusal) {
        let is_failure = matches!(
            refusal,
            Refusal::Failed(_)
                | Refusal::MemoryHeld { .. }
                | Refusal::RamHeld { .. }
                | Refusal::RanOut(_)
                | Refusal::Pinned(_)
        );
        let is_unheard = refusal == Refusal::NoRoom;
        let error = errors::refusal(model, refusal, &self.readings);
        if is_unheard || (is_failure && self.board.failed(model, 1, &error)) {
            warn!("{error}");
        }
        self.reply(request, Err(error));
    }
}
