//! Deleting a model or a sidecar from the cache, unless a running model uses it.

use std::path::{Path, PathBuf};

use tracing::info;

use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::models::hf_cache::{Companion, HubCache};
use crate::models::hub::removal::{files_that_go_with, remove_download};
use crate::models::paths::is_same_file;

/// The GGUF files of the processes that run or are about to.
pub type FilesInUse = Vec<(ProcessKey, PathBuf)>;

/// Deletes the cached model `name`, or only its `sidecar`. Returns whether there was any such file.
pub async fn remove(
    name: &str,
    sidecar: Option<Companion>,
    in_use: FilesInUse,
) -> Result<bool, Error> {
    let owned_name = name.to_owned();
    let work = move || remove_now(&owned_name, sidecar, &in_use);
    blocking::run("removal", DISK_TIMEOUT, work).await.unwrap_or_else(|| {
        let cause = format!("cannot delete {name}: the disk does not answer");
        Err(Error::retryable(cause, "check the disks and mounts that hold the models"))
    })
}

fn remove_now(name: &str, sidecar: Option<Companion>, in_use: &FilesInUse) -> Result<bool, Error> {
    let cache = HubCache::locate(|variable| std::env::var(variable).ok());
    let snapshot = cache.snapshot(name);
    let target = match sidecar {
        Some(kind) => snapshot.companion(kind, None),
        None => snapshot.weights(None),
    };
    let is_target = |file: &&String| target.is_some() && snapshot.weights(Some(file)) == target;
    let Some(first) = snapshot.files().iter().find(is_target) else {
        return Ok(false);
    };
    let folder = cache.folder(name).unwrap_or_default();
    for file in &files_that_go_with(first, &snapshot) {
        let link = snapshot.weights(Some(file)).unwrap_or_default();
        // A process may have opened it by way of an earlier commit, or of a link from elsewhere.
        let leads_to_it = |path: &Path| {
            (path.starts_with(&folder) && path.ends_with(file)) || is_same_file(path, &link)
        };
        if let Some((process, _)) = in_use.iter().find(|(_, path)| leads_to_it(path)) {
            let cause = format!("is in use: '{process}' runs on {file}");
            return Err(Error::permanent(cause, "unload it first").about_model(name));
        }
    }
    let freed = remove_download(&cache, name, Some(first))?;
    info!("deleted {first} of {name}, which frees {freed}");
    Ok(true)
}
