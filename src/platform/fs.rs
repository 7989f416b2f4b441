//! What differs between systems about files: identity, permissions, links, locks and free space.
//!
//! Every function that takes a path may block.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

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

/// Whether somebody else holds an exclusive lock on `file`. If not, `file` holds a shared lock
/// until it is closed. A lock does not keep anyone from reading the file.
pub fn is_locked(file: &File) -> bool {
    file.try_lock_shared().is_err()
}

/// Opens a plain file for reading. It refuses a pipe or a device, whose opening or reading might
/// never end.
pub fn open_file(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    File::open(path)
}

/// Opens a file or a pipe for reading. It does not wait for a pipe's writer: a pipe that has none
/// reads as empty.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    let file = rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file.into())
}

/// Replaces or creates a file atomically: readers see the old content or the new. A link stays a
/// link, and the owner and permissions stay.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mut replacement = NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
    replacement.write_all(content)?;
    if let Ok(old) = fs::metadata(&target) {
        // Only root may give a file away.
        let _ = std::os::unix::fs::fchown(&replacement, Some(old.uid()), Some(old.gid()));
        replacement.as_file().set_permissions(old.permissions())?;
    }
    replacement.as_file().sync_all()?;
    replacement.persist(target).map_err(|failure| failure.error)?;
    Ok(())
}
