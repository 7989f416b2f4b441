//! Saved conversations on disk. Every function here that touches a file blocks.
//!
//! `KEY-ID.slot` is the engine's file, and counts only beside a `KEY-ID.json` that has its checksum.
//! An `ID` that ends in `-start` is a session's first turn, which is kept for the sessions to come.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, RwLockReadGuard};
use xxhash_rust::xxh3::Xxh3;

use super::budget::{ArchiveFile, Limit, START_SUFFIX, to_remove};
use super::disk::TemporaryFile;
use super::signature::Signature;
use crate::base::units::Size;
use crate::platform::fs::{free_space, make_file_private, make_folder_private, open_file, touch};
use crate::state::store::{Store, Stored};

/// The most conversations that one section keeps. Each request is compared with all of them, and
/// each save lists them anew.
const MOST_SAVED: usize = 64;

/// A file that no record names, and that has not grown for this long, was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// The record of a saved conversation, as its `.json` file holds it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedConversation {
    /// The name of its two files, without their extensions.
    #[serde(skip)]
    pub name: String,
    pub signature: Arc<Signature>,
    /// All tokens in the `.slot` file.
    pub tokens: u64,
    /// Those of `tokens` that are not the reply's.
    pub prompt_tokens: u64,
    pub bytes: Size,
    /// The XXH3 hash of the `.slot` file.
    pub checksum: u64,
    /// The tokens at each checkpoint in the `.slot` file. It is empty where the engine saves none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checkpoints: Vec<u64>,
    /// The lengths, in tokens, of its latest prompts that ended with a message of the user's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub user_turns: Vec<u64>,
}

impl SavedConversation {
    /// Whether it is kept for its system prompt and tools, with which new sessions start.
    pub fn is_shared_start(&self) -> bool {
        self.name.ends_with(START_SUFFIX)
    }
}

impl Stored for SavedConversation {
    const FOLDER: &str = "warm";
    const FORMAT: u32 = 1;
}

/// The folder of saved conversations, which all sections share.
#[derive(Clone, Debug)]
pub struct Archive {
    store: Store,
    /// The bytes that all sections together may take.
    whole_budget: Arc<AtomicU64>,
    /// Each save that may outlast its engine holds it for reading.
    saves: Arc<RwLock<()>>,
}

/// A file that the engine is to write. Dropping it removes the file.
pub struct PendingFile {
    pub name: String,
    file: TemporaryFile,
}

impl PendingFile {
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Has it go into the archive as a shared start.
    pub fn name_as_shared_start(&mut self) {
        self.name += START_SUFFIX;
    }

    /// Removes it now, so that it no longer counts against the budget.
    pub async fn remove(self) {
        self.file.remove().await;
    }
}

fn name_prefix(key: u64) -> String {
    format!("{key:016x}-")
}

impl Archive {
    pub fn new(store: Store) -> Self {
        Self { store, whole_budget: Arc::default(), saves: Arc::default() }
    }

    /// Returns a guard for a save that may outlast its engine.
    pub async fn begin_save(&self) -> RwLockReadGuard<'_, ()> {
        self.saves.read().await
    }

    /// Waits until the saves have ended that hold such a guard.
    pub async fn until_saves_end(&self) {
        drop(self.saves.write().await);
    }

    /// Sets how much all sections together may take.
    pub fn set_whole_budget(&self, budget: Size) {
        self.whole_budget.store(budget.0, Ordering::Relaxed);
    }

    /// The folder's absolute path. It makes the folder if need be. The files hold all that was
    /// said, so only their owner may enter.
    pub fn folder(&self) -> io::Result<PathBuf> {
        let folder = std::path::absolute(self.store.folder::<SavedConversation>()?)?;
        make_folder_private(&folder)?;
        Ok(folder)
    }

    /// The path of a conversation's `.slot` file.
    pub fn path_of(&self, saved: &SavedConversation) -> io::Result<PathBuf> {
        Ok(self.folder()?.join(format!("{}.slot", saved.name)))
    }

    fn files(&self) -> Vec<ArchiveFile> {
        let entries = self.folder().and_then(fs::read_dir).into_iter().flatten().flatten();
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some(ArchiveFile {
                path: entry.path(),
                used: metadata.modified().ok()?,
                size: Size(metadata.len()),
            })
        };
        entries.filter_map(describe).collect()
    }

    /// Reads the records of `key`. It also removes the lone files that a crash has left.
    pub fn list(&self, key: u64) -> Vec<Arc<SavedConversation>> {
        let mut found = Vec::new();
        for ArchiveFile { path, used, .. } in self.files() {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let has_pair =
                ["slot", "json"].iter().all(|extension| path.with_extension(extension).exists());
            if !has_pair && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                let _ = fs::remove_file(path);
            } else if has_pair
                && name.starts_with(&name_prefix(key))
                && path.extension().is_some_and(|extension| extension == "json")
            {
                let saved: Option<SavedConversation> = self.store.read(&format!("{name}.json"));
                found.extend(saved.map(|saved| Arc::new(SavedConversation { name, ..saved })));
            }
        }
        found
    }

    /// Reads every record, with its key and the time at which its conversation was last used.
    pub fn all(&self) -> Vec<(u64, SavedConversation, SystemTime)> {
        let read = |ArchiveFile { path, used, .. }| {
            let name = path.file_name()?.to_str()?.strip_suffix(".slot")?.to_owned();
            let key = u64::from_str_radix(name.split_once('-')?.0, 16).ok()?;
            let saved: SavedConversation = self.store.read(&format!("{name}.json"))?;
            Some((key, SavedConversation { name, ..saved }, used))
        };
        self.files().into_iter().filter_map(read).collect()
    }

    /// Removes conversations until `more` fits both the `budget` of `key` and the whole budget.
    pub fn make_room(
        &self,
        key: u64,
        more: Size,
        budget: Size,
        outgrown: &[Arc<SavedConversation>],
    ) {
        let whole_budget = Size(self.whole_budget.load(Ordering::Relaxed)).max(budget);
        let most_own = if more > Size::ZERO { MOST_SAVED - 1 } else { MOST_SAVED };
        let own = Limit { prefix: &name_prefix(key), bytes: budget, count: most_own };
        let whole = Limit { prefix: "", bytes: whole_budget, count: usize::MAX };
        let outgrown: Vec<&str> = outgrown.iter().map(|saved| saved.name.as_str()).collect();
        for limit in [own, whole] {
            for path in to_remove(&self.files(), &limit, more, &outgrown) {
                remove_pair(path);
            }
        }
    }

    /// Names a new file of about `size`. It fails unless the disk has room for twice that: a cache
    /// must not be what fills it.
    pub fn pending_file(&self, key: u64, size: Size) -> io::Result<PendingFile> {
        let folder = self.folder()?;
        let free = free_space(&folder)?;
        if free < size + size {
            return Err(io::Error::other(format!("{} has only {free} free", folder.display())));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let name = format!("{}{now:x}", name_prefix(key));
        Ok(PendingFile { file: TemporaryFile::new(folder.join(format!("{name}.part"))), name })
    }

    /// Adds a file to the archive, if it is as long as its `record` says. This fills in the
    /// record's name and checksum.
    pub fn commit(
        &self,
        file: PendingFile,
        record: SavedConversation,
    ) -> io::Result<SavedConversation> {
        let (length, checksum) = length_and_checksum(file.path())?;
        if length != record.bytes || length == Size::ZERO {
            return Err(partly_written());
        }
        let saved = SavedConversation { name: file.name.clone(), checksum, ..record };
        make_file_private(file.path())?;
        fs::rename(file.path(), self.path_of(&saved)?)?;
        if !self.store.cache(&format!("{}.json", saved.name), &saved) {
            self.remove(&saved);
            return Err(io::Error::other("its record cannot be written; is the disk full?"));
        }
        Ok(saved)
    }

    /// Checks a conversation's file against its record. An engine would abort on a truncated file.
    pub fn verify(&self, saved: &SavedConversation) -> io::Result<()> {
        if length_and_checksum(&self.path_of(saved)?)? != (saved.bytes, saved.checksum) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its file is damaged"));
        }
        Ok(())
    }

    /// Makes a conversation the most recently used one.
    pub fn mark_used(&self, saved: &SavedConversation) -> io::Result<()> {
        touch(&self.path_of(saved)?)
    }

    /// Removes a conversation's two files.
    pub fn remove(&self, saved: &SavedConversation) {
        if let Ok(path) = self.path_of(saved) {
            remove_pair(&path);
        }
    }
}

/// The error for a file that is shorter than the engine says.
pub fn partly_written() -> io::Error {
    io::Error::other("the engine wrote only a part of it; is the disk full?")
}

fn remove_pair(path: &Path) {
    for extension in ["json", "slot"] {
        let _ = fs::remove_file(path.with_extension(extension));
    }
}

fn length_and_checksum(path: &Path) -> io::Result<(Size, u64)> {
    let mut file = open_file(path)?;
    let mut hasher = Xxh3::new();
    let mut length = 0;
    let mut buffer = vec![0; 1 << 18];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok((Size(length), hasher.digest())),
            count => {
                hasher.update(&buffer[..count]);
                length += count as u64;
            }
        }
    }
}
