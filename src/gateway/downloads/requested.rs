//! The downloads that `POST /models` has asked for, until they finish or are removed.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::runner::{DownloadEvent, Job, Owner, Runner};
use super::unfinished::{Unfinished, UnfinishedDownloads};
use super::wanted::WantedModel;
use crate::base::error::Error;
use crate::blocking::{self, STATE_TIMEOUT};
use crate::catalog::Catalog;
use crate::config::command_line::CommandLine;
use crate::download::partial::on_disk;
use crate::planner::download_plan::DownloadPlan;
use crate::state::store::Store;

/// How many there may be: running, queued, paused and failed together.
const MOST_UNFINISHED: usize = 32;

/// One download that has not finished.
#[derive(Clone)]
pub struct RequestedDownload {
    pub record: Unfinished,
    /// Why its last attempt failed. `None` if that was paused, or is under way.
    pub error: Option<Error>,
    attempt: Option<Attempt>,
}

impl RequestedDownload {
    /// Whether it runs, or waits for its turn to.
    pub fn is_active(&self) -> bool {
        self.attempt.is_some()
    }
}

/// The handles on the task of an active download.
#[derive(Clone, Default)]
struct Attempt {
    stop: CancellationToken,
    /// Cancelled by the task, as its last step.
    ended: CancellationToken,
}

/// The owner of all requested downloads.
pub struct RequestedDownloads {
    pub runner: Arc<Runner>,
    pub(super) store: Store,
    /// The engine's flags that the gateway was given, such as `--hf-token` and `--offline`.
    pub(super) command_line: CommandLine,
    all: Mutex<BTreeMap<String, RequestedDownload>>,
    /// Held while a download is added or removed, so that those happen one at a time.
    pub changing: tokio::sync::Mutex<()>,
}

impl RequestedDownloads {
    /// Reads which downloads an earlier run has left unfinished, and so may block. They stay paused.
    pub fn open(runner: Arc<Runner>, store: Store, command_line: CommandLine) -> Self {
        let UnfinishedDownloads(records) =
            store.read(UnfinishedDownloads::FILE).unwrap_or_default();
        let paused =
            |(name, record)| (name, RequestedDownload { record, error: None, attempt: None });
        let all = Mutex::new(records.into_iter().map(paused).collect());
        Self { runner, store, command_line, all, changing: tokio::sync::Mutex::default() }
    }

    /// All of them, by their names.
    pub fn all(&self) -> BTreeMap<String, RequestedDownload> {
        self.all.lock().clone()
    }

    pub fn get(&self, name: &str) -> Option<RequestedDownload> {
        self.all.lock().get(name).cloned()
    }

    /// Starts or resumes a download, and returns once its files are found and the disk has room.
    /// `on_arrival` runs when they are there, before that is announced.
    pub async fn start(
        self: &Arc<Self>,
        wanted: WantedModel,
        catalog: Arc<Catalog>,
        on_arrival: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Error> {
        let _changing = self.changing.lock().await;
        let WantedModel { name, sidecars, .. } = wanted.clone();
        self.check_room_for(&name)?;
        let (hub, ggufs) =
            wanted.find(catalog, self.command_line.clone(), self.store.clone()).await?;
        let folder = hub.cache_folder(&ggufs[0].listing.repo)?;
        let plan = Arc::new(DownloadPlan::new(hub, &ggufs).await?);
        let record =
            on_disk(folder.path.clone(), move || Ok(Unfinished::new(folder, &ggufs, &sidecars)));
        let mut record = record.await.map_err(|error| error.explain("cannot download"))?;

        let attempt = Attempt::default();
        let mut all = self.all.lock();
        if let Some(earlier) = all.remove(&name) {
            record.absorb(earlier.record);
        }
        let download = RequestedDownload { record, error: None, attempt: Some(attempt.clone()) };
        all.insert(name.clone(), download);
        tokio::spawn(self.clone().run(name, plan, attempt, on_arrival));
        Ok(())
    }

    fn check_room_for(&self, name: &str) -> Result<(), Error> {
        let all = self.all.lock();
        match all.get(name) {
            Some(download) if download.is_active() => {
                let next_step = "GET /models/sse shows its progress";
                Err(Error::permanent("is already downloading", next_step).about_model(name))
            }
            None if all.len() >= MOST_UNFINISHED => Err(Error::retryable(
                format!("{MOST_UNFINISHED} downloads are unfinished, which is the limit"),
                "let one finish, or remove one with DELETE /models",
            )),
            _ => Ok(()),
        }
    }

    /// The task of one attempt.
    async fn run(
        self: Arc<Self>,
        name: String,
        plan: Arc<DownloadPlan>,
        attempt: Attempt,
        on_arrival: impl Future<Output = ()>,
    ) {
        let _ended = attempt.ended.drop_guard();
        let owner = Owner::Request(name.clone());
        let job = Job::new(owner.clone(), plan);
        info!("downloading {} for {name}", job.remaining());
        self.runner.announce(owner.clone(), DownloadEvent::Started);
        self.save().await;
        let outcome = attempt.stop.run_until_cancelled(self.runner.run(&job)).await;
        match &outcome {
            Some(Ok(())) => {
                info!("{name} is downloaded");
                on_arrival.await;
                self.all.lock().remove(&name);
            }
            Some(Err(error)) => {
                warn!("{name} is not downloaded: {error}");
                self.note_end(&name, Some(error.clone()));
            }
            None => {
                info!("the download of {name} is paused");
                self.note_end(&name, None);
            }
        }
        self.runner.announce(owner, DownloadEvent::ending(&outcome));
        self.save().await;
    }

    fn note_end(&self, name: &str, error: Option<Error>) {
        if let Some(download) = self.all.lock().get_mut(name) {
            download.attempt = None;
            download.error = error;
        }
    }

    /// Pauses a download, and returns once it has stopped. Returns whether it was active.
    pub async fn pause(&self, name: &str) -> bool {
        let Some(attempt) = self.get(name).and_then(|download| download.attempt) else {
            return false;
        };
        attempt.stop.cancel();
        attempt.ended.cancelled().await;
        true
    }

    /// Stops a download, deletes what it has fetched, and forgets it. Returns whether there was one.
    pub async fn discard(self: &Arc<Self>, name: &str) -> Result<bool, Error> {
        self.pause(name).await;
        let Some(RequestedDownload { record, .. }) = self.get(name) else {
            return Ok(false);
        };
        let discarded = on_disk(record.folder().to_owned(), move || record.discard()).await;
        discarded.map_err(|error| error.explain(&format!("cannot delete {name}")))?;
        self.all.lock().remove(name);
        self.save().await;
        Ok(true)
    }

    /// Writes the records. If that fails, a download can still be resumed after a restart, but is
    /// not listed until then.
    async fn save(self: &Arc<Self>) {
        let downloads = self.clone();
        let write = move || {
            let records = downloads.all().into_iter().map(|(name, each)| (name, each.record));
            downloads
                .store
                .cache(UnfinishedDownloads::FILE, &UnfinishedDownloads(records.collect()))
        };
        blocking::run("unfinished downloads", STATE_TIMEOUT, write).await;
    }
}
