//! The headers of files on the hub, read by range and remembered by the files' digests.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use super::client::Hub;
use super::listing::{ListedFile, Listing};
use super::wanted::RemoteGguf;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::gguf::Header;
use crate::gguf::reader::{GgufError, ListOutline, read_with_outlines};
use crate::models::locate::FilePurpose;
use crate::state::store::{Store, Stored};

const PARALLEL_READS: usize = 8;
/// The first step of reading at a new place. Steps double while the reader keeps going.
const FIRST_STEP: u64 = 256 << 10;
const LARGEST_STEP: u64 = 4 << 20;
/// Several times what the largest vocabulary takes.
const LARGEST_HEADER: Size = Size::mib(64);

impl Stored for Header {
    const FOLDER: &str = "headers";
    const FORMAT: u32 = 1;
}

/// The outcome of reading one file, which all who ask for it share.
type SharedRead = Arc<OnceCell<Result<Header, Error>>>;

/// A reader of remote headers. It reads each file once, several at a time.
pub struct RemoteHeaders {
    store: Store,
    /// The reads by their files' URLs.
    reads: Mutex<HashMap<String, SharedRead>>,
    places: Semaphore,
    /// Set once the first weights have been read. The others wait for that, to skip its vocabulary.
    first_weights: OnceCell<()>,
    outlines: Mutex<Vec<ListOutline>>,
}

impl RemoteHeaders {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            reads: Mutex::default(),
            places: Semaphore::new(PARALLEL_READS),
            first_weights: OnceCell::new(),
            outlines: Mutex::default(),
        }
    }

    /// The header of `gguf`, with the tensors of all its shards.
    pub async fn read(&self, hub: &Hub, gguf: &RemoteGguf) -> Result<Header, Error> {
        let read_part = |part| self.read_once(hub, &gguf.listing, part);
        if let (FilePurpose::Weights, Some(first)) = (gguf.purpose, gguf.parts.first()) {
            // The outcome is kept, and is taken up below.
            self.first_weights.get_or_init(|| async { drop(read_part(first).await) }).await;
        }
        let mut shards = try_join_all(gguf.parts.iter().map(read_part)).await?.into_iter();
        let mut header = shards.next().unwrap_or_default();
        header.tensors.extend(shards.flat_map(|shard| shard.tensors));
        Ok(header)
    }

    async fn read_once(
        &self,
        hub: &Hub,
        listing: &Listing,
        file: &ListedFile,
    ) -> Result<Header, Error> {
        let url = hub.url_of(listing, file).to_string();
        let read = self.reads.lock().entry(url).or_default().clone();
        read.get_or_init(|| self.read_cached(hub, listing, file)).await.clone()
    }

    async fn read_cached(
        &self,
        hub: &Hub,
        listing: &Listing,
        file: &ListedFile,
    ) -> Result<Header, Error> {
        let _place = self.places.acquire().await;
        let Some(digest) = &file.digest else {
            return self.fetch(hub, listing, file).await;
        };
        let name = format!("{}-{}.json", digest.hex(), file.size.0);
        let (store, stored_name) = (self.store.clone(), name.clone());
        let stored = blocking::run("headers", BRIEF_TIMEOUT, move || store.read(&stored_name));
        if let Some(header) = stored.await.flatten() {
            return Ok(header);
        }
        let header = self.fetch(hub, listing, file).await?;
        let (store, copy) = (self.store.clone(), header.clone());
        blocking::run("headers", BRIEF_TIMEOUT, move || store.cache(&name, &copy)).await;
        Ok(header)
    }

    /// Parses what has been fetched, fetches the bytes at which that got stuck, and so on.
    async fn fetch(
        &self,
        hub: &Hub,
        listing: &Listing,
        file: &ListedFile,
    ) -> Result<Header, Error> {
        let remote = hub.remote(listing, file);
        let unusable = |cause: String| {
            let cause = format!("{} of {} {cause}", file.path, listing.repo);
            Error::permanent(cause, "choose another quant or repository")
        };
        let mut fetched = FetchedParts::default();
        let mut outlines = self.outlines.lock().clone();
        loop {
            let outcome;
            (outcome, fetched, outlines) = blocking::compute({
                let size = file.size.0;
                move || {
                    fetched.position = 0;
                    (read_with_outlines(&mut fetched, size, &mut outlines), fetched, outlines)
                }
            })
            .await;
            match outcome {
                Ok(header) => {
                    if !outlines.is_empty() {
                        *self.outlines.lock() = outlines;
                    }
                    return Ok(header);
                }
                Err(GgufError::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(unusable(error.to_string())),
            }
            if fetched.size() > LARGEST_HEADER {
                return Err(unusable(format!("has a header of over {LARGEST_HEADER}")));
            }
            let range = fetched.next_range(file.size.0);
            let bytes = remote.reader(range.clone()).read(LARGEST_STEP, |_| {}).await;
            let action = format!("cannot read {}", file.path);
            let bytes = bytes.map_err(|error| hub.explain(&error, &listing.repo, &action))?;
            fetched.parts.push((range.start, bytes));
        }
    }
}

/// The parts of a remote file that are here. Reading anywhere else fails with `WouldBlock`.
#[derive(Default)]
struct FetchedParts {
    /// Each part's place in the file, and its bytes.
    parts: Vec<(u64, Vec<u8>)>,
    position: u64,
}

impl FetchedParts {
    fn size(&self) -> Size {
        self.parts.iter().map(|(_, bytes)| Size(bytes.len() as u64)).sum()
    }

    /// What to fetch for the read that has failed, in a file of `size` bytes.
    fn next_range(&self, size: u64) -> Range<u64> {
        let step = match self.parts.last() {
            // A reader of a list skips each text, and so may stop a little past the last part.
            Some((start, bytes))
                if (*start..start + bytes.len() as u64 + FIRST_STEP).contains(&self.position) =>
            {
                (2 * bytes.len() as u64).clamp(FIRST_STEP, LARGEST_STEP)
            }
            _ => FIRST_STEP,
        };
        self.position..self.position.saturating_add(step).min(size)
    }
}

impl Read for FetchedParts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let rest = self.parts.iter().find_map(|(start, bytes)| {
            let offset = usize::try_from(self.position.checked_sub(*start)?).ok()?;
            bytes.get(offset..).filter(|rest| !rest.is_empty())
        });
        let count = rest.ok_or(io::ErrorKind::WouldBlock)?.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for FetchedParts {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(_) => None,
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
