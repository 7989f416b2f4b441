//! Files on Linux and macOS.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};
use tempfile::NamedTempFile;

use crate::base::units::Size;

/// A number that tells a file from all others on its disk. A deleted file's may be used again.
pub fn inode(metadata: &Metadata) -> u64 {
    metadata.ino()
}

/// When a file's content or attributes last changed, in seconds and nanoseconds since 1970.
/// Unlike the modification time, no program can set it.
pub fn change_time(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// Makes a folder and its missing parents, for their owner only. An existing one is left as it is.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Lets only its owner enter a folder.
pub fn make_folder_private(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o700))
}

/// Lets only its owner read or write a file.
pub fn make_file_private(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o600))
}

/// Lets everyone read a file, and only its owner write it.
pub fn make_file_public(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o644))
}

/// Makes `link` a symbolic link to the file `target`.
pub fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// The space that a user who is not root may still fill on the disk that holds `folder`.
pub fn free_space(folder: &Path) -> io::Result<Size> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(Size(disk.f_bavail.saturating_mul(disk.f_frsize)))
}

/// Opens a file or a pipe for reading. It does not wait for a pipe's writer: a pipe that has none
/// reads as empty.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    let file = rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file.into())
}

/// The absolute path of a file that exists, with all links followed.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path)
}

/// `text` as the name of a file, without the characters of an address that a name cannot have.
pub fn as_file_name(text: &str) -> String {
    text.to_owned()
}

/// Sets a plain file's modification time to now.
pub fn touch(path: &Path) -> io::Result<()> {
    open_without_waiting(path)?.set_modified(SystemTime::now())
}

/// Locks `file` until it is closed, or fails if somebody else has. Others can still read it.
pub fn lock_but_keep_readable(file: &File) -> io::Result<()> {
    Ok(file.try_lock()?)
}

/// Waits for the lock on a folder, which lasts until the result is dropped.
pub fn lock_folder(folder: &Path) -> io::Result<File> {
    let lock = File::open(folder)?;
    lock.lock()?;
    Ok(lock)
}

/// Moves `replacement` to `target`, and gives it the owner and permissions of the file there.
pub(super) fn put_in_place(replacement: NamedTempFile, target: &Path) -> io::Result<()> {
    if let Ok(old) = fs::metadata(target) {
        // Only root may give a file away.
        let _ = std::os::unix::fs::fchown(&replacement, Some(old.uid()), Some(old.gid()));
        replacement.as_file().set_permissions(old.permissions())?;
    }
    replacement.as_file().sync_all()?;
    replacement.persist(target).map_err(|failure| failure.error)?;
    Ok(())
}
