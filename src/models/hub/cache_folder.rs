//! One repository's folder in the cache, written as llama.cpp and the hub's own tools write it.
//!
//! ```text
//! models--USER--NAME/refs/main                        the commit
//! models--USER--NAME/blobs/DIGEST                     a whole file
//! models--USER--NAME/blobs/DIGEST.downloadInProgress  a partial one
//! models--USER--NAME/snapshots/COMMIT/PATH            a link to the blob
//! .locks/models--USER--NAME/DIGEST.lock               held while that file is written
//! ```
//!
//! Where no link can be made, as on Windows or exFAT, the blob itself is moved into the snapshot. That
//! loses its digest, so warmbunk notes where it went, and a later commit need not fetch it again:
//!
//! ```text
//! models--USER--NAME/.moved-v1/DIGEST                 COMMIT/PATH
//! ```
//!
//! Every method that does more than join paths may block.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::listing::{ListedFile, Listing};
use super::repo::RepoId;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::download::partial::Digest;
use crate::models::hf_cache::{HubCache, Snapshot};
use crate::platform::fs::{make_file_public, replace_file, symlink};

/// The folder of one repository in the cache. It need not exist yet.
#[derive(Clone, Debug)]
pub struct CacheFolder {
    pub path: PathBuf,
}

impl CacheFolder {
    pub fn of(cache: &HubCache, repo: &RepoId) -> Result<Self, Error> {
        let path = cache.folder(repo.as_str()).ok_or_else(|| {
            Error::permanent("there is no home folder for downloads", "set LLAMA_CACHE to a folder")
        })?;
        Ok(Self { path })
    }

    pub fn blobs(&self) -> PathBuf {
        self.path.join("blobs")
    }

    pub fn blob(&self, digest: &Digest) -> PathBuf {
        self.blobs().join(digest.hex())
    }

    pub fn partial(&self, digest: &Digest) -> PathBuf {
        self.blobs().join(format!("{}.downloadInProgress", digest.hex()))
    }

    pub fn snapshots(&self) -> PathBuf {
        self.path.join("snapshots")
    }

    fn note_of_move(&self, digest: &Digest) -> PathBuf {
        self.path.join(".moved-v1").join(digest.hex())
    }

    /// Where the whole of `file`, which is listed at `commit`, lies: as a blob, or in a snapshot.
    fn find(&self, commit: &str, file: &ListedFile) -> Option<PathBuf> {
        let digest = file.digest.as_ref()?;
        let moved_to = fs::read_to_string(self.note_of_move(digest)).ok();
        let in_snapshots = [format!("{commit}/{}", file.path)].into_iter().chain(moved_to);
        let moved = in_snapshots.map(|path| self.snapshots().join(path));
        let mut places =
            [self.blob(digest)].into_iter().chain(moved.filter(|path| !path.is_symlink()));
        places.find(|path| size_of(path) == Some(file.size))
    }

    /// Whether the whole of `file`, which is listed at `commit`, is there.
    pub fn has(&self, commit: &str, file: &ListedFile) -> bool {
        self.find(commit, file).is_some()
    }

    /// How much of `file` is there, whole or partial.
    pub fn amount_of(&self, commit: &str, file: &ListedFile) -> Size {
        if self.has(commit, file) {
            return file.size;
        }
        let partial = file.digest.as_ref().and_then(|digest| size_of(&self.partial(digest)));
        partial.filter(|size| *size <= file.size).unwrap_or_default()
    }

    /// Takes the lock on a blob, which lasts until the result is dropped. `None` if another program
    /// has it.
    pub fn try_lock(&self, digest: &Digest) -> io::Result<Option<File>> {
        let name = self.path.file_name().unwrap_or_default();
        let locks = self.path.with_file_name(".locks").join(name);
        fs::create_dir_all(&locks)?;
        let path = locks.join(format!("{}.lock", digest.hex()));
        // For reading too, since Windows locks no file that is only appended to.
        let lock = File::options().create(true).read(true).append(true).open(path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Makes `file`, which is there, appear in the snapshot of `commit`.
    pub fn link(&self, commit: &str, file: &ListedFile, digest: &Digest) -> io::Result<()> {
        let link = self.snapshots().join(commit).join(&file.path);
        if size_of(&link) == Some(file.size) {
            return Ok(());
        }
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        // A link that leads nowhere may be in the way. If anything else is, linking says so.
        let _ = fs::remove_file(&link);
        let found = self.find(commit, file).ok_or(io::ErrorKind::NotFound)?;
        if found == self.blob(digest) {
            let to_folder = "../".repeat(file.path.matches('/').count() + 2);
            if symlink(&Path::new(&to_folder).join("blobs").join(digest.hex()), &link).is_ok() {
                return Ok(());
            }
            fs::rename(found, link)?;
        } else if fs::hard_link(&found, &link).is_err() {
            // An engine may be reading the older snapshot's file, so that is moved only if need be.
            self.move_or_copy(commit, &found, &link)?;
        }
        let note = self.note_of_move(digest);
        fs::create_dir_all(note.parent().unwrap_or(&note))?;
        fs::write(note, format!("{commit}/{}", file.path))
    }

    /// Moves a file of another snapshot to `target`. One that `commit` itself lists under another name
    /// is copied.
    fn move_or_copy(&self, commit: &str, file: &Path, target: &Path) -> io::Result<()> {
        if file.starts_with(self.snapshots().join(commit)) {
            return fs::copy(file, target).map(drop);
        }
        fs::rename(file, target)
    }

    /// Makes the listing's commit the one that engines see, with every blob that it still lists.
    /// Returns the GGUF files that were seen before and no longer are, because the hub has changed
    /// or dropped them.
    pub fn make_current(&self, listing: &Listing) -> io::Result<Vec<String>> {
        let before = Snapshot::read(&self.path).unwrap_or_default();
        for file in listing.files.iter().filter(|file| self.has(&listing.commit, file)) {
            if let Some(digest) = &file.digest {
                self.link(&listing.commit, file, digest)?;
            }
        }
        let reference = self.path.join("refs/main");
        fs::create_dir_all(self.path.join("refs"))?;
        replace_file(&reference, listing.commit.as_bytes())?;
        make_file_public(&reference)?;
        let after = Snapshot::read(&self.path).unwrap_or_default();
        Ok(before.files().iter().filter(|file| !after.files().contains(file)).cloned().collect())
    }
}

/// The size of the file that `path` leads to.
fn size_of(path: &Path) -> Option<Size> {
    fs::metadata(path)
        .ok()
        .filter(|metadata| metadata.is_file())
        .map(|metadata| Size(metadata.len()))
}
