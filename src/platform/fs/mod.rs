//! What differs between systems about files: identity, permissions, links, locks and free space.
//!
//! Every function that takes a path may block.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
mod windows_access;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

/// Whether somebody else holds an exclusive lock on `file`. If not, `file` holds a shared lock
/// until it is closed.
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

/// Replaces or creates a file atomically: readers see the old content or the new. A link stays a
/// link, and the owner and permissions stay.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let target = real_path(path).or_else(|_| std::path::absolute(path))?;
    let mut replacement = NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
    replacement.write_all(content)?;
    put_in_place(replacement, &target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locked_file_can_be_read_and_is_known_to_be_locked() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(as_file_name("[::1]:8080.json"));
        fs::write(&path, "record").unwrap();
        let holder = File::open(&path).unwrap();
        lock_but_keep_readable(&holder).unwrap();
        assert!(is_locked(&File::open(&path).unwrap()));
        assert!(lock_but_keep_readable(&File::open(&path).unwrap()).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "record");
    }

    #[test]
    fn a_file_that_is_open_elsewhere_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("preset.ini");
        replace_file(&path, b"the first text").unwrap();
        let _reader = File::open(&path).unwrap();
        replace_file(&path, b"second").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "second");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_private_folder_stays_of_use_to_its_owner() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("state/warm");
        create_private_folder(&folder).unwrap();
        let file = folder.join("saved");
        fs::write(&file, "tokens").unwrap();
        make_file_private(&file).unwrap();
        touch(&file).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "tokens");
        assert!(free_space(&folder).unwrap().0 > 0);
    }
}
