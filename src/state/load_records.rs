//! The [`LoadHistory`] of each model on disk. A change is visible at once, and written soon after.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::command_records::CommandRecords;
use super::speed_records::SpeedRecords;
use super::store::{Store, Stored};
use crate::blocking::{self, BRIEF_TIMEOUT, DISK_TIMEOUT, STATE_TIMEOUT};
use crate::estimate::load_history::LoadHistory;
use crate::platform::clock::unix_seconds;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long running out of memory is remembered. Then the same settings get another chance.
const OOM_LIFETIME: Duration = DAY.saturating_mul(7);
/// How long an unused record is kept. Each new build of the engine and each edit of the preset
/// leaves records whose key never comes up again.
const UNUSED_LIFETIME: Duration = DAY.saturating_mul(180);
const MOST_RECORDS: usize = 1000;
/// The pause between two writes. Every reply changes a record, and not each is worth a write.
const WRITE_INTERVAL: Duration = Duration::from_secs(1);

impl Stored for LoadHistory {
    const FOLDER: &str = "loads";
    const FORMAT: u32 = 1;
}

/// The records in memory, by their keys.
#[derive(Debug, Default)]
struct RecordCache {
    /// Each record as it was last read or written.
    on_disk: HashMap<u64, LoadHistory>,
    /// The records that have changed since.
    unwritten: HashMap<u64, LoadHistory>,
    /// Whether the task that writes changes is running.
    has_writer: bool,
    /// Whether a record has changed since that task last looked.
    has_changed: bool,
}

impl RecordCache {
    /// The newest version of a record, without an out-of-memory failure that has expired.
    fn latest(&self, key: u64) -> LoadHistory {
        let latest = self.unwritten.get(&key).or(self.on_disk.get(&key));
        let mut history = latest.cloned().unwrap_or_default();
        let now = unix_seconds() as u64;
        history.last_oom.take_if(|oom| now.saturating_sub(oom.unix_time) > OOM_LIFETIME.as_secs());
        history
    }
}

/// A handle to the load histories. All of its reads and writes share one lane of
/// [`blocking::run`], so that a read never overtakes a write.
#[derive(Clone, Debug)]
pub struct LoadRecords {
    store: Store,
    cache: Arc<Mutex<RecordCache>>,
    /// What all loads together have shown of the machine's speed.
    pub speeds: SpeedRecords,
    /// What the loads of other servers have shown.
    pub commands: CommandRecords,
}

fn file_name(key: u64) -> String {
    format!("{key:016x}.json")
}

impl LoadRecords {
    pub fn new(store: Store) -> Self {
        Self {
            speeds: SpeedRecords::new(store.clone()),
            commands: CommandRecords::new(store.clone()),
            store,
            cache: Arc::default(),
        }
    }

    /// Reads a record from the disk, where another process may have written it. If the disk
    /// hangs, it returns what is in memory.
    pub async fn read(&self, key: u64) -> LoadHistory {
        let Self { store, cache, .. } = self.clone();
        let refresh = move || {
            let history = store.read(&file_name(key)).unwrap_or_default();
            cache.lock().on_disk.insert(key, history);
        };
        blocking::run(LoadHistory::FOLDER, STATE_TIMEOUT, refresh).await;
        self.cache.lock().latest(key)
    }

    /// Changes a record, without waiting for the disk. One that [`read`](Self::read) has never
    /// got is left alone, since the change would replace what the disk holds.
    pub fn update(&self, key: u64, change: impl FnOnce(&mut LoadHistory)) {
        let mut cache = self.cache.lock();
        if !cache.on_disk.contains_key(&key) {
            return;
        }
        let mut history = cache.latest(key);
        change(&mut history);
        cache.unwritten.insert(key, history);
        cache.has_changed = true;
        if !cache.has_writer {
            cache.has_writer = true;
            tokio::spawn(self.clone().write_while_changing());
        }
    }

    /// Writes the changes once in each interval, and ends after an interval without any.
    async fn write_while_changing(self) {
        loop {
            {
                let mut cache = self.cache.lock();
                if !cache.has_changed {
                    cache.has_writer = false;
                    return;
                }
                cache.has_changed = false;
            }
            self.save().await;
            tokio::time::sleep(WRITE_INTERVAL).await;
        }
    }

    /// Runs [`flush`](Self::flush) on another thread.
    pub async fn save(&self) {
        let records = self.clone();
        blocking::run(LoadHistory::FOLDER, BRIEF_TIMEOUT, move || records.flush()).await;
    }

    /// Writes every change, and blocks meanwhile. What cannot be written stays in memory.
    pub fn flush(&self) {
        let unwritten = self.cache.lock().unwritten.clone();
        for (key, history) in unwritten {
            let is_written = self.store.cache(&file_name(key), &history);
            if !is_written {
                continue;
            }
            let mut cache = self.cache.lock();
            // It may have changed again during the write.
            if cache.unwritten.get(&key) == Some(&history) {
                cache.unwritten.remove(&key);
            }
            cache.on_disk.insert(key, history);
        }
        self.speeds.flush();
        self.commands.flush();
    }

    /// Prunes the folder now, and then once a day.
    pub async fn prune_daily(self) {
        loop {
            let store = self.store.clone();
            blocking::run("pruning", DISK_TIMEOUT, move || prune(&store)).await;
            tokio::time::sleep(DAY).await;
        }
    }
}

/// Removes the records that have long gone unused, and the oldest of too many. A load or a reply
/// rewrites its record. What `tune` has measured is always kept, and so is another format.
fn prune(store: &Store) {
    let entries = store.folder::<LoadHistory>().and_then(fs::read_dir);
    let mut files: Vec<(SystemTime, fs::DirEntry)> = (entries.into_iter().flatten().flatten())
        .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry)))
        .collect();
    files.sort_by_key(|(written, _)| std::cmp::Reverse(*written));
    for (rank, (written, entry)) in files.iter().enumerate() {
        if rank < MOST_RECORDS && written.elapsed().unwrap_or_default() < UNUSED_LIFETIME {
            continue;
        }
        let record = store.read::<LoadHistory>(&entry.file_name().to_string_lossy());
        if record.is_some_and(|record| record.tuned.is_none() && record.sweep.is_none()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[test]
fn pruning_keeps_the_recent_and_the_tuned() {
    let state = tempfile::tempdir().unwrap();
    let store = Store::at(Some(state.path().to_owned()));
    let folder = store.folder::<LoadHistory>().unwrap();
    let write = |key, history: &LoadHistory, age: Duration| {
        assert!(store.cache(&file_name(key), history));
        let file = fs::File::open(folder.join(file_name(key))).unwrap();
        file.set_modified(SystemTime::now() - age).unwrap();
    };
    let exists = |key| folder.join(file_name(key)).exists();
    let plain = LoadHistory::default();
    let tuned = Some(crate::estimate::load_history::Tuned { cpu_moe: 3, free: Default::default() });
    write(0, &LoadHistory { tuned, ..plain.clone() }, DAY * 900);
    write(1, &plain, DAY * 181);
    write(2, &plain, DAY * 179);
    prune(&store);
    assert_eq!([0, 1, 2].map(exists), [true, false, true]);

    for key in 3..1003 {
        write(key, &plain, DAY);
    }
    prune(&store);
    assert_eq!([0, 2, 3, 1002].map(exists), [true, false, true, true]);
}
