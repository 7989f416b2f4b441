//! The files of a section whose `hf-repo` is not downloaded yet, known by their headers on the hub.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::files::{Files, HeaderCache, RemoteFile};
use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::config::policy::Variables;
use crate::llama::options::is_true;
use crate::models::hub::client::Hub;
use crate::models::hub::headers::RemoteHeaders;
use crate::models::hub::listing::Listing;
use crate::models::hub::repo::RepoId;
use crate::models::hub::wanted::{RemoteGguf, files_for};
use crate::state::stamp::fingerprint;
use crate::state::store::Store;

/// How long the hub may take to list a section's repositories.
const LISTING_TIMEOUT: Duration = Duration::from_secs(20);

/// The variables that mean `offline`: that of the hub's tools, and that of older engines.
const OFFLINE_VARIABLES: [&str; 2] = ["HF_HUB_OFFLINE", "LLAMA_OFFLINE"];

/// A section's variables and its `hf-token`, which decide the hub and the account.
type HubKey = (Variables, Option<String>);

/// Opens a section's files wherever they are. It lists each repository and reads each header once,
/// so it is for one command or one download.
pub struct FileOpener {
    local: HeaderCache,
    remote: RemoteHeaders,
    hubs: Mutex<HashMap<HubKey, Arc<Hub>>>,
}

impl FileOpener {
    /// `store` keeps the remote headers for later runs.
    pub fn new(store: Store) -> Self {
        Self {
            local: HeaderCache::default(),
            remote: RemoteHeaders::new(store),
            hubs: Mutex::default(),
        }
    }

    /// The files as far as they are on this machine. It never asks the hub.
    pub async fn open_local(&self, invocation: &Invocation) -> Files {
        self.open_with(invocation, Vec::new()).await
    }

    /// The files, with the hub's headers for those that are yet to be downloaded. Fails only if it
    /// needs the hub, and that cannot be asked or has no such files.
    pub async fn open(&self, invocation: &Invocation) -> Result<Files, Error> {
        let local = self.open_local(invocation).await;
        if !local.awaits_download {
            return Ok(local);
        }
        let hub = self.hub(invocation).await?;
        let wanted = in_time(files_for(&invocation.effective_options(), &hub)).await?;
        let remote = try_join_all(wanted.iter().map(|gguf| self.read(&hub, gguf))).await?;
        Ok(self.open_with(invocation, remote).await)
    }

    /// Lists a repository on the hub that `invocation` would download from.
    pub async fn list(
        &self,
        repo: &RepoId,
        invocation: &Invocation,
    ) -> Result<Arc<Listing>, Error> {
        in_time(self.hub(invocation).await?.list(repo)).await
    }

    /// The hub that `invocation` would download from. Fails if it is to stay offline.
    pub async fn hub(&self, invocation: &Invocation) -> Result<Arc<Hub>, Error> {
        let options = invocation.effective_options();
        let is_on =
            |name: &str| invocation.variable(name).and_then(|text| is_true(&text)) == Some(true);
        if options.switch("offline") == Some(true) || OFFLINE_VARIABLES.into_iter().any(is_on) {
            return Err(Error::permanent(
                "the hub is not asked while `offline`, HF_HUB_OFFLINE or LLAMA_OFFLINE is on",
                "turn that off, or name a model that is downloaded",
            ));
        }
        let token = options.text("hf-token").map(str::to_owned);
        let key = (invocation.variables.clone(), token.clone());
        let mut hubs = self.hubs.lock().await;
        if let Some(hub) = hubs.get(&key) {
            return Ok(hub.clone());
        }
        let invocation = invocation.clone();
        let open = move || Hub::open(|name| invocation.variable(name), token.as_deref());
        let timed_out = Error::retryable(
            "the stored Hugging Face token cannot be read in time",
            "check the disk or mount that holds the cache, or set HF_TOKEN",
        );
        let hub = Arc::new(blocking::run("hub token", DISK_TIMEOUT, open).await.ok_or(timed_out)??);
        hubs.insert(key, hub.clone());
        Ok(hub)
    }

    async fn read(&self, hub: &Hub, gguf: &RemoteGguf) -> Result<RemoteFile, Error> {
        let paths: Vec<&str> = gguf.parts.iter().map(|part| part.path.as_str()).collect();
        Ok(RemoteFile {
            purpose: gguf.purpose,
            header: Arc::new(self.remote.read(hub, gguf).await?),
            size: gguf.parts.iter().map(|part| part.size).sum(),
            id: fingerprint(&(gguf.listing.repo.as_str(), paths)),
        })
    }

    async fn open_with(&self, invocation: &Invocation, remote: Vec<RemoteFile>) -> Files {
        let mut headers = self.local.clone();
        let invocation = invocation.clone();
        // The caller is waiting for exactly these files, so a slow disk is no reason to give up.
        blocking::compute(move || headers.open_with(&invocation, &remote)).await
    }
}

/// Gives up on a listing after [`LISTING_TIMEOUT`].
async fn in_time<T>(listing: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(LISTING_TIMEOUT, listing).await.map_err(|_| {
        Error::retryable(
            format!("the hub has not answered in {} s", LISTING_TIMEOUT.as_secs()),
            "check the network, HF_ENDPOINT and any proxy, and try again",
        )
    })?
}
