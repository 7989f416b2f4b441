//! Finding the models that no section names, in the hub's cache and in `--models-dir`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::warn;

use super::folder::sorted_entries;
use crate::blocking;
use crate::config::merge::DiscoveredModel;

/// The scanner of one folder. An entry that does not answer in time keeps the models that it had at
/// the last scan.
#[derive(Default)]
pub struct Discovery {
    /// The models that each file or subfolder had.
    last_scan: Mutex<BTreeMap<PathBuf, Vec<DiscoveredModel>>>,
}

impl Discovery {
    /// Lists the models that `models_in` finds in the entries of `folder`. Each entry is read by
    /// itself, since one may be a link to a dead mount.
    pub async fn scan(
        &self,
        folder: &Path,
        models_in: fn(&Path) -> Vec<DiscoveredModel>,
        timeout: Duration,
    ) -> io::Result<Vec<DiscoveredModel>> {
        if let Some(entries) = read_in_time(folder, sorted_entries, timeout).await.transpose()? {
            let reads = entries.iter().map(|entry| read_in_time(entry, models_in, timeout));
            let found = blocking::all(reads).await;
            let mut last_scan = self.last_scan.lock();
            let mut earlier = std::mem::take(&mut *last_scan);
            for (entry, models) in entries.into_iter().zip(found) {
                let models = models.or_else(|| earlier.remove(&entry)).unwrap_or_default();
                last_scan.insert(entry, models);
            }
        }
        Ok(self.last_scan.lock().values().flatten().cloned().collect())
    }
}

/// Runs `work` on another thread. If it takes too long, this logs a warning and returns `None`.
async fn read_in_time<T: Send + 'static>(
    path: &Path,
    work: fn(&Path) -> T,
    timeout: Duration,
) -> Option<T> {
    let owned = path.to_owned();
    let lane = format!("scan {}", path.display());
    let result = blocking::run(lane, timeout, move || work(&owned)).await;
    if result.is_none() {
        warn!(
            "{} does not answer, so new models there are missed; check its mount",
            path.display()
        );
    }
    result
}
