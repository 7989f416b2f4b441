//! Files on Windows. Nothing here needs an administrator's rights.
#![allow(unsafe_code)]

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::windows::fs::MetadataExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;
use windows::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, HANDLE};
use windows::Win32::Storage::FileSystem::{GetDiskFreeSpaceExW, LockFile};
use windows::core::HSTRING;

use super::windows_access::keep_to_user;
use crate::base::units::Size;

/// How often, and after what pause, a file that another program holds open is tried again. A virus
/// scanner or an indexer lets go within moments.
const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(50);

/// A number that tells a file from an earlier one at its path: the time of its creation.
pub fn inode(metadata: &Metadata) -> u64 {
    metadata.creation_time()
}

/// When a file's content last changed, in seconds and nanoseconds since 1970.
pub fn change_time(metadata: &Metadata) -> (i64, i64) {
    let since =
        metadata.modified().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    let since = since.unwrap_or_default();
    (since.as_secs() as i64, since.subsec_nanos().into())
}

/// Makes a folder for its owner only, and its missing parents. An existing one is left as it is.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    keep_to_user(path)
}

/// Lets only its owner enter a folder.
pub fn make_folder_private(path: &Path) -> io::Result<()> {
    keep_to_user(path)
}

/// Lets only its owner read or write a file.
pub fn make_file_private(path: &Path) -> io::Result<()> {
    keep_to_user(path)
}

/// Does nothing: a new file can be read by all who can read its folder.
pub fn make_file_public(_path: &Path) -> io::Result<()> {
    Ok(())
}

/// Always fails, since most accounts may make no symbolic links.
pub fn symlink(_target: &Path, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The space that this user may still fill on the disk that holds `folder`.
pub fn free_space(folder: &Path) -> io::Result<Size> {
    // A network share is known only by a path that ends with a backslash.
    let folder = HSTRING::from(folder.join("").as_path());
    let mut free = 0;
    // SAFETY: both arguments outlive the call.
    unsafe { GetDiskFreeSpaceExW(&folder, Some(&raw mut free), None, None) }?;
    Ok(Size(free))
}

/// Opens a file for reading. Opening a pipe never waits here.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// The absolute path of a file that exists, with all links followed, and without a needless `\\?\`.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    dunce::canonicalize(path)
}

/// `text` as the name of a file, without the characters of an address that a name cannot have.
pub fn as_file_name(text: &str) -> String {
    text.replace(':', "_")
}

/// Sets a plain file's modification time to now.
pub fn touch(path: &Path) -> io::Result<()> {
    File::options().write(true).open(path)?.set_modified(SystemTime::now())
}

/// Locks `file` until it is closed, or fails if somebody else has. Others can still read it.
///
/// Nobody else can read locked bytes here, so it locks one byte far beyond the file's end.
pub fn lock_but_keep_readable(file: &File) -> io::Result<()> {
    // SAFETY: `file` keeps the handle open.
    Ok(unsafe { LockFile(HANDLE(file.as_raw_handle()), 0, 1 << 30, 1, 0) }?)
}

/// Waits for the lock on a folder, which lasts until the result is dropped.
///
/// Only files can be locked here, so an empty one among the temporary files stands for the folder.
pub fn lock_folder(folder: &Path) -> io::Result<File> {
    let name = xxhash_rust::xxh3::xxh3_64(real_path(folder)?.as_os_str().as_encoded_bytes());
    let path = std::env::temp_dir().join(format!("warmbunk-{name:016x}.lock"));
    let lock = File::options().create(true).read(true).append(true).open(path)?;
    lock.lock()?;
    Ok(lock)
}

/// Moves `replacement` to `target`, where it has the permissions of its folder.
///
/// A file cannot be replaced while another program holds it open. If that lasts, the file is written
/// over instead, which most such programs allow.
pub(super) fn put_in_place(mut replacement: NamedTempFile, target: &Path) -> io::Result<()> {
    replacement.as_file().sync_all()?;
    for _ in 0..ATTEMPTS {
        match replacement.persist(target) {
            Ok(_) => return Ok(()),
            Err(failure) if is_held_open(&failure.error) => replacement = failure.file,
            Err(failure) => return Err(failure.error),
        }
        std::thread::sleep(PAUSE);
    }
    let content = fs::read(replacement.path())?;
    let mut file = File::options().write(true).open(target)?;
    file.write_all(&content)?;
    file.set_len(content.len() as u64)?;
    file.sync_all()
}

fn is_held_open(error: &io::Error) -> bool {
    let codes = [ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION];
    codes.iter().any(|code| error.raw_os_error() == Some(code.0 as i32))
}
