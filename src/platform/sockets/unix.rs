//! The children's Unix sockets, and the private folder that holds them.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;
use tracing::warn;

use super::backlog;
use crate::base::ids::InstanceId;
use crate::blocking::{self, BRIEF_TIMEOUT};

const PREFIX: &str = "warmbunk-";
/// A file that is written once the folder is locked, so that a folder being set up is never
/// taken for stale.
const MARKER: &str = "in-use";
/// The longest path of the folder's parent, since a socket's whole path must fit in 103 bytes on macOS.
const LONGEST_PARENT: usize = 60;

/// Connects to a child's socket, and waits while its backlog is full.
pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    backlog::wait_for_room(|| UnixStream::connect(path)).await
}

/// Connects to a child's port of 127.0.0.1.
pub async fn connect_loopback(port: u16) -> io::Result<TcpStream> {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await
}

/// A port of 127.0.0.1 for a child.
pub fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// The folder for sockets that is in use now. Clones share it.
#[derive(Clone, Debug)]
pub struct Sockets(watch::Sender<SocketFolder>);

impl Sockets {
    pub fn create() -> io::Result<Self> {
        SocketFolder::create().map(watch::Sender::new).map(Self)
    }

    /// The path of a child's socket. `None` on a system without Unix sockets.
    pub fn path_for(&self, instance: InstanceId) -> Option<PathBuf> {
        Some(self.0.borrow().folder.path().join(format!("{}.sock", instance.0)))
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
