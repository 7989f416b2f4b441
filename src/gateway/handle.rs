//! How the rest of the program talks to the gateway's task.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::downloads::removal::FilesInUse;
use super::downloads::requested::RequestedDownloads;
use super::errors;
use super::instances::Grant;
use super::message::{Caller, Mailbox, Message, ReloadOrder};
use super::names;
use super::overview::Overview;
use super::reservation::Reservation;
use super::sections::CatalogSwitch;
use super::status::{Change, Status, StatusReader};
use crate::backend::llama::warm::slot_manager::SlotManager;
use crate::backend::llama::warm::stats::{WarmStats, WarmStatsByProcess};
use crate::backend::recent_output::RecentOutput;
use crate::backend::upstream::Upstream;
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ModelName, ProcessKey, RequestId};
use crate::base::usage::TokenUsage;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::config::server::ServerKind;
use crate::planner::forecast::Forecast;
use crate::planner::preflight::Preflight;
use crate::schedule::messages::{Demand, Event, RequestEnding};

/// How long a request for `current` waits for a first chat model. A conversation's title may be
/// asked for a moment before its first turn.
const FIRST_CHAT_TIMEOUT: Duration = Duration::from_secs(2);

static NEXT_REQUEST: AtomicU64 = AtomicU64::new(0);

/// A handle on the gateway's task. It is cheap to clone.
#[derive(Clone)]
pub struct Handle {
    pub(super) catalog: watch::Receiver<Arc<Catalog>>,
    /// Why the last reload failed, if it did.
    pub(super) rejection: watch::Sender<Option<Error>>,
    pub(super) reloads: mpsc::UnboundedSender<ReloadOrder>,
    pub(super) mailbox: Mailbox,
    pub recent_output: RecentOutput,
    /// The downloads of `POST /models`.
    pub downloads: Arc<RequestedDownloads>,
    pub(super) status: StatusReader,
    pub(super) warm_stats: WarmStatsByProcess,
    pub(super) preflight: Arc<Preflight>,
}

impl Handle {
    /// The catalog that is in use now.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    /// What each section is expected to take. One that takes too long to size has an earlier
    /// forecast, or an empty one.
    pub async fn forecasts(&self) -> HashMap<ModelName, Arc<Forecast>> {
        self.preflight.forecasts(&self.catalog()).await
    }

    /// Reads the preset and the folders of models again. Fails if the file as a whole is unusable.
    pub async fn reload(&self) -> Result<(), Error> {
        let (order, outcome) = oneshot::channel();
        let _ = self.reloads.send(order);
        outcome.await.unwrap_or_else(|_| Err(errors::shutting_down()))
    }

    /// Why the preset on disk is not the one in use. `None` if it is.
    pub fn rejection(&self) -> Option<Error> {
        self.rejection.borrow().clone()
    }

    pub(super) fn note_rejection(&self, error: Option<Error>) {
        self.rejection.send_replace(error);
    }

    /// Hands over a reloaded catalog, and returns once the gateway has switched to it.
    pub(super) async fn replace_catalog(&self, switch: CatalogSwitch) {
        let mut catalog = self.catalog.clone();
        catalog.mark_unchanged();
        self.mailbox.send(Message::Catalog(switch));
        let _ = catalog.changed().await;
    }

    /// Waits until `process` serves, and leases it. This is where a request waits for a load or a
    /// swap. Dropping the future gives up its place in the queue.
    pub async fn lease(
        &self,
        process: &ProcessKey,
        may_load: bool,
        caller: Option<Caller>,
    ) -> Result<Lease, Error> {
        let demand = if may_load { Demand::Use } else { Demand::UseIfLoaded };
        let (request, granted) = self.submit(process, demand, caller);
        let guard = RequestGuard {
            request,
            ending: RequestEnding::Abandoned,
            mailbox: self.mailbox.clone(),
        };
        let Grant { instance, upstream, slot_manager } =
            granted.await?.ok_or_else(errors::shutting_down)?;
        Ok(Lease { upstream, slot_manager, instance, guard })
    }

    /// Chooses among the processes that a section may run in: one that runs, or else the first.
    pub fn prefer_running(&self, mut processes: Vec<ProcessKey>) -> ProcessKey {
        let is_running = |process| {
            processes.len() > 1 && !matches!(self.status.status(process), Status::Unloaded(_))
        };
        let chosen = processes.iter().position(is_running).unwrap_or(0);
        processes.swap_remove(chosen)
    }

    /// The process that runs a section now, or that would.
    pub fn process_of(&self, section: &ModelName) -> ProcessKey {
        self.prefer_running(self.catalog().processes_of(section))
    }

    /// Starts a load. Returns once that has passed its checks, not when it is done.
    pub async fn load(&self, section: &ModelName) -> Result<(), Error> {
        if self.is_peer(section) {
            return Ok(());
        }
        let (_, accepted) = self.submit(&self.process_of(section), Demand::Load, None);
        accepted.await?;
        Ok(())
    }

    /// Loads the model if it fits beside what is there. The log tells how it went.
    pub fn preload(&self, section: &ModelName) {
        if !self.is_peer(section) {
            self.preload_process(&self.process_of(section));
        }
    }

    /// Whether a section runs elsewhere, so that there is nothing to load.
    fn is_peer(&self, section: &ModelName) -> bool {
        self.catalog.borrow().get(section).is_some_and(|entry| entry.kind() == ServerKind::Peer)
    }

    pub(super) fn preload_process(&self, process: &ProcessKey) {
        let (_request, _outcome) = self.submit(process, Demand::Preload, None);
    }

    /// Stops every process that a section may run in, once its answers are finished.
    pub fn unload(&self, section: &ModelName) {
        for process in self.catalog().processes_of(section) {
            self.unload_process(process);
        }
    }

    pub fn unload_process(&self, process: ProcessKey) {
        self.mailbox.send(Message::Event(Event::Unload(process)));
    }

    /// Makes `section` the chat model last used.
    pub fn note_chat(&self, section: &ModelName) {
        self.mailbox.send(Message::Chatted(section.clone()));
    }

    /// The section that `name` stands for.
    pub async fn resolve(&self, name: &str) -> Result<Arc<Entry>, Error> {
        let name = &*names::respell(&self.catalog(), name);
        if self.catalog().named(name).is_none()
            && self.downloads.get(name).is_some_and(|download| download.is_active())
        {
            return Err(errors::downloading(name));
        }
        if !self.catalog().means_current(name) {
            return self.catalog().find(name).cloned();
        }
        let changes = self.changes();
        let mut current = self.call(Message::Current).await?;
        if current.is_none()
            && let Some(mut changes) = changes
        {
            let _ = tokio::time::timeout(FIRST_CHAT_TIMEOUT, changes.recv()).await;
            current = self.call(Message::Current).await?;
        }
        self.catalog().find(&current.ok_or_else(errors::none_current)?).cloned()
    }

    /// What warm return has gained a section.
    pub fn warm_stats(&self, section: &ModelName) -> Option<WarmStats> {
        self.warm_stats.get(&self.process_of(section))
    }

    /// Reserves the GPUs for a measurement. Fails if somebody else has them.
    pub async fn reserve(&self) -> Result<Reservation, Error> {
        self.call(Message::Reserve).await?
    }

    /// The whole state now. Without `may_wake_cards`, the last reading of the cards is used.
    pub async fn overview(&self, may_wake_cards: bool) -> Result<Overview, Error> {
        self.call(|reply| Message::Overview { may_wake_cards, reply }).await
    }

    /// The GGUF files of the processes that run or are about to.
    pub(super) async fn files_in_use(&self) -> Result<FilesInUse, Error> {
        self.call(Message::FilesInUse).await
    }

    /// Checks that the gateway's task still handles messages.
    pub async fn ping(&self) -> Result<(), Error> {
        self.call(Message::Ping).await
    }

    /// Sends a message, and waits for its reply.
    async fn call<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<T>) -> Message,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.mailbox.send(message(reply));
        answer.await.map_err(|_| errors::shutting_down())
    }

    /// Begins the shutdown. Answers that are still open after `grace` are cut.
    pub fn shut_down(&self, grace: Duration) {
        self.mailbox.send(Message::Event(Event::Shutdown { grace }));
    }

    /// A section's status, to be shown. It may be out of date at once.
    pub fn status(&self, section: &ModelName) -> Status {
        self.status.status(&self.process_of(section))
    }

    pub fn status_of_process(&self, process: &ProcessKey) -> Status {
        self.status.status(process)
    }

    pub fn warm_stats_of_process(&self, process: &ProcessKey) -> Option<WarmStats> {
        self.warm_stats.get(process)
    }

    /// Subscribes to the changes of status, until the gateway ends.
    pub fn changes(&self) -> Option<broadcast::Receiver<Change>> {
        self.status.changes()
    }

    /// Sends a request to the scheduler. It stays in the queue even if the future is dropped.
    fn submit(
        &self,
        process: &ProcessKey,
        demand: Demand,
        caller: Option<Caller>,
    ) -> (RequestId, impl Future<Output = Result<Option<Grant>, Error>> + use<>) {
        let request = RequestId(NEXT_REQUEST.fetch_add(1, Ordering::Relaxed));
        let (reply, outcome) = oneshot::channel();
        let process = process.clone();
        self.mailbox.send(Message::Request { request, process, demand, caller, reply });
        (request, async { outcome.await.unwrap_or_else(|_| Err(errors::shutting_down())) })
    }
}

/// Tells the scheduler that a request has ended, when it is dropped. It is made before the wait, so
/// that this happens however and whenever the request ends.
struct RequestGuard {
    request: RequestId,
    ending: RequestEnding,
    mailbox: Mailbox,
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let event = Event::Left { request: self.request, ending: self.ending };
        self.mailbox.send(Message::Event(event));
    }
}

/// A request's right to use an instance, which is not stopped while this lives. It belongs in the
/// response's body.
pub struct Lease {
    pub upstream: Upstream,
    /// `None` if the instance keeps no conversations warm.
    pub slot_manager: Option<Arc<SlotManager>>,
    instance: InstanceId,
    guard: RequestGuard,
}

impl Lease {
    /// Records that a whole answer has come, which shows that the model is not in a crash loop.
    pub fn mark_answered(&mut self, usage: Option<TokenUsage>, has_called_tool: bool) {
        if let Some(usage) = usage {
            self.guard.mailbox.send(Message::Answered(self.guard.request, self.instance, usage));
        }
        self.guard.ending =
            if has_called_tool { RequestEnding::CalledTool } else { RequestEnding::Answered };
    }

    /// Tells the scheduler that the instance takes no connections, so that it is replaced.
    pub fn report_unreachable(&self) {
        self.guard.mailbox.send(Message::Event(Event::Unreachable(self.instance)));
    }
}
