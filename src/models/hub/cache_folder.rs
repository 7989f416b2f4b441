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

    /// Whether the whole of `file` is there.
    pub fn has(&self, file: &ListedFile) -> bool {
        file.digest.as_ref().is_some_and(|digest| size_of(&self.blob(digest)) == Some(file.size))
    }

    /// How much of `file` is there, whole or partial.
    pub fn amount_of(&self, file: &ListedFile) -> Size {
        if self.has(file) {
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
        let lock = File::options().create(true).append(true).open(path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Makes `file`, whose blob is there, appear in the snapshot of `commit`.
    pub fn link(&self, commit: &str, file: &ListedFile, digest: &Digest) -> io::Result<()> {
        let link = self.snapshots().join(commit).join(&file.path);
        if size_of(&link) == Some(file.size) {
            return Ok(());
        }
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        // A link that leads nowhere may be in the way. If anything else is, linking says so.
        let _ = fs::remove_file(&link);
        let to_folder = "../".repeat(file.path.matches('/').count() + 2);
        symlink(&Path::new(&to_folder).join("blobs").join(digest.hex()), &link)
    }

    /// Makes the listing's commit the one that engines see, with every blob that it still lists.
    /// Returns the GGUF files that were seen before and no longer are, because the hub has changed
    /// or dropped them.
    pub fn make_current(&self, listing: &Listing) -> io::Result<Vec<String>> {
        let before = Snapshot::read(&self.path).unwrap_or_default();
        for file in listing.files.iter().filter(|file| self.has(file)) {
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
