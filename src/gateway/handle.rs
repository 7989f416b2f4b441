//! How the rest of the program talks to the gateway's task.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::overview::Overview;
use super::reservation::Reservation;
use super::sections::Switch;
use super::status::{Change, Status, StatusReader};
use super::{Grant, Message, errors, reload};
use crate::backend::llama::warm::slot_manager::SlotManager;
use crate::backend::llama::warm::stats::{WarmStats, WarmStatsByProcess};
use crate::backend::recent_output::RecentOutput;
use crate::backend::upstream::Upstream;
use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, ModelName, ProcessKey, RequestId};
use crate::base::usage::TokenUsage;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::planner::forecast::Forecast;
use crate::planner::preflight::Preflight;
use crate::schedule::messages::{Demand, Ending, Event};

type Outbox = mpsc::UnboundedSender<Message>;

static REQUESTS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct Handle {
    pub(super) catalog: watch::Receiver<Arc<Catalog>>,
    pub(super) rejection: watch::Sender<Option<Error>>,
    pub(super) reloads: mpsc::UnboundedSender<reload::Order>,
    pub(super) outbox: Outbox,
    pub recent_output: RecentOutput,
    pub(super) view: StatusReader,
    pub(super) tallies: WarmStatsByProcess,
    pub(super) preflight: Arc<Preflight>,
}

impl Handle {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    /// For each section. One that takes too long has an earlier forecast, or an empty one.
    pub async fn forecasts(&self) -> HashMap<ModelName, Arc<Forecast>> {
        self.preflight.forecasts(&self.catalog()).await
    }

    /// Reads the preset and the folders of models again. Fails if the file as a whole is unusable.
    pub async fn reload(&self) -> Result<(), Error> {
        let (order, outcome) = oneshot::channel();
        let _ = self.reloads.send(order);
        outcome.await.unwrap_or_else(|_| Err(errors::shutting_down()))
    }

    /// Why the file as it is now is not in use.
    pub fn rejection(&self) -> Option<Error> {
        self.rejection.borrow().clone()
    }

    pub(super) fn note_rejection(&self, error: Option<Error>) {
        self.rejection.send_replace(error);
    }

    /// Returns once the gateway has switched to it.
    pub(super) async fn replace_catalog(&self, switch: Switch) {
        let mut catalog = self.catalog.clone();
        catalog.mark_unchanged();
        let _ = self.outbox.send(Message::Catalog(switch));
        let _ = catalog.changed().await;
    }

    /// Waits until the model serves. Dropping the future gives up its place in the queue.
    pub async fn lease(
        &self,
        model: &ProcessKey,
        may_load: bool,
        client: Option<ClientId>,
    ) -> Result<Lease, Error> {
        let demand = if may_load { Demand::Use } else { Demand::UseIfLoaded };
        let (request, granted) = self.ask(model, demand, client);
        let ticket = Ticket { request, ending: Ending::Abandoned, outbox: self.outbox.clone() };
        let (instance, upstream, slot_manager) =
            granted.await?.ok_or_else(errors::shutting_down)?;
        Ok(Lease { upstream, slot_manager, instance, ticket })
    }

    /// Of the processes that a section may run in: one that is there already, or else the first.
    pub fn prefer_running(&self, mut processes: Vec<ProcessKey>) -> ProcessKey {
        let is_running = |process| {
            processes.len() > 1 && !matches!(self.view.status(process), Status::Unloaded(_))
        };
        let chosen = processes.iter().position(is_running).unwrap_or(0);
        processes.swap_remove(chosen)
    }

    pub fn process_of(&self, section: &ModelName) -> ProcessKey {
        self.prefer_running(self.catalog().processes_of(section))
    }

    /// Returns once the load has passed its checks, not when it is done.
    pub async fn load(&self, section: &ModelName) -> Result<(), Error> {
        self.ask(&self.process_of(section), Demand::Load, None).1.await.map(drop)
    }

    /// Loads the model if it fits beside what is there. The log tells how it went.
    pub fn preload(&self, section: &ModelName) {
        self.preload_process(&self.process_of(section));
    }

    pub(super) fn preload_process(&self, process: &ProcessKey) {
        drop(self.ask(process, Demand::Preload, None));
    }

    pub fn unload(&self, section: &ModelName) {
        for process in self.catalog().processes_of(section) {
            let _ = self.outbox.send(Message::Event(Event::Unload(process)));
        }
    }

    pub fn note_chat(&self, section: &ModelName) {
        let _ = self.outbox.send(Message::Chatted(section.clone()));
    }

    /// The section that `name` stands for.
    pub async fn resolve(&self, name: &str) -> Result<Arc<Entry>, Error> {
        if !self.catalog().means_current(name) {
            return self.catalog().find(name).cloned();
        }
        let (changes, mut current) = (self.changes(), self.call(Message::Current).await?);
        // A title may be asked for a moment before the first turn of its conversation.
        if let Some(mut changes) = changes.filter(|_| current.is_none()) {
            let _ = tokio::time::timeout(Duration::from_secs(2), changes.recv()).await;
            current = self.call(Message::Current).await?;
        }
        self.catalog().find(&current.ok_or_else(errors::none_current)?).cloned()
    }

    pub fn warm_tally(&self, section: &ModelName) -> Option<WarmStats> {
        self.tallies.get(&self.process_of(section))
    }

    /// Fails if somebody else has the cards.
    pub async fn reserve(&self) -> Result<Reservation, Error> {
        self.call(Message::Reserve).await?
    }

    pub async fn overview(&self, may_wake_cards: bool) -> Result<Overview, Error> {
        self.call(|reply| Message::Look { may_wake_cards, reply }).await
    }

    /// Returns once the scheduler's loop has come round.
    pub async fn ping(&self) -> Result<(), Error> {
        self.call(Message::Ping).await
    }

    async fn call<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<T>) -> Message,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.outbox.send(message(reply));
        answer.await.map_err(|_| errors::shutting_down())
    }

    pub fn shut_down(&self, grace: Duration) {
        let _ = self.outbox.send(Message::Event(Event::Shutdown { grace }));
    }

    /// To be shown. It may be out of date at once, so it never decides a start or a stop.
    pub fn status(&self, section: &ModelName) -> Status {
        self.view.status(&self.process_of(section))
    }

    pub fn status_of_process(&self, process: &ProcessKey) -> Status {
        self.view.status(process)
    }

    pub fn warm_stats_of_process(&self, process: &ProcessKey) -> Option<WarmStats> {
        self.tallies.get(process)
    }

    /// Ends when the gateway does.
    pub fn changes(&self) -> Option<broadcast::Receiver<Change>> {
        self.view.changes()
    }

    fn ask(
        &self,
        model: &ProcessKey,
        demand: Demand,
        client: Option<ClientId>,
    ) -> (RequestId, impl Future<Output = Result<Option<Grant>, Error>> + use<>) {
        let request = RequestId(REQUESTS.fetch_add(1, Ordering::Relaxed));
        let (reply, outcome) = oneshot::channel();
        let model = model.clone();
        let _ = self.outbox.send(Message::Request { request, model, demand, client, reply });
        (request, async { outcome.await.unwrap_or_else(|_| Err(errors::shutting_down())) })
    }
}

/// Made before the wait, so that a request is accounted for however and whenever it ends.
struct Ticket {
    request: RequestId,
    ending: Ending,
    outbox: Outbox,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (request, ending) = (self.request, self.ending);
        let _ = self.outbox.send(Message::Event(Event::Left { request, ending }));
    }
}

/// While this lives, the instance is not stopped. It belongs in the response's body.
pub struct Lease {
    pub upstream: Upstream,
    pub slot_manager: Option<Arc<SlotManager>>,
    instance: InstanceId,
    ticket: Ticket,
}

impl Lease {
    /// A whole answer has come, so the model is not in a crash loop.
    pub fn mark_answered(&mut self, timings: Option<TokenUsage>, has_called_tool: bool) {
        if let Some(timings) = timings {
            let _ = self.ticket.outbox.send(Message::Answered(
                self.ticket.request,
                self.instance,
                timings,
            ));
        }
        self.ticket.ending = if has_called_tool { Ending::CalledTool } else { Ending::Answered };
    }

    pub fn report_unreachable(&self) {
        let _ = self.ticket.outbox.send(Message::Event(Event::Unreachable(self.instance)));
    }
}
