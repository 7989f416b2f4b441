//! Saved conversations on disk. Every function here blocks.
//!
//! `KEY-ID.slot` is the engine's file, and counts only beside a `KEY-ID.json` that has its checksum.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::disk::Temporary;
use super::signature::Signature;
use crate::base::units::Size;
use crate::platform::fs::{free_space, open_file};
use crate::state::store::{Store, Stored};

/// In a section's own `slot-save-path`, the gateway's names start with this.
pub const LINK_PREFIX: &str = "warmbunk-";

/// For one section. Each request is compared with all of them, and each save lists them anew.
const MOST_SAVED: usize = 64;

/// A file that no record names, and that has not grown for this long, was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// Of its two files, without their endings.
    #[serde(skip)]
    pub name: String,
    pub signature: Arc<Signature>,
    pub tokens: u64,
    /// Those of `tokens` that are not the reply's.
    pub prompt_tokens: u64,
    pub bytes: Size,
    checksum: u64,
}

impl Stored for Saved {
    const FOLDER: &str = "warm";
    const FORMAT: u32 = 1;
}

#[derive(Clone, Debug)]
pub struct Archive {
    store: Store,
    /// For all sections together: the largest `gateway.warm-disk`.
    whole_budget: Arc<AtomicU64>,
}

/// A file that the engine is to write. Dropping it removes the file.
pub struct Draft {
    pub name: String,
    pub file: Temporary,
}

struct Occupant {
    path: PathBuf,
    used: SystemTime,
    size: Size,
}

fn prefix(key: u64) -> String {
    format!("{key:016x}-")
}

impl Archive {
    pub fn new(store: Store) -> Self {
        Self { store, whole_budget: Arc::default() }
    }

    pub fn set_whole_budget(&self, budget: Size) {
        self.whole_budget.store(budget.0, Ordering::Relaxed);
    }

    /// Makes it if need be. The files hold all that was said, so only their owner may enter.
    pub fn folder(&self) -> io::Result<PathBuf> {
        let folder = std::path::absolute(self.store.folder::<Saved>()?)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        Ok(folder)
    }

    pub fn path_of(&self, saved: &Saved) -> io::Result<PathBuf> {
        Ok(self.folder()?.join(format!("{}.slot", saved.name)))
    }

    fn files(&self) -> Vec<Occupant> {
        let entries = self.folder().and_then(fs::read_dir).into_iter().flatten().flatten();
        let occupant = |entry: fs::DirEntry| {
            let about = entry.metadata().ok()?;
            Some(Occupant {
                path: entry.path(),
                used: about.modified().ok()?,
                size: Size(about.len()),
            })
        };
        entries.filter_map(occupant).collect()
    }

    /// Also clears away what a crash has left.
    pub fn list(&self, key: u64) -> Vec<Arc<Saved>> {
        let mut found = Vec::new();
        for Occupant { path, used, .. } in self.files() {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let is_whole =
                ["slot", "json"].iter().all(|ending| path.with_extension(ending).exists());
            if !is_whole && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                let _ = fs::remove_file(path);
            } else if is_whole && name.starts_with(&prefix(key)) && has_ending(&path, "json") {
                let saved: Option<Saved> = self.store.read(&format!("{name}.json"));
                found.extend(saved.map(|saved| Arc::new(Saved { name, ..saved })));
            }
        }
        found
    }

    /// Removes what is `outgrown` and then the least recently used, until `more` fits both the section's budget and the whole.
    pub fn make_room(&self, key: u64, more: Size, budget: Size, outgrown: &[Arc<Saved>]) {
        let whole = Size(self.whole_budget.load(Ordering::Relaxed)).max(budget);
        let own_count = MOST_SAVED - usize::from(more > Size::ZERO);
        let limits = [(prefix(key), budget, own_count), (String::new(), whole, usize::MAX)];
        for (start, budget, most) in limits {
            let mut files = self.files();
            files.retain(|it| {
                it.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&start))
            });
            let is_outgrown = |file: &Occupant| {
                outgrown.iter().any(|it| file.path.file_stem() == Some(it.name.as_ref()))
            };
            files.sort_by_key(|file| (!is_outgrown(file), file.used));
            let mut taken = more + files.iter().map(|file| file.size).sum();
            let slots: Vec<_> =
                files.iter().filter(|file| has_ending(&file.path, "slot")).collect();
            for (place, oldest) in slots.iter().enumerate() {
                if taken > budget || slots.len() - place > most {
                    let pair =
                        files.iter().filter(|it| it.path.file_stem() == oldest.path.file_stem());
                    taken = taken - pair.map(|file| file.size).sum();
                    remove_pair(&oldest.path);
                }
            }
        }
    }

    /// Fails unless the disk has room for twice `size`: a cache must not be what fills it.
    pub fn draft(&self, key: u64, size: Size) -> io::Result<Draft> {
        let folder = self.folder()?;
        let free = free_space(&folder)?;
        if free < size + size {
            return Err(io::Error::other(format!("{} has only {free} free", folder.display())));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let name = format!("{}{now:x}", prefix(key));
        Ok(Draft { file: Temporary::new(folder.join(format!("{name}.part"))), name })
    }

    /// `bytes` is what the engine says that it has written.
    pub fn commit(
        &self,
        draft: Draft,
        signature: Arc<Signature>,
        [tokens, prompt_tokens]: [u64; 2],
        bytes: Size,
    ) -> io::Result<Saved> {
        let (length, checksum) = measure(draft.file.path())?;
        if length != bytes || length == Size::ZERO {
            return Err(io::Error::other("the engine wrote only a part of it; is the disk full?"));
        }
        let saved =
            Saved { name: draft.name.clone(), signature, tokens, prompt_tokens, bytes, checksum };
        fs::set_permissions(draft.file.path(), Permissions::from_mode(0o600))?;
        fs::rename(draft.file.path(), self.path_of(&saved)?)?;
        if !self.store.cache(&format!("{}.json", saved.name), &saved) {
            self.remove(&saved);
            return Err(io::Error::other("its record cannot be written; is the disk full?"));
        }
        Ok(saved)
    }

    /// An engine aborts on a truncated file.
    pub fn verify(&self, saved: &Saved) -> io::Result<PathBuf> {
        let path = self.path_of(saved)?;
        if measure(&path)? != (saved.bytes, saved.checksum) {
            return Err(io::Error::other("its file is damaged"));
        }
        Ok(path)
    }

    pub fn note_use(&self, saved: &Saved) -> io::Result<()> {
        open_file(&self.path_of(saved)?)?.set_modified(SystemTime::now())
    }

    pub fn remove(&self, saved: &Saved) {
        if let Ok(path) = self.path_of(saved) {
            remove_pair(&path);
        }
    }
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own == ending)
}

fn remove_pair(path: &Path) {
    for ending in ["json", "slot"] {
        let _ = fs::remove_file(path.with_extension(ending));
    }
}

/// A file's length and checksum.
fn measure(path: &Path) -> io::Result<(Size, u64)> {
    let (mut file, mut hasher, mut length) = (open_file(path)?, Xxh3::new(), 0);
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
