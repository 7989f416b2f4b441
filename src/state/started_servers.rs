//! The servers that only their `gateway.stop` ends, so that one gateway can stop what another left.
//!
//! A gateway keeps a record locked for as long as it has the server. The record holds no command:
//! whoever finds it takes that from the preset.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::running_gateways::random_key;
use super::store::{Store, Stored};
use crate::platform::fs::{is_locked, lock_but_keep_readable};
use crate::platform::guardian::AT_WORK_SUFFIX;

/// The lane of [`blocking::run`](crate::blocking::run) for these records.
pub const LANE: &str = StartedServer::FOLDER;

/// The record of one server that has been started and not yet stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartedServer {
    /// A hash of its `gateway.stop` and its variables.
    pub stop: u64,
    /// Its port, if the stop command is told that.
    pub port: Option<u16>,
    /// Whether the stop command is told its process id, which means nothing once that has gone.
    pub needs_pid: bool,
}

impl Stored for StartedServer {
    const FOLDER: &str = "servers";
    const FORMAT: u32 = 1;
}

/// A record that this process has locked. It stays on disk when this is dropped.
pub struct HeldRecord {
    pub path: PathBuf,
    pub lock: File,
}

impl HeldRecord {
    fn take(path: PathBuf) -> io::Result<Self> {
        let lock = File::open(&path)?;
        lock_but_keep_readable(&lock)?;
        Ok(Self { path, lock })
    }

    pub fn remove(self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Writes a new record, and locks it.
pub fn hold(store: &Store, record: &StartedServer) -> io::Result<HeldRecord> {
    let name = format!("{}.json", random_key()?);
    store.write(&name, record)?;
    HeldRecord::take(store.folder::<StartedServer>()?.join(name))
}

fn all(store: &Store) -> Vec<(PathBuf, StartedServer)> {
    let folder = store.folder::<StartedServer>();
    let entries = folder.and_then(fs::read_dir).into_iter().flatten().flatten();
    let read = |entry: fs::DirEntry| Some((entry.path(), store.read(entry.file_name().to_str()?)?));
    entries.filter_map(read).collect()
}

fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| is_locked(&file))
}

/// How many living gateways have a server that the same command stops as that of `record`.
pub fn count_held(store: &Store, record: &StartedServer) -> usize {
    let is_same = |other: &StartedServer| other == record && !record.needs_pid;
    all(store).iter().filter(|(path, other)| is_same(other) && is_held(path)).count()
}

/// Whether a killed gateway's guardian is running a stop command at this moment.
pub fn is_any_being_stopped(store: &Store) -> bool {
    let is_at_work = |path: &Path| path.to_string_lossy().ends_with(AT_WORK_SUFFIX);
    all(store).iter().any(|(path, _)| is_at_work(path) && is_held(path))
}

/// Locks and returns the records of the servers that killed gateways have left. It removes those
/// that cannot be stopped any more, or that a living gateway has started again.
pub fn take_abandoned(store: &Store) -> Vec<(HeldRecord, StartedServer)> {
    let mut abandoned = Vec::new();
    for (path, record) in all(store) {
        let Ok(held) = HeldRecord::take(path) else {
            continue;
        };
        if record.needs_pid || count_held(store, &record) > 1 {
            held.remove();
        } else {
            abandoned.push((held, record));
        }
    }
    abandoned
}
