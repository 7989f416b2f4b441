//! Downloading a section's files into llama.cpp's cache.

use std::fs::{self, File};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::cache_folder::CacheFolder;
use super::client::Hub;
use super::listing::{ListedFile, Listing};
use super::wanted::RemoteGguf;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::download::error::FetchError;
use crate::download::partial::{Digest, on_disk};
use crate::download::transfer::{self, Progress};
use crate::platform::fs::free_space;

/// What must stay free on the disk after a download.
const SPARE_SPACE: Size = Size::mib(64);
/// How often a lock that another program holds is tried again.
const LOCK_INTERVAL: Duration = Duration::from_millis(250);

/// One file of a [`Download`].
pub struct FileDownload {
    pub listing: Arc<Listing>,
    pub file: ListedFile,
    pub progress: Progress,
    folder: CacheFolder,
}

/// The download of all files of one model. Its progress can be read while it runs.
pub struct Download {
    pub files: Vec<FileDownload>,
    is_waiting: AtomicBool,
}

impl Download {
    /// Finds how much of `ggufs` is there already, and fails if the disk has no room for the rest.
    pub async fn prepare(hub: &Hub, ggufs: &[RemoteGguf]) -> Result<Self, Error> {
        let mut files = Vec::new();
        for RemoteGguf { listing, parts, .. } in ggufs {
            let folder = hub.cache_folder(&listing.repo)?;
            files.extend(parts.iter().map(|file| FileDownload {
                listing: listing.clone(),
                file: file.clone(),
                progress: Progress::default(),
                folder: folder.clone(),
            }));
        }
        let download = Self { files, is_waiting: AtomicBool::new(false) };
        let Some(folder) = download.files.first().map(|first| first.folder.path.clone()) else {
            return Ok(download);
        };
        let survey = on_disk(folder.clone(), move || {
            for each in &download.files {
                each.progress.start_at(each.folder.amount_of(&each.listing.commit, &each.file).0);
            }
            let existing = folder.ancestors().find(|folder| folder.exists());
            let free = existing.and_then(|folder| free_space(folder).ok());
            Ok((download, folder, free))
        });
        let (download, folder, free) =
            survey.await.map_err(|error| error.explain("cannot download"))?;
        let missing = download.total() - download.done();
        match free {
            Some(free) if missing > Size::ZERO && missing + SPARE_SPACE > free => {
                Err(Error::permanent(
                    format!(
                        "the download needs {missing} of disk space, and {} has {free} free",
                        folder.parent().unwrap_or(&folder).display()
                    ),
                    "make room, choose a smaller quant, or set LLAMA_CACHE to a folder on another disk",
                ))
            }
            _ => Ok(download),
        }
    }

    pub fn total(&self) -> Size {
        self.files.iter().map(|each| each.file.size).sum()
    }

    /// How much of the total is there.
    pub fn done(&self) -> Size {
        self.files.iter().map(|each| Size(each.progress.done())).sum()
    }

    /// Whether it waits for another program that is downloading the same file.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Ordering::Relaxed)
    }

    /// Fetches what is missing, and then lets engines see it. Dropping the future pauses it.
    ///
    /// Returns the cached files that engines no longer see, because the hub has changed them since.
    pub async fn run(&self, hub: &Hub) -> Result<Vec<String>, Error> {
        // The weights come last, so that a model never appears without its projector.
        for each in self.files.iter().rev() {
            let action = format!("cannot download {}", each.file.path);
            let fetched = self.fetch(hub, each).await;
            fetched.map_err(|error| hub.explain(&error, &each.listing.repo, &action))?;
        }
        let mut outdated = Vec::new();
        for files in self.files.chunk_by(|first, second| first.listing.repo == second.listing.repo)
        {
            let (folder, listing) = (files[0].folder.clone(), files[0].listing.clone());
            let finished =
                on_disk(folder.path.clone(), move || folder.make_current(&listing)).await;
            outdated.extend(finished.map_err(|error| error.explain("cannot finish the download"))?);
        }
        Ok(outdated)
    }

    async fn fetch(&self, hub: &Hub, each: &FileDownload) -> Result<(), FetchError> {
        let FileDownload { listing, file, progress, folder } = each;
        let remote = hub.remote(listing, file);
        let Some(digest) = &file.digest else {
            // Most likely the repository is gated, and then a request for the file says so.
            remote.reader(0..1).read(1, |_| {}).await?;
            return Err(FetchError::bad_reply(
                "the hub",
                "it lists no digest to check the file by",
            ));
        };
        let _lock = self.lock(folder, digest).await?;
        let (place, commit, wanted) = (folder.clone(), listing.commit.clone(), file.clone());
        let look_again =
            move || fs::create_dir_all(place.blobs()).map(|()| place.has(&commit, &wanted));
        if on_disk(folder.path.clone(), look_again).await? {
            progress.start_at(file.size.0);
        } else {
            let (partial, blob) = (folder.partial(digest), folder.blob(digest));
            transfer::download(&remote, digest, &partial, &blob, progress).await?;
        }
        let (place, commit) = (folder.clone(), listing.commit.clone());
        let (file, digest) = (file.clone(), digest.clone());
        on_disk(folder.path.clone(), move || place.link(&commit, &file, &digest)).await
    }

    /// Waits for the lock on a blob.
    async fn lock(&self, folder: &CacheFolder, digest: &Digest) -> Result<File, FetchError> {
        loop {
            let (place, blob) = (folder.clone(), digest.clone());
            let lock = on_disk(folder.path.clone(), move || place.try_lock(&blob)).await?;
            self.is_waiting.store(lock.is_none(), Ordering::Relaxed);
            match lock {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(LOCK_INTERVAL).await,
            }
        }
    }
}
