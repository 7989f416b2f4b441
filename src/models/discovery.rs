//! Finding the models that no section names, in the hub's cache and in `--models-dir`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use tracing::warn;

use super::folder::sorted_entries;
use crate::blocking::{self, lock};
use crate::config::ini::sections::Discovered;

/// The models of one folder. What does not answer keeps the models that it had at the last scan.
#[derive(Default)]
pub struct Discovery {
    /// For each file or subfolder.
    last_scan: Mutex<BTreeMap<PathBuf, Vec<Discovered>>>,
}

impl Discovery {
    /// Reads each entry of `folder` by itself, since one may be a link to a dead mount.
    pub async fn scan(
        &self,
        folder: &Path,
        models_in: fn(&Path) -> Vec<Discovered>,
        timeout: Duration,
    ) -> io::Result<Vec<Discovered>> {
        if let Some(entries) = read(folder, sorted_entries, timeout).await.transpose()? {
            let reads = entries.iter().map(|entry| read(entry, models_in, timeout));
            let found = blocking::all(reads).await;
            let mut last_scan = lock(&self.last_scan);
            let mut earlier = std::mem::take(&mut *last_scan);
            for (entry, models) in entries.into_iter().zip(found) {
                let models = models.or_else(|| earlier.remove(&entry)).unwrap_or_default();
                last_scan.insert(entry, models);
            }
        }
        Ok(lock(&self.last_scan).values().flatten().cloned().collect())
    }
}

async fn read<T: Send + 'static>(path: &Path, work: fn(&Path) -> T, limit: Duration) -> Option<T> {
    let owned = path.to_owned();
    let lane = format!("scan {}", path.display());
    let result = blocking::run(lane, limit, move || work(&owned)).await;
    if result.is_none() {
        warn!(
            "{} does not answer, so new models there are missed; check its mount",
            path.display()
        );
    }
    result
}
