//! What is known of this machine's speed, on disk: its RAM's bandwidth, and its replies.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::stamp::fingerprint;
use super::store::{Store, Stored};
use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::estimate::speed::bandwidth::PLAUSIBLE;
use crate::estimate::speed::record::{SpeedRecord, Timing};
use crate::estimate::speed::work::SectionWork;
use crate::platform::{cpu, ram};

/// The most replies that wait for a state folder that cannot be written.
const MOST_UNWRITTEN: usize = 64;

/// The measured bandwidth of RAM.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RamRecord {
    /// In GB/s.
    pub bandwidth: f64,
    /// Whether the machine was busy meanwhile, so that the figure may be too low.
    pub is_disturbed: bool,
    pub unix_time: u64,
}

impl Stored for RamRecord {
    const FOLDER: &str = "bandwidths";
    const FORMAT: u32 = 1;
}

impl Stored for SpeedRecord {
    const FOLDER: &str = "speeds";
    const FORMAT: u32 = 1;
}

/// Both records, as they were last seen.
#[derive(Clone, Debug, Default)]
pub struct KnownSpeeds {
    pub ram: Option<RamRecord>,
    pub replies: Arc<SpeedRecord>,
}

#[derive(Debug, Default)]
struct SpeedCache {
    /// What the disk holds, with `unwritten` added.
    known: KnownSpeeds,
    unwritten: Vec<(Arc<SectionWork>, Timing)>,
}

/// A handle to this machine's records.
#[derive(Clone, Debug)]
pub struct SpeedRecords {
    store: Store,
    cache: Arc<Mutex<SpeedCache>>,
    /// Held while the files are read or written.
    disk: Arc<Mutex<()>>,
}

/// The name of this machine's files. Another processor or more RAM starts afresh, and machines that
/// share a home folder keep apart.
fn file_name() -> String {
    let ram_gib = ram::installed().map(|size| size.in_gib().round() as u64);
    let threads = std::thread::available_parallelism().ok();
    format!("{:016x}.json", fingerprint(&(cpu::name(), threads, ram_gib)))
}

impl SpeedRecords {
    pub fn new(store: Store) -> Self {
        Self { store, cache: Arc::default(), disk: Arc::default() }
    }

    /// What is in memory. It is empty before the first [`sync`](Self::sync).
    pub fn known(&self) -> KnownSpeeds {
        self.cache.lock().known.clone()
    }

    /// Adds a reply or a trial. It is visible at once, and written along with the load histories.
    pub fn learn(&self, work: Arc<SectionWork>, timing: Timing) {
        let mut cache = self.cache.lock();
        Arc::make_mut(&mut cache.known.replies).learn(&work, timing);
        if cache.unwritten.len() == MOST_UNWRITTEN {
            cache.unwritten.remove(0);
        }
        cache.unwritten.push((work, timing));
    }

    /// Runs [`sync`](Self::sync) on another thread.
    pub async fn refresh(self) {
        blocking::run(SpeedRecord::FOLDER, BRIEF_TIMEOUT, move || self.sync()).await;
    }

    /// Writes the new replies, if there are any. It blocks.
    pub fn flush(&self) {
        // A write that is under way has taken its replies already, and must be waited for.
        if self.disk.is_locked() || !self.cache.lock().unwritten.is_empty() {
            self.sync();
        }
    }

    /// Reads the records, which another process may have written, and writes the new replies on
    /// top of them. It blocks.
    pub fn sync(&self) {
        let _disk = self.disk.lock();
        let name = file_name();
        let ram: Option<RamRecord> = self.store.read(&name);
        let mut record: SpeedRecord = self.store.read(&name).unwrap_or_default();
        let mut new = std::mem::take(&mut self.cache.lock().unwritten);
        for (work, timing) in &new {
            record.learn(work, *timing);
        }
        if !new.is_empty() && self.store.cache(&name, &record) {
            new.clear();
        }
        let mut cache = self.cache.lock();
        for (work, timing) in &cache.unwritten {
            record.learn(work, *timing);
        }
        new.append(&mut cache.unwritten);
        new.drain(..new.len().saturating_sub(MOST_UNWRITTEN));
        cache.unwritten = new;
        cache.known.replies = Arc::new(record);
        cache.known.ram = ram.filter(|ram| PLAUSIBLE.contains(&ram.bandwidth)).or(cache.known.ram);
    }

    /// Stores RAM's bandwidth. It blocks.
    pub fn remember_ram(&self, ram: RamRecord) {
        self.store.cache(&file_name(), &ram);
        self.cache.lock().known.ram = Some(ram);
    }
}
