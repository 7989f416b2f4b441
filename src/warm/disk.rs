//! File calls, off the runtime's thread and with a deadline.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// For reading gigabytes from a slow disk.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// For listing, linking and removing, on a disk that may have to spin up first.
const FOLDER_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs work that reads a slot's file.
pub async fn on_file<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    timeout(READ_TIMEOUT, spawn_blocking(work)).await??
}

/// Runs work that only lists, links or removes files.
pub async fn on_folder<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    timeout(FOLDER_TIMEOUT, spawn_blocking(work)).await??
}

/// A file that is removed when this is dropped, in the background.
pub struct Temporary(Option<PathBuf>);

impl Temporary {
    pub fn new(path: PathBuf) -> Self {
        Self(Some(path))
    }

    pub fn path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new(""))
    }

    /// Removes it now, so that its name can be used again.
    pub async fn remove(mut self) {
        if let Some(path) = self.0.take() {
            let _ = on_folder(move || std::fs::remove_file(path)).await;
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Some(path) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(move || std::fs::remove_file(path));
        }
    }
}
