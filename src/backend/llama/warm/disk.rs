//! File calls, off the runtime's thread and with a deadline.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::blocking::{self, STATE_TIMEOUT};

/// How long reading a slot's file may take: gigabytes from a slow disk.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs work that reads the slot's file called `name`.
pub async fn on_file<T: Send + 'static>(
    name: String,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let lane = format!("slot file {name}");
    blocking::run(lane, READ_TIMEOUT, work).await.ok_or(io::ErrorKind::TimedOut)?
}

/// Runs work that only lists, makes or removes files in the archive.
pub async fn on_folder<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    blocking::run("archive", STATE_TIMEOUT, work).await.ok_or(io::ErrorKind::TimedOut)?
}

/// Runs work that links or removes `path`, which may lie in a section's own folder.
pub async fn on_path<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let lane = format!("slot folder {:?}", path.parent());
    blocking::run(lane, STATE_TIMEOUT, || work(path)).await.ok_or(io::ErrorKind::TimedOut)?
}

/// A file that is removed when this is dropped, in the background.
pub struct TemporaryFile(Option<PathBuf>);

impl TemporaryFile {
    pub fn new(path: PathBuf) -> Self {
        Self(Some(path))
    }

    pub fn path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new(""))
    }

    /// Removes it now, so that its name can be used again.
    pub async fn remove(mut self) {
        if let Some(path) = self.0.take() {
            let _ = on_path(path, std::fs::remove_file).await;
        }
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        if let Some(path) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(on_path(path, std::fs::remove_file));
        }
    }
}
