//! The gateway's task: messages in, events to the scheduler, and its actions carried out.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::downloads::requested::RequestedDownloads;
use super::downloads::runner::Runner;
use super::errors;
use super::handle::Handle;
use super::instances::{Grant, Instances};
use super::leftovers::stop_abandoned_servers;
use super::memory_monitor::{MemoryMonitor, MemorySample};
use super::message::{Mailbox, Message, Reply};
use super::overview::{self, DeviceSnapshot, Overview};
use super::read_ahead::ReadAhead;
use super::reload::{self, Reloader};
use super::reservation::{Reservation, Reservations};
use super::sections::{CatalogSwitch, ProcessChange, RecentChats};
use super::status::{LastFailure, StatusPublisher};
use crate::backend::llama::warm::archive::Archive;
use crate::backend::report::{Exit, Report};
use crate::base::devices::Available;
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ProcessKey, RequestId};
use crate::base::units::Size;
use crate::blocking::BRIEF_TIMEOUT;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::loader::Loader;
use crate::hardware::cards::GpuProbe;
use crate::planner::plan::Plan;
use crate::planner::preflight::Preflight;
use crate::planner::sizing::MemoryPlanner;
use crate::schedule::Scheduler;
use crate::schedule::messages::{Action, Event, Refusal, StopReason};
use crate::state::store::Store;

/// The limits that the command line sets.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The most models that may be loaded at once.
    pub models: Option<usize>,
    /// The most requests that may wait for a load.
    pub waiting_requests: usize,
}

/// The scheduler's only owner. It joins the parts that each keep their own state.
pub struct Gateway {
    scheduler: Scheduler,
    /// The moment from which the scheduler's time is counted.
    epoch: Instant,
    catalog: watch::Sender<Arc<Catalog>>,
    instances: Instances,
    memory: MemoryMonitor,
    status: StatusPublisher,
    reservations: Reservations,
    chats: RecentChats,
    read_ahead: ReadAhead,
    /// The requests that wait for the scheduler's decision.
    replies: HashMap<RequestId, Reply>,
    most_waiting: usize,
    /// Its own handle, which also holds the preflight and the mailbox.
    handle: Handle,
    inbox: mpsc::UnboundedReceiver<Message>,
}

impl Gateway {
    /// Also starts the task that reloads the preset.
    pub fn new(
        loader: Loader,
        catalog: Catalog,
        probe: GpuProbe,
        planner: MemoryPlanner,
        store: Store,
        bounds: Bounds,
    ) -> Result<Self, Error> {
        reload::log_problems(&catalog, None);
        let archive = Archive::new(store.clone());
        archive.set_whole_budget(catalog.whole_warm_disk());
        tokio::spawn(planner.records.clone().prune_daily());
        let (mailbox, inbox) = Mailbox::channel();
        let (reloads, reload_orders) = mpsc::unbounded_channel();
        let catalog = watch::Sender::new(Arc::new(catalog));
        let status = StatusPublisher::new();
        let preflight = Arc::new(Preflight::new(planner, archive.clone(), store.clone()));
        let runner = Arc::new(Runner::new());
        let downloads =
            RequestedDownloads::open(runner.clone(), store, loader.command_line.clone());
        let instances = Instances::new(preflight.clone(), status.reader(), runner)?;
        let handle = Handle {
            recent_output: instances.launcher().recent_output.clone(),
            downloads: Arc::new(downloads),
            preflight: preflight.clone(),
            warm_stats: instances.warm_stats().clone(),
            catalog: catalog.subscribe(),
            rejection: watch::Sender::new(None),
            reloads,
            mailbox,
            status: status.reader(),
        };
        let reloader = Reloader { loader, preflight: preflight.clone(), gateway: handle.clone() };
        tokio::spawn(reloader.run(reload_orders));
        Ok(Self {
            scheduler: Scheduler::new(bounds.models),
            epoch: Instant::now(),
            catalog,
            instances,
            memory: MemoryMonitor::new(probe, preflight),
            status,
            reservations: Reservations::default(),
            chats: RecentChats::default(),
            read_ahead: ReadAhead::new(archive),
            replies: HashMap::new(),
            most_waiting: bounds.waiting_requests,
            handle,
            inbox,
        })
    }

    /// Sets the memory that models must leave free on each GPU, before another is loaded beside
    /// them.
    pub fn keep_free(&mut self, margin: Size) {
        self.scheduler.keep_free(margin);
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Handles messages until a shutdown has ended every child.
    pub async fn run(mut self) {
        stop_abandoned_servers(&self.handle.catalog(), &self.handle.preflight.store).await;
        while !self.scheduler.is_finished() {
            let deadline = self.scheduler.next_deadline().map(|at| self.epoch + at);
            let message = tokio::select! {
                Some(message) = self.inbox.recv() => message,
                () = sleep_until(deadline.unwrap_or(self.epoch)), if deadline.is_some() => Message::Event(Event::Tick),
            };
            self.receive(message);
            self.read_ahead.follow(&self.scheduler, &self.instances);
            self.status.publish(self.scheduler.phases());
        }
        let preflight = &self.handle.preflight;
        let _ = timeout(BRIEF_TIMEOUT, preflight.archive.until_saves_end()).await;
        preflight.planner().records.save().await;
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Event(event) => {
                if let Event::Left { request, .. } = &event {
                    self.replies.remove(request);
                }
                if matches!(event, Event::Shutdown { .. }) {
                    self.status.announce_shutdown();
                }
                self.apply(event);
            }
            Message::Request { request, process, demand, caller, reply } => {
                if self.replies.len() >= self.most_waiting && !self.scheduler.is_serving(&process) {
                    let _ = reply.send(Err(errors::queue_is_full()));
                } else {
                    let client = caller.as_ref().and_then(|caller| caller.client);
                    if let Some(caller) = caller {
                        self.read_ahead.note_prompt(&process, caller.prompt);
                    }
                    self.replies.insert(request, reply);
                    self.apply(Event::Request { request, model: process, demand, client });
                }
            }
            Message::Answered(request, instance, usage) => {
                self.instances.note_answer(request, instance, &usage, self.memory.readings());
                self.instances.publish_health(instance, &self.status);
            }
            Message::Child(instance, report) => self.on_report(instance, report),
            Message::Saved(instance) => self.instances.terminate(instance, &self.handle.catalog()),
            Message::Sampled(sample) => self.on_sample(sample),
            Message::Inspected(entry, outcome) => self.on_inspection(&entry, outcome),
            Message::Catalog(switch) => self.switch_catalog(switch),
            Message::Reserve(reply) => self.reserve(reply),
            Message::Unreserve => self.unreserve(),
            Message::Chatted(section) => self.chats.note(section),
            Message::Current(reply) => {
                let _ = reply.send(self.chats.current(&self.handle.catalog(), &self.scheduler));
            }
            Message::Overview { may_wake_cards, reply } => {
                let devices =
                    self.memory.snapshot(may_wake_cards, self.handle.catalog(), &self.instances);
                self.handle
                    .mailbox
                    .send_later(async { Message::DevicesRead(devices.await, reply) });
            }
            Message::DevicesRead(devices, reply) => {
                let _ = reply.send(self.overview(devices));
            }
            Message::FilesInUse(reply) => {
                let phases = self.scheduler.phases();
                let _ = reply.send(self.instances.files_in_use(|key| phases.contains_key(key)));
            }
            Message::Ping(reply) => {
                let _ = reply.send(());
            }
        }
    }

    /// Gives the scheduler an event, and carries out what it decides.
    fn apply(&mut self, event: Event) {
        for action in self.scheduler.handle(self.epoch.elapsed(), event) {
            self.perform(action);
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Inspect { model, available, ram } => self.inspect(model, available, ram),
            Action::Sample(urgency) => {
                let sample = self.memory.sample(urgency, &self.instances);
                self.handle.mailbox.send_later(async { Message::Sampled(sample.await) });
            }
            Action::Spawn { instance, model } => self.start(instance, &model),
            Action::Defer { instance, waiter } => {
                if let Some(process) = self.instances.process_of(instance) {
                    info!("{waiter} waits for {process} to finish its turn");
                }
            }
            Action::Drain { instance, waiter } => {
                if let Some(process) = self.instances.process_of(instance) {
                    info!(
                        "{waiter} waits for {process} to finish its answers, and it gets no more"
                    );
                }
            }
            Action::Stop { instance, reason } => self.stop(instance, &reason),
            Action::Grant { request, instance } => {
                let grant = self.instances.grant(request, instance, self.scheduler.has_one_lease());
                self.reply(request, Ok(grant));
            }
            Action::Cleared => self.reservations.announce_clear(),
            Action::Accept(request) => self.reply(request, Ok(None)),
            Action::Refuse { request, model, refusal } => self.refuse(request, &model, refusal),
        }
    }

    fn reply(&mut self, request: RequestId, outcome: Result<Option<Grant>, Error>) {
        if let Some(reply) = self.replies.remove(&request) {
            let _ = reply.send(outcome);
        }
    }

    /// Answers a request with an error. A failure also goes into the status, and once into the log.
    fn refuse(&mut self, request: RequestId, process: &ProcessKey, refusal: Refusal) {
        let is_failure = errors::is_failure(&refusal);
        // Nobody waits for the answer to a preload.
        let is_skipped_preload = refusal == Refusal::NoRoom;
        let lacked_room = !matches!(refusal, Refusal::Failed(_));
        let error = errors::refusal(process, refusal, self.memory.readings());
        if is_failure {
            let is_new = self.status.note_failure(
                process,
                LastFailure { exit_code: 1, error: error.clone(), lacked_room },
            );
            if is_new {
                warn!("{error}");
            }
        } else if is_skipped_preload {
            warn!("{error}");
        }
        self.reply(request, Err(error));
    }

    /// Starts a section's preflight in the background.
    fn inspect(&self, process: ProcessKey, available: Available, ram: Option<Size>) {
        let catalog = self.handle.catalog();
        let preflight = self.handle.preflight.clone();
        preflight.planner().machine.busy_workers.send_replace(self.instances.busy_workers());
        let sockets = self.instances.launcher().sockets.clone();
        let own_ports = self.instances.command_ports();
        self.handle.mailbox.send_later(async move {
            sockets.repair().await;
            let Some(entry) = catalog.process(&process) else {
                let outcome = Err(catalog.not_found(&process));
                return Message::Event(Event::Inspected { model: process, outcome });
            };
            let checked = async {
                let plan = preflight.inspect(entry, &available, ram).await?;
                plan.check_port(&own_ports).await?;
                Ok(Box::new(plan))
            };
            Message::Inspected(entry.clone(), checked.await)
        });
    }

    /// Passes a preflight's outcome on. That of a section which has changed meanwhile is dropped,
    /// since another is on its way.
    fn on_inspection(&mut self, entry: &Entry, outcome: Result<Box<Plan>, Error>) {
        let process = entry.process_key();
        if !self.catalog.borrow().process(&process).is_some_and(|current| current.is_like(entry)) {
            return;
        }
        let profile = outcome.as_ref().map(|plan| plan.profile.clone()).map_err(Error::clone);
        if self.scheduler.awaits_inspection(&process)
            && let Ok(plan) = outcome
        {
            self.instances.keep_plan(process.clone(), plan);
        }
        self.apply(Event::Inspected { model: process, outcome: profile });
    }

    /// Starts an instance. If that fails, the scheduler learns of it as of any other exit.
    fn start(&mut self, instance: InstanceId, process: &ProcessKey) {
        let mailbox = self.handle.mailbox.clone();
        let report = move |report| mailbox.send(Message::Child(instance, report));
        let catalog = self.handle.catalog();
        match self.instances.start(instance, process, &catalog, self.memory.readings(), report) {
            Ok(()) => self.status.forget_failure(process),
            Err(error) => {
                let exit = Exit::failed_to_start(error);
                self.status.note_exit(instance, process, &exit);
                self.handle.mailbox.send(Message::Child(instance, Report::Exited(exit)));
            }
        }
    }

    fn stop(&mut self, instance: InstanceId, reason: &StopReason) {
        if let Some(saving) = self.instances.stop(instance, reason, &self.handle.catalog()) {
            self.handle.mailbox.send_later(async move {
                saving.await;
                Message::Saved(instance)
            });
        }
    }

    fn on_report(&mut self, instance: InstanceId, report: Report) {
        match report {
            Report::Started(pid) => self.instances.started(instance, pid, self.memory.readings()),
            Report::Progress(progress) => {
                self.instances.progressed(instance, progress, &self.status)
            }
            Report::Ready(ready) => {
                self.instances.ready(instance, *ready, &mut self.status);
                self.apply(Event::Ready(instance));
            }
            Report::Sleeping(is_sleeping) => self.status.set_sleeping(instance, is_sleeping),
            Report::Exited(exit) => {
                self.instances.exited(instance, &exit, &mut self.status);
                let is_out_of_memory = exit.oom.is_some();
                self.apply(Event::Exited { instance, error: exit.error, is_out_of_memory });
            }
        }
    }

    fn on_sample(&mut self, sample: MemorySample) {
        for event in self.memory.record(sample, &self.instances) {
            self.apply(event);
        }
        let cards = self.memory.readings().cards.iter();
        let in_use = cards.map(|reading| reading.card.capacity - reading.free).sum();
        self.instances.launcher().vram_in_use.send_replace(in_use);
        for (instance, held) in self.scheduler.measurements() {
            self.instances.note_held(instance, &held, self.memory.readings());
            self.instances.publish_health(instance, &self.status);
        }
    }

    /// Switches to a reloaded catalog. Only the processes that differ are touched, and one that was
    /// serving is started again.
    fn switch_catalog(&mut self, CatalogSwitch { catalog, changes }: CatalogSwitch) {
        self.catalog.send_replace(catalog.clone());
        self.handle.preflight.archive.set_whole_budget(catalog.whole_warm_disk());
        self.chats.forget_removed(&catalog);
        let active = self.scheduler.phases();
        for ProcessChange { process, is_removed, needs_restart, pin, ttl, turns } in changes {
            self.status.clear(&process);
            if !active.contains_key(&process) {
                continue;
            }
            if needs_restart && !is_removed && self.scheduler.is_serving(&process) {
                self.handle.preload_process(&process);
            }
            self.apply(Event::Changed { model: process, needs_restart, pin, ttl, turns });
        }
        self.status.announce_reload();
    }

    fn reserve(&mut self, reply: oneshot::Sender<Result<Reservation, Error>>) {
        let mailbox = self.handle.mailbox.clone();
        let on_drop = move || mailbox.send(Message::Unreserve);
        let reservation = self.reservations.begin(&self.handle.catalog(), &self.scheduler, on_drop);
        let is_granted = reservation.is_ok();
        let _ = reply.send(reservation);
        if is_granted {
            self.apply(Event::Reserve);
        }
    }

    fn unreserve(&mut self) {
        let to_restore = self.reservations.end();
        self.apply(Event::Unreserve);
        let gateway = self.handle.clone();
        tokio::spawn(async move {
            // `tune --write` has only just changed the file.
            let _ = gateway.reload().await;
            for section in &to_restore {
                gateway.preload(section);
            }
        });
    }

    /// Builds an overview. The scheduler never sees its readings, so it changes no decision.
    fn overview(&self, DeviceSnapshot { cards, host, devices }: DeviceSnapshot) -> Overview {
        let is_fresh = cards.is_some();
        let readings = self.memory.readings_with(cards, &self.instances);
        let room = self.scheduler.room_at(&readings.sample(), host.as_ref());
        if is_fresh {
            self.handle.preflight.forecasts.note_room(room.clone());
        }
        let mut waiting = overview::waiting(&self.scheduler, self.epoch.elapsed());
        for wait in &mut waiting {
            if let Some(progress) = self.instances.describe_download(&wait.model) {
                wait.reason = progress;
            }
        }
        Overview {
            devices: overview::occupancies(&readings, &devices, &self.instances),
            waiting,
            open_requests: overview::open_requests(&self.scheduler, &self.instances),
            time_left: self.scheduler.time_left(self.epoch.elapsed()),
            leaving: overview::leaving(&self.scheduler, &self.instances),
            room,
            slot_managers: overview::slot_managers(&self.instances),
            timeline: self.instances.timeline().clone(),
            is_reserved: self.reservations.is_active(),
        }
    }
}
