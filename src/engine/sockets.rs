//! The private folder that holds the children's sockets.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::units::InstanceId;

const PREFIX: &str = "warmbunk-";
/// Written once the folder is locked, so that a folder being set up is never taken for stale.
const MARKER: &str = "in-use";
/// A socket's whole path must fit in 107 bytes.
const LONGEST_PARENT: usize = 60;

#[derive(Debug)]
pub struct SocketFolder {
    folder: TempDir,
    /// Tells other gateways, and systemd-tmpfiles, to leave the folder alone.
    _lock: File,
}

impl SocketFolder {
    pub fn create() -> io::Result<Self> {
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let parents = runtime.into_iter().chain([std::env::temp_dir()]);
        let mut usable =
            parents.filter(|p| p.is_absolute() && p.as_os_str().len() <= LONGEST_PARENT);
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

    /// A cleaner of temporary files, or a logout, may have removed the folder.
    pub fn path_for(&mut self, instance: InstanceId) -> io::Result<PathBuf> {
        if !self.folder.path().join(MARKER).exists() {
            *self = Self::create()?;
        }
        Ok(self.folder.path().join(format!("{}.sock", instance.0)))
    }
}

/// Removes the folders of this user's gateways that were killed.
fn remove_stale(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|about| about.is_dir() && about.uid() == user)
            && path.join(MARKER).exists();
        if is_ours && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(path);
        }
    }
}
