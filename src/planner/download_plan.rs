//! Which of a section's files have yet to come from the hub, and the plan of their download.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::warn;

use crate::backend::llama::invocation::Invocation;
use crate::base::error::{Error, ErrorKind};
use crate::blocking::{self, DISK_TIMEOUT};
use crate::catalog::files::Files;
use crate::catalog::remote::FileOpener;
use crate::download::thread;
use crate::models::hf_cache::{Companion, HubCache};
use crate::models::hub::client::Hub;
use crate::models::hub::download::Download;
use crate::models::hub::wanted::{RemoteGguf, files_for};
use crate::models::locate::{FilePurpose, locate};
use crate::state::store::Store;

/// How long a model that can do without a companion waits to learn whether the hub has one.
const COMPANION_TIMEOUT: Duration = Duration::from_secs(3);

/// The files that a section takes from the hub, and that are not in the cache.
#[derive(Clone, Debug, Default)]
pub struct MissingFiles {
    /// Those that `hf-repo` and `hf-repo-draft` stand for.
    needed: Vec<FilePurpose>,
    /// The companions that it asks for by name. Its repository need not have them.
    optional: Vec<FilePurpose>,
}

impl MissingFiles {
    /// Looks into the cache, and so may block.
    pub fn of(invocation: &Invocation) -> Self {
        let options = invocation.effective_options();
        let is_set = |key| options.text(key).is_some_and(|value| !value.is_empty());
        let mut missing = Self::default();
        if is_set("hf-repo") {
            missing.needed.push(FilePurpose::Weights);
            if options.switch("mmproj-auto") == Some(true) {
                missing.optional.push(FilePurpose::Projector);
            }
            let mut spec_types = options.text("spec-type").unwrap_or_default().split(',');
            if spec_types.any(|name| Companion::for_spec_type(name).is_some()) {
                missing.optional.push(FilePurpose::Draft);
            }
        }
        if is_set("hf-repo-draft") {
            missing.needed.push(FilePurpose::Draft);
        }
        if missing.needed.is_empty() {
            return missing;
        }
        let located = locate(&options, &HubCache::locate(|name| invocation.variable(name)));
        for file in located.weights.iter().chain(&located.others) {
            missing.needed.retain(|purpose| *purpose != file.purpose);
            missing.optional.retain(|purpose| *purpose != file.purpose);
        }
        missing
    }

    /// Whether `gguf` is one of them.
    fn include(&self, gguf: &RemoteGguf) -> bool {
        self.needed.contains(&gguf.purpose) || self.optional.contains(&gguf.purpose)
    }
}

/// The files on the hub that a section is waiting for.
pub struct FoundOnHub {
    hub: Arc<Hub>,
    ggufs: Vec<RemoteGguf>,
    /// The section's files as they will be, by their headers on the hub.
    pub files: Files,
}

/// Asks the hub for the files that sections lack.
pub struct HubLookup {
    store: Store,
    /// The revisions of the sections for which the hub has none of the companions that they ask for.
    without_companions: Mutex<HashSet<u64>>,
}

impl HubLookup {
    /// `store` keeps the remote headers.
    pub fn new(store: Store) -> Self {
        Self { store, without_companions: Mutex::default() }
    }

    /// Finds the `missing` files of a section at `revision`. `None` if it can load as it is.
    pub async fn find(
        &self,
        invocation: &Invocation,
        missing: &MissingFiles,
        revision: u64,
    ) -> Result<Option<FoundOnHub>, Error> {
        let lookup = || thread::run(look_up(self.store.clone(), invocation.clone()));
        if !missing.needed.is_empty() {
            return lookup().await.map(Some).map_err(as_bad_request);
        }
        if missing.optional.is_empty() || self.without_companions.lock().contains(&revision) {
            return Ok(None);
        }
        let Ok(Ok(found)) = timeout(COMPANION_TIMEOUT, lookup()).await else {
            return Ok(None);
        };
        if found.ggufs.iter().any(|gguf| missing.include(gguf)) {
            return Ok(Some(found));
        }
        self.without_companions.lock().insert(revision);
        Ok(None)
    }
}

async fn look_up(store: Store, invocation: Invocation) -> Result<FoundOnHub, Error> {
    let opener = FileOpener::new(store);
    let files = opener.open(&invocation).await?;
    let hub = opener.hub(&invocation).await?;
    let ggufs = files_for(&invocation.effective_options(), &hub).await?;
    Ok(FoundOnHub { hub, ggufs, files })
}

/// Keeps a repository that is not found from looking like a route that is not, with its 404.
pub fn as_bad_request(error: Error) -> Error {
    if error.kind == ErrorKind::NotFound {
        return Error { kind: ErrorKind::Permanent, ..error };
    }
    error
}

/// A download for which the disk has room.
pub struct DownloadPlan {
    pub hub: Arc<Hub>,
    pub download: Download,
}

impl DownloadPlan {
    pub async fn new(hub: Arc<Hub>, ggufs: &[RemoteGguf]) -> Result<Self, Error> {
        let download = Download::prepare(&hub, ggufs).await?;
        Ok(Self { hub, download })
    }

    /// Fetches the files on the thread for downloads. Dropping the future pauses it.
    pub async fn run(self: &Arc<Self>) -> Result<(), Error> {
        let plan = self.clone();
        for file in thread::run(async move { plan.download.run(&plan.hub).await }).await? {
            warn!("the hub has changed {file}, so a model that needs it will download it again");
        }
        Ok(())
    }
}

/// The download of one section's files.
pub struct SectionDownload {
    pub plan: Arc<DownloadPlan>,
    invocation: Invocation,
    ggufs: Vec<RemoteGguf>,
}

impl SectionDownload {
    /// Fails if the disk has no room.
    pub async fn new(found: FoundOnHub, invocation: Invocation) -> Result<Self, Error> {
        let FoundOnHub { hub, ggufs, .. } = found;
        let plan = Arc::new(DownloadPlan::new(hub, &ggufs).await?);
        Ok(Self { plan, invocation, ggufs })
    }

    /// Fails unless the section now finds what has been fetched. It would otherwise be downloaded
    /// again and again.
    pub async fn confirm(&self) -> Result<(), Error> {
        let invocation = self.invocation.clone();
        let lane = format!("confirm {:?}", invocation.options.text("hf-repo"));
        let missing = blocking::run(lane, DISK_TIMEOUT, move || MissingFiles::of(&invocation));
        match missing.await {
            Some(missing) if !self.ggufs.iter().any(|gguf| missing.include(gguf)) => Ok(()),
            _ => Err(Error::retryable(
                "its files have arrived, but the cache does not show them",
                "check the cache's disk, and that no other program changes that repository's folder",
            )),
        }
    }
}
