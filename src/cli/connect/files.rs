//! Reading a client's files, and replacing them with a backup.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::base::error::Error;
use crate::cli::write::cannot_write;
use crate::connect::setup::{Merge, Setup};
use crate::platform::fs::replace_file;

/// The most bytes that are read: far more than any config or template has.
const LARGEST_FILE: u64 = 16 << 20;

/// Reads a plain file of a usual size as UTF-8.
pub fn read_text(path: &Path) -> io::Result<String> {
    // Opening a pipe would block.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > LARGEST_FILE {
        return Err(io::Error::other("it is not a text file of a usual size"));
    }
    fs::read_to_string(path)
}

/// One of a client's files, before and after the gateway's settings are merged into it.
pub struct FileEdit {
    pub path: PathBuf,
    /// The text before. `None` if there is no such file.
    pub old: Option<String>,
    pub new: String,
    /// Where [`write`](Self::write) has put the old text.
    pub backup: Option<PathBuf>,
}

impl FileEdit {
    /// Merges `setup` into the file at `path`, or into an empty text unless `from_file`. It writes
    /// nothing yet.
    pub fn new(path: PathBuf, merge: Merge, setup: &Setup, from_file: bool) -> Result<Self, Error> {
        let unchanged = |why: String| {
            Error::permanent(
                format!("nothing is changed: {} {why}", path.display()),
                "correct that file, or leave out --write and copy the config in by hand",
            )
        };
        let mut old = None;
        if from_file {
            match read_text(&path) {
                Ok(text) => old = Some(text),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(unchanged(format!("cannot be read: {error}"))),
            }
        }
        let text = old.as_deref().unwrap_or_default().trim_start_matches('\u{feff}');
        let new = merge(setup, text).map_err(|error| unchanged(error.to_string()))?;
        Ok(Self { path, old, new, backup: None })
    }

    pub fn is_change(&self) -> bool {
        self.old.as_ref() != Some(&self.new)
    }

    /// Backs the file up and replaces it, unless it would stay the same.
    pub fn write(&mut self) -> Result<(), Error> {
        if !self.is_change() {
            return Ok(());
        }
        self.back_up_and_replace().map_err(|error| cannot_write(&self.path, &error))
    }

    fn back_up_and_replace(&mut self) -> io::Result<()> {
        if let Some(folder) = self.path.parent() {
            fs::create_dir_all(folder)?;
        }
        if let Some(old) = &self.old {
            self.backup = Some(back_up(&self.path, old)?);
        }
        replace_file(&self.path, self.new.as_bytes())
    }

    /// The line that tells the user what [`write`](Self::write) has done.
    pub fn outcome(&self) -> String {
        let path = self.path.display();
        match &self.backup {
            Some(backup) => format!("Updated {path}. The old one is {}.\n", backup.display()),
            None if self.is_change() => format!("Wrote {path}.\n"),
            None => format!("{path} is up to date.\n"),
        }
    }
}

/// Writes `text` to the first free `PATH.backup-N`. Only its owner may read it, since a config may
/// hold other providers' keys.
fn back_up(path: &Path, text: &str) -> io::Result<PathBuf> {
    let mut backup = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    backup.write_all(text.as_bytes())?;
    backup.as_file().sync_all()?;
    let mut number = 0_u64;
    loop {
        number += 1;
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".backup-{number}"));
        match backup.persist_noclobber(&name) {
            Ok(_) => return Ok(name.into()),
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => {
                backup = failure.file
            }
            Err(failure) => return Err(failure.error),
        }
    }
}
