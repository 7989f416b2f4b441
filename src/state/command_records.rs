//! What each command has been seen to take of the cards.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::store::{Store, Stored};
use crate::base::devices::Available;
use crate::base::ids::PoolId;
use crate::base::units::Size;
use crate::blocking::{self, STATE_TIMEOUT};

/// How many runs count. A server that allocates at its first request shows little in a run without
/// one, and a peak that was really another program's must not count for ever.
const KEPT_RUNS: usize = 8;

/// The latest runs of one command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommandHistory {
    /// The most that each run has held of each card, the latest run last.
    pub runs: Vec<Available>,
}

impl Stored for CommandHistory {
    const FOLDER: &str = "commands";
    const FORMAT: u32 = 1;
}

impl CommandHistory {
    /// The most that any run has held of a card. `None` if none was measured there.
    pub fn peak(&self, pool: &PoolId) -> Option<Size> {
        self.runs.iter().filter_map(|run| run.get(pool).copied()).max()
    }

    /// This history with one more run.
    pub fn with_run(&self, peaks: Available) -> Self {
        let kept = &self.runs[self.runs.len().saturating_sub(KEPT_RUNS - 1)..];
        Self { runs: [kept, &[peaks]].concat() }
    }
}

/// A handle to the commands' histories. A change is visible at once, and written soon after.
#[derive(Clone, Debug)]
pub struct CommandRecords {
    store: Store,
    /// The records that have changed since they were last written.
    unwritten: Arc<Mutex<HashMap<u64, CommandHistory>>>,
    /// Held while files are written, so that an older version never replaces a newer one.
    disk: Arc<Mutex<()>>,
}

fn file_name(key: u64) -> String {
    format!("{key:016x}.json")
}

impl CommandRecords {
    pub fn new(store: Store) -> Self {
        Self { store, unwritten: Arc::default(), disk: Arc::default() }
    }

    pub async fn read(&self, key: u64) -> CommandHistory {
        if let Some(history) = self.unwritten.lock().get(&key) {
            return history.clone();
        }
        let store = self.store.clone();
        let read = move || store.read(&file_name(key));
        blocking::run(CommandHistory::FOLDER, STATE_TIMEOUT, read)
            .await
            .flatten()
            .unwrap_or_default()
    }

    /// Replaces a record, without waiting for the disk.
    pub fn replace(&self, key: u64, history: CommandHistory) {
        self.unwritten.lock().insert(key, history);
        let records = self.clone();
        tokio::spawn(blocking::run(CommandHistory::FOLDER, STATE_TIMEOUT, move || records.flush()));
    }

    /// Writes every change, and blocks meanwhile. What cannot be written stays in memory.
    pub fn flush(&self) {
        let _disk = self.disk.lock();
        let changed = self.unwritten.lock().clone();
        for (key, history) in changed {
            if self.store.cache(&file_name(key), &history) {
                self.unwritten.lock().retain(|other, latest| *other != key || *latest != history);
            }
        }
    }
}

#[test]
fn a_peak_counts_for_some_runs_and_is_stored_in_format_1() {
    let pool = PoolId::from("GPU-1");
    let run = |bytes| Available::from([(pool.clone(), Size(bytes))]);
    let mut history = CommandHistory::default().with_run(run(9));
    assert_eq!(serde_json::to_string(&history).unwrap(), r#"{"runs":[{"GPU-1":9}]}"#);
    for _ in 0..KEPT_RUNS {
        assert_eq!(history.peak(&pool), Some(Size(9)));
        history = history.with_run(run(2));
    }
    assert_eq!((history.peak(&pool), history.peak(&"other".into())), (Some(Size(2)), None));
}
