//! Running downloads a few at a time, and telling of their progress.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Semaphore, broadcast};
use tokio::time::sleep;

use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::base::units::Size;
use crate::planner::download_plan::DownloadPlan;

/// How many downloads run at once. Each has several connections, and buffers for them.
const MOST_AT_ONCE: usize = 3;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Whom a download is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The sections that run in this process.
    Process(ProcessKey),
    /// The name that `POST /models` was given.
    Request(String),
}

/// What has happened to a download.
#[derive(Clone, Debug)]
pub enum DownloadEvent {
    Started,
    /// How far each file has come, by its URL.
    Progress(BTreeMap<String, FileProgress>),
    Finished,
    Paused,
    Failed(Error),
    Removed,
}

impl DownloadEvent {
    /// The last event of a download. Its `outcome` is `None` if it was paused.
    pub fn ending(outcome: &Option<Result<(), Error>>) -> Self {
        match outcome {
            Some(Ok(())) => Self::Finished,
            Some(Err(error)) => Self::Failed(error.clone()),
            None => Self::Paused,
        }
    }
}

/// How many of a file's bytes have arrived.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FileProgress {
    pub done: u64,
    pub total: u64,
}

/// One download that runs, or waits to.
pub struct Job {
    owner: Owner,
    plan: Arc<DownloadPlan>,
    is_queued: AtomicBool,
}

impl Job {
    pub fn new(owner: Owner, plan: Arc<DownloadPlan>) -> Self {
        Self { owner, plan, is_queued: AtomicBool::new(true) }
    }

    /// What it is doing, as the reason why a request waits.
    pub fn describe(&self) -> String {
        let download = &self.plan.download;
        if self.is_queued.load(Ordering::Relaxed) {
            return "its download waits for others to finish".to_owned();
        }
        if download.is_waiting() {
            return "another download is fetching the same file".to_owned();
        }
        let total = download.total();
        let percent = download.done().0.saturating_mul(100) / total.0.max(1);
        format!("it is downloading: {percent}% of {total}")
    }

    /// How much it has yet to fetch.
    pub fn remaining(&self) -> Size {
        self.plan.download.total() - self.plan.download.done()
    }

    fn progress(&self) -> BTreeMap<String, FileProgress> {
        let mut files = BTreeMap::new();
        for each in &self.plan.download.files {
            let mut url = self.plan.hub.url_of(&each.listing, &each.file);
            // A mirror's address may hold a password. An HTTP URL can always do without.
            let _ = (url.set_username(""), url.set_password(None));
            let progress = FileProgress { done: each.progress.done(), total: each.file.size.0 };
            files.insert(url.into(), progress);
        }
        files
    }
}

/// What all downloads share.
pub struct Runner {
    places: Semaphore,
    events: broadcast::Sender<(Owner, DownloadEvent)>,
    /// What has arrived of each unfinished download, and its whole size.
    progress: Mutex<BTreeMap<Owner, (Size, Size)>>,
}

impl Runner {
    pub fn new() -> Self {
        Self {
            places: Semaphore::new(MOST_AT_ONCE),
            events: broadcast::Sender::new(256),
            progress: Mutex::default(),
        }
    }

    pub fn subscribe(&self) -> broadcast::Receiver<(Owner, DownloadEvent)> {
        self.events.subscribe()
    }

    /// What has arrived of a download, and its whole size. `None` until it has had a place.
    pub fn progress_of(&self, owner: &Owner) -> Option<(Size, Size)> {
        self.progress.lock().get(owner).copied()
    }

    pub fn announce(&self, owner: Owner, event: DownloadEvent) {
        match &event {
            DownloadEvent::Progress(files) => {
                let done = files.values().map(|file| Size(file.done)).sum();
                let total = files.values().map(|file| Size(file.total)).sum();
                self.progress.lock().insert(owner.clone(), (done, total));
            }
            DownloadEvent::Finished | DownloadEvent::Removed => {
                self.progress.lock().remove(&owner);
            }
            DownloadEvent::Started | DownloadEvent::Paused | DownloadEvent::Failed(_) => {}
        }
        let _ = self.events.send((owner, event));
    }

    /// Waits for a place, and then fetches the job's files. Dropping the future pauses it.
    pub async fn run(&self, job: &Job) -> Result<(), Error> {
        let _place = self.places.acquire().await;
        job.is_queued.store(false, Ordering::Relaxed);
        let mut announced = BTreeMap::new();
        let mut announce_news = || {
            let progress = job.progress();
            if progress != announced {
                announced = progress.clone();
                self.announce(job.owner.clone(), DownloadEvent::Progress(progress));
            }
        };
        let mut fetching = std::pin::pin!(job.plan.run());
        loop {
            announce_news();
            tokio::select! {
                outcome = &mut fetching => return outcome.map(|()| announce_news()),
                () = sleep(PROGRESS_INTERVAL) => {}
            }
        }
    }
}
