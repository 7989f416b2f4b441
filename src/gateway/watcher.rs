//! Noticing that a file has changed.
//!
//! Files are polled, because inotify misses one that is mounted into a container. The polling is
//! on other threads, so that it neither wakes nor blocks the gateway's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::state::stamp::{Stamp, fingerprint};

/// The time between two polls. An edit applies when two polls in a row agree, so within twice this.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// How many threads the files are spread over by their folders, besides the preset's own. A dead
/// mount stops the thread that polls it.
const MAX_THREADS: u64 = 64;

/// A poll runs until a file changes, however long that takes.
const NO_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Files, as they were when they were last read. `None` for one that was not there.
pub type Stamps = BTreeMap<PathBuf, Option<Stamp>>;

/// Returns the stamps that the files have now. One that does not answer counts as not there.
pub async fn stat_files(paths: BTreeSet<PathBuf>) -> Stamps {
    let stat = |path: PathBuf| async move {
        let owned = path.clone();
        let lane = format!("stamp {}", path.display());
        (path, blocking::run(lane, BRIEF_TIMEOUT, move || Stamp::of(&owned)).await.flatten())
    };
    blocking::all(paths.into_iter().map(stat)).await.into_iter().collect()
}

/// Returns the files that have changed from `applied` and have come to rest, with their stamps.
pub async fn until_changed(applied: &Stamps, preset: &Path) -> Stamps {
    let mut groups: BTreeMap<Option<u64>, Stamps> = BTreeMap::new();
    for (path, stamp) in applied {
        let group = (path != preset).then(|| fingerprint(&path.parent()) % MAX_THREADS);
        groups.entry(group).or_default().insert(path.clone(), *stamp);
    }
    // The threads end when these are dropped.
    let mut still_wanted = Vec::new();
    let mut polls = FuturesUnordered::new();
    for (group, files) in groups {
        let (sender, receiver) = channel();
        still_wanted.push(sender);
        let lane = format!("watch {group:?}");
        polls.push(blocking::run(lane, NO_TIMEOUT, move || poll(&files, &receiver)));
    }
    match polls.next().await {
        Some(changed) => changed.unwrap_or_default(),
        None => std::future::pending().await,
    }
}

/// Polls until some files have changed and come to rest, or until the sender of `still_wanted` is
/// dropped. It judges each file by itself, so that a model still being copied holds up no edit.
fn poll(applied: &Stamps, still_wanted: &Receiver<()>) -> Stamps {
    let mut seen = applied.clone();
    let mut changed = Stamps::new();
    while changed.is_empty() {
        let waited = still_wanted.recv_timeout(POLL_INTERVAL);
        if waited != Err(RecvTimeoutError::Timeout) {
            break;
        }
        for (path, before) in &mut seen {
            let now = Stamp::of(path);
            if now == *before && applied.get(path) != Some(&now) {
                changed.insert(path.clone(), now);
            }
            *before = now;
        }
    }
    changed
}
