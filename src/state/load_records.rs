//! Experience on disk. A change is visible at once, and written soon after.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use super::store::{Store, Stored, unix_seconds};
use crate::blocking::{self, BRIEF_TIMEOUT, DISK_TIMEOUT, STATE_TIMEOUT, lock};
use crate::estimate::load_history::LoadHistory;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// After this long, settings that ran out of memory get another chance.
const SHORTAGE_LIFE: Duration = DAY.saturating_mul(7);
/// Each new build of the engine and each edit leaves records that nothing leads to any more.
const UNUSED_LIFE: Duration = DAY.saturating_mul(180);
const MOST_RECORDS: usize = 1000;
/// Every reply changes a record, and a disk need not hear of each.
const WRITE_INTERVAL: Duration = Duration::from_secs(1);

impl Stored for LoadHistory {
    const FOLDER: &str = "loads";
    const FORMAT: u32 = 1;
}

#[derive(Debug, Default)]
struct Memory {
    /// Each record as it was last read or written.
    on_disk: HashMap<u64, LoadHistory>,
    unwritten: HashMap<u64, LoadHistory>,
    has_writer: bool,
    has_changed: bool,
}

impl Memory {
    fn latest(&self, key: u64) -> LoadHistory {
        let latest = self.unwritten.get(&key).or(self.on_disk.get(&key));
        let mut experience = latest.cloned().unwrap_or_default();
        let is_old = |at: u64| (unix_seconds() as u64).saturating_sub(at) > SHORTAGE_LIFE.as_secs();
        experience.shortage.take_if(|shortage| is_old(shortage.unix_time));
        experience
    }
}

/// All calls to the disk share one lane, so that a read never overtakes a write.
#[derive(Clone, Debug)]
pub struct LoadRecords {
    store: Store,
    memory: Arc<Mutex<Memory>>,
}

fn name(key: u64) -> String {
    format!("{key:016x}.json")
}

impl LoadRecords {
    pub fn new(store: Store) -> Self {
        Self { store, memory: Arc::default() }
    }

    /// From the disk, where another process may have written it. If that hangs, from memory.
    pub async fn read(&self, key: u64) -> LoadHistory {
        let Self { store, memory } = self.clone();
        let refresh = move || {
            let experience = store.read(&name(key)).unwrap_or_default();
            lock(&memory).on_disk.insert(key, experience);
        };
        blocking::run(LoadHistory::FOLDER, STATE_TIMEOUT, refresh).await;
        lock(&self.memory).latest(key)
    }

    /// Changes a record, without waiting for the disk. One that [`read`](Self::read) has never
    /// got is left alone, since the change would replace what the disk holds.
    pub fn update(&self, key: u64, change: impl FnOnce(&mut LoadHistory)) {
        let mut memory = lock(&self.memory);
        if !memory.on_disk.contains_key(&key) {
            return;
        }
        let mut experience = memory.latest(key);
        change(&mut experience);
        memory.unwritten.insert(key, experience);
        memory.has_changed = true;
        if !std::mem::replace(&mut memory.has_writer, true) {
            tokio::spawn(self.clone().write_while_changing());
        }
    }

    async fn write_while_changing(self) {
        loop {
            {
                let mut memory = lock(&self.memory);
                memory.has_writer = std::mem::take(&mut memory.has_changed);
                if !memory.has_writer {
                    return;
                }
            }
            self.save().await;
            tokio::time::sleep(WRITE_INTERVAL).await;
        }
    }

    /// [`flush`](Self::flush), on another thread.
    pub async fn save(&self) {
        let records = self.clone();
        blocking::run(LoadHistory::FOLDER, BRIEF_TIMEOUT, move || records.flush()).await;
    }

    /// Writes every change. What cannot be written stays in memory.
    pub fn flush(&self) {
        let records = lock(&self.memory).unwritten.clone();
        for (key, experience) in records {
            if self.store.cache(&name(key), &experience) {
                let mut memory = lock(&self.memory);
                memory.unwritten.retain(|other, latest| *other != key || *latest != experience);
                memory.on_disk.insert(key, experience);
            }
        }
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
        if rank < MOST_RECORDS && written.elapsed().unwrap_or_default() < UNUSED_LIFE {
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
    let write = |key, experience: &LoadHistory, age: Duration| {
        assert!(store.cache(&name(key), experience));
        let file = fs::File::open(folder.join(name(key))).unwrap();
        file.set_modified(SystemTime::now() - age).unwrap();
    };
    let exists = |key| folder.join(name(key)).exists();
    let plain = LoadHistory::default();
    let tuned = Some(crate::estimate::load_history::Tuned { cpu_moe: 3, free: Default::default() });
    write(0, &LoadHistory { tuned, ..plain.clone() }, DAY * 900);
    write(1, &plain, DAY * 181);
    write(2, &plain, DAY * 179);
    prune(&store);
    assert_eq!([0, 1, 2].map(exists), [true, false, true]);

    (3..1003).for_each(|key| write(key, &plain, DAY));
    prune(&store);
    assert_eq!([0, 2, 3, 1002].map(exists), [true, false, true, true]);
}
