//! A file that is being downloaded, with the digest of what it holds so far.
//!
//! It only ever grows at its end, so its length is all that is needed to resume it. llama.cpp's
//! partial files are the same, and each program can finish the other's.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use tokio::task::JoinHandle;

use super::error::FetchError;
use crate::blocking;

/// How long one step on the disk may take. The last one waits for all that is not yet written.
const DISK_TIMEOUT: Duration = Duration::from_secs(600);
/// How much of an earlier attempt is hashed in one step.
const REHASH_STEP: u64 = 1 << 20;
/// How much is written between two flushes, so that the disk works while the download does.
const FLUSH_STEP: u64 = 64 << 20;

/// The published digest of a file, in lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Digest {
    Sha256(String),
    /// Git's id of a small file.
    GitBlob(String),
}

impl Digest {
    /// Tells the kind of a digest by its length. `None` unless it is one.
    pub fn parse(hex: &str) -> Option<Self> {
        if !hex.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        match hex.len() {
            64 => Some(Self::Sha256(hex.to_ascii_lowercase())),
            40 => Some(Self::GitBlob(hex.to_ascii_lowercase())),
            _ => None,
        }
    }

    pub fn hex(&self) -> &str {
        let (Self::Sha256(hex) | Self::GitBlob(hex)) = self;
        hex
    }

    /// A hasher of this kind for a file of `size` bytes.
    fn hasher(&self, size: u64) -> Context {
        match self {
            Self::Sha256(_) => Context::new(&SHA256),
            Self::GitBlob(_) => {
                let mut hasher = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
                hasher.update(format!("blob {size}\0").as_bytes());
                hasher
            }
        }
    }
}

/// An open partial file. Its methods do their work on another thread.
pub struct Partial {
    path: PathBuf,
    file: Arc<File>,
    hasher: Context,
    /// The last flush, which may still be running.
    flush: Option<JoinHandle<Result<(), FetchError>>>,
    /// How many bytes have been hashed.
    pub length: u64,
}

impl Partial {
    /// Opens or creates the partial file for `size` bytes, and hashes what it holds. One that is
    /// too long is emptied.
    pub async fn open(path: PathBuf, size: u64, digest: &Digest) -> Result<Self, FetchError> {
        let hasher = digest.hasher(size);
        let mut partial = on_disk(path.clone(), move || {
            let file = File::options().create(true).read(true).append(true).open(&path)?;
            if file.metadata()?.len() > size {
                // Through another handle, since on Windows one that appends cannot shorten a file.
                File::create(&path)?;
            }
            Ok(Self { path, file: Arc::new(file), hasher, flush: None, length: 0 })
        })
        .await?;
        loop {
            let before = partial.length;
            partial = on_disk(partial.path.clone(), move || partial.rehash_more()).await?;
            if partial.length == before {
                return Ok(partial);
            }
        }
    }

    fn rehash_more(mut self) -> io::Result<Self> {
        let mut bytes = Vec::new();
        self.length += (&*self.file).take(REHASH_STEP).read_to_end(&mut bytes)? as u64;
        self.hasher.update(&bytes);
        Ok(self)
    }

    /// Writes and hashes the `bytes`, side by side.
    pub async fn append(mut self, bytes: Vec<u8>) -> Result<Self, FetchError> {
        let steps_before = self.length / FLUSH_STEP;
        self.length += bytes.len() as u64;
        let bytes = Arc::new(bytes);
        let (file, to_write, mut hasher) = (self.file.clone(), bytes.clone(), self.hasher);
        let write = move || (&*file).write_all(&to_write);
        let hash = move || {
            hasher.update(&bytes);
            hasher
        };
        let (written, hasher) =
            tokio::join!(on_disk(self.path.clone(), write), blocking::compute(hash));
        written?;
        self.hasher = hasher;
        let is_flushing = self.flush.as_ref().is_some_and(|flush| !flush.is_finished());
        if self.length / FLUSH_STEP > steps_before && !is_flushing {
            self.wait_for_flush().await?;
            let (file, path) = (self.file.clone(), self.path.clone());
            let lane = format!("flush {}", path.display());
            self.flush = Some(tokio::spawn(in_lane(lane, path, move || file.sync_data())));
        }
        Ok(self)
    }

    /// Waits for the last flush. Its error counts, since the system reports a lost write only once.
    async fn wait_for_flush(&mut self) -> Result<(), FetchError> {
        let Some(flush) = self.flush.take() else {
            return Ok(());
        };
        flush.await.map_err(|error| FetchError::disk(&self.path, io::Error::other(error)))?
    }

    /// Renames it to `target` if it has the `digest`, and deletes it if not.
    pub async fn finish(mut self, digest: &Digest, target: PathBuf) -> Result<(), FetchError> {
        self.wait_for_flush().await?;
        let Self { path, file, hasher, length, .. } = self;
        let found: String =
            hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let has_digest = found == digest.hex();
        let finish = on_disk(path.clone(), move || {
            // The last write of a program that was paused may have landed among these.
            if !has_digest || file.metadata()?.len() != length {
                drop(file);
                return fs::remove_file(path).map(|()| Err(FetchError::Damaged));
            }
            // A file with its final name is trusted, even after a power cut.
            file.sync_all()?;
            drop(file);
            fs::rename(path, target).map(Ok)
        });
        finish.await?
    }
}

/// Runs `work`, which touches `path`, on another thread.
pub async fn on_disk<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, FetchError> {
    in_lane(format!("download {}", path.display()), path, work).await
}

async fn in_lane<T: Send + 'static>(
    lane: String,
    path: PathBuf,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, FetchError> {
    let outcome = blocking::run(lane, DISK_TIMEOUT, work).await;
    outcome
        .unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
        .map_err(|error| FetchError::disk(&path, error))
}
