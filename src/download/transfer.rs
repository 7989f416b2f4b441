//! Downloading one file on several connections.
//!
//! Pieces are fetched side by side and written in order. So the digest needs no second pass, and
//! memory is bounded by the pieces that are under way.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::error::FetchError;
use super::partial::{Digest, Partial};
use super::range::RemoteFile;

const CONNECTIONS: usize = 6;
const SMALLEST_PIECE: u64 = 256 << 10;
const LARGEST_PIECE: u64 = 4 << 20;
/// A small file has small pieces, since those under way are lost if the download is interrupted.
const FEWEST_PIECES: u64 = 64;

/// How far a download has come. Anyone may read it while the download runs.
#[derive(Debug, Default)]
pub struct Progress {
    kept: AtomicU64,
    fetched: AtomicU64,
}

impl Progress {
    /// The bytes that are there.
    pub fn done(&self) -> u64 {
        self.kept.load(Ordering::Relaxed) + self.fetched()
    }

    /// The bytes that this attempt has fetched.
    pub fn fetched(&self) -> u64 {
        self.fetched.load(Ordering::Relaxed)
    }

    /// Starts an attempt, with `kept` bytes from earlier ones.
    pub fn start_at(&self, kept: u64) {
        self.kept.store(kept, Ordering::Relaxed);
        self.fetched.store(0, Ordering::Relaxed);
    }

    fn add(&self, count: u64) {
        self.fetched.fetch_add(count, Ordering::Relaxed);
    }
}

/// Downloads `file` to `target` by way of `partial`, which it resumes. The caller must keep other
/// programs away from both. Dropping the future leaves a partial file that can be resumed.
pub async fn download(
    file: &RemoteFile,
    digest: &Digest,
    partial: &Path,
    target: &Path,
    progress: &Progress,
) -> Result<(), FetchError> {
    loop {
        let opened = Partial::open(partial.to_owned(), file.size, digest).await?;
        let is_resumed = opened.length > 0;
        progress.start_at(opened.length);
        let whole = fill(opened, file, progress).await?;
        match whole.finish(digest, target.to_owned()).await {
            // The damage may have been in the earlier attempt's part, which is gone now.
            Err(FetchError::Damaged) if is_resumed => {}
            outcome => return outcome,
        }
    }
}

/// Appends the rest of `file`. If fetching fails, the pieces before that are still written.
async fn fill(
    mut partial: Partial,
    file: &RemoteFile,
    progress: &Progress,
) -> Result<Partial, FetchError> {
    let (sender, mut pieces) = mpsc::channel(1);
    let fetching = fetch_pieces(file, partial.length..file.size, progress, sender);
    let writing = async move {
        while let Some(piece) = pieces.recv().await {
            partial = partial.append(piece).await?;
        }
        Ok(partial)
    };
    let (fetched, written) = tokio::join!(fetching, writing);
    fetched.and(written)
}

/// Sends the pieces of `range` to `writer` in order. It stops early if the writer does.
async fn fetch_pieces(
    file: &RemoteFile,
    range: Range<u64>,
    progress: &Progress,
    writer: mpsc::Sender<Vec<u8>>,
) -> Result<(), FetchError> {
    let length = (file.size / FEWEST_PIECES).clamp(SMALLEST_PIECE, LARGEST_PIECE);
    let count_bytes = |count| progress.add(count);

    // A short first piece shows where the file really is, and whether ranges work there.
    let mut first = file.reader(range.start..range.end.min(range.start + SMALLEST_PIECE));
    first.takes_whole_file = true;
    while !first.left.is_empty() {
        if writer.send(first.read(length, count_bytes).await?).await.is_err() {
            return Ok(());
        }
    }

    let read_piece = |start: u64| async move {
        let end = start.saturating_add(length).min(range.end);
        file.reader(start..end).read(length, count_bytes).await
    };
    let starts = (first.left.end..range.end).step_by(length as usize);
    let mut pieces = stream::iter(starts).map(read_piece).buffered(CONNECTIONS);
    while let Some(piece) = pieces.next().await {
        if writer.send(piece?).await.is_err() {
            break;
        }
    }
    Ok(())
}
