//! The children's Unix sockets, and the private folder that holds them.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tracing::warn;

use crate::base::ids::InstanceId;
use crate::blocking::{self, BRIEF_TIMEOUT};

const PREFIX: &str = "warmbunk-";
/// A file that is written once the folder is locked, so that a folder being set up is never
/// taken for stale.
const MARKER: &str = "in-use";
/// The longest path of the folder's parent, since a socket's whole path must fit in 107 bytes.
const LONGEST_PARENT: usize = 60;

/// Connects to a socket, and waits while its backlog is full. A server's backlog may hold only
/// five connections, and a Unix socket turns the next one away at once.
pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let mut pause = Duration::from_millis(1);
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(pause).await
            }
            outcome => return outcome,
        }
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Removes the socket of a child that has ended.
pub async fn remove(path: PathBuf) {
    blocking::run("sockets", BRIEF_TIMEOUT, move || fs::remove_file(path)).await;
}

/// The folder for sockets that is in use now. Clones share it.
#[derive(Clone, Debug)]
pub struct Sockets(watch::Sender<SocketFolder>);

impl Sockets {
    pub fn create() -> io::Result<Self> {
        SocketFolder::create().map(watch::Sender::new).map(Self)
    }

    pub fn path_for(&self, instance: InstanceId) -> PathBuf {
        self.0.borrow().folder.path().join(format!("{}.sock", instance.0))
    }

    /// Makes a new folder if a cleaner of temporary files, or a logout, has removed this one.
    pub async fn repair(&self) {
        let current = self.0.clone();
        let check = move || {
            let marker = current.borrow().folder.path().join(MARKER);
            if marker.exists() {
                return;
            }
            match SocketFolder::create() {
                Ok(folder) => {
                    current.send_replace(folder);
                }
                Err(error) => warn!("cannot make a folder for the engines' sockets: {error}"),
            }
        };
        blocking::run("sockets", BRIEF_TIMEOUT, check).await;
    }
}

/// A folder that only this user can enter. It is removed when it is dropped.
#[derive(Debug)]
struct SocketFolder {
    folder: TempDir,
    /// Tells other gateways, and systemd-tmpfiles, to leave the folder alone.
    _lock: File,
}

impl SocketFolder {
    fn create() -> io::Result<Self> {
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let parents = runtime.into_iter().chain([std::env::temp_dir()]);
        let mut usable =
            parents.filter(|path| path.is_absolute() && path.as_os_str().len() <= LONGEST_PARENT);
        let created = usable.find_map(|parent| Self::create_in(&parent).ok());
        created.map_or_else(|| Self::create_in(Path::new("/tmp")), Ok)
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        remove_stale(parent);
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        File::create(folder.path().join(MARKER))?;
        Ok(Self { folder, _lock: lock })
    }
}

/// Removes the folders of this user's gateways that were killed.
fn remove_stale(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user)
            && path.join(MARKER).exists();
        if is_ours && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(path);
        }
    }
}
