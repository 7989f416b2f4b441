//! Reading a client's files, and replacing them with a backup.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::base::error::Error;
use crate::cli::write::cannot_write;
use crate::connect::{Merge, Setup};
use crate::state::store;

/// Far more than any config or template.
const LARGEST_FILE: u64 = 16 << 20;

pub fn read_text(path: &Path) -> io::Result<String> {
    // Opening a pipe would block.
    let about = fs::metadata(path)?;
    if !about.is_file() || about.len() > LARGEST_FILE {
        return Err(io::Error::other("it is not a text file of a usual size"));
    }
    fs::read_to_string(path)
}

pub struct Edit {
    pub path: PathBuf,
    /// `None` if there is no such file.
    old: Option<String>,
    pub new: String,
    pub backup: Option<PathBuf>,
}

impl Edit {
    pub fn new(path: PathBuf, merge: Merge, setup: &Setup, from_file: bool) -> Result<Self, Error> {
        let unchanged = |why: String| {
            Error::permanent(
                format!("nothing is changed: {} {why}", path.display()),
                "correct that file, or leave out --write and copy the config in by hand",
            )
        };
        let old = match from_file.then(|| read_text(&path)).transpose() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            old => old.map_err(|error| unchanged(format!("cannot be read: {error}")))?,
        };
        let text = old.as_deref().unwrap_or_default().trim_start_matches('\u{feff}');
        let new = merge(setup, text).map_err(|unfit| unchanged(unfit.to_string()))?;
        Ok(Self { path, old, new, backup: None })
    }

    pub fn is_change(&self) -> bool {
        self.old.as_ref() != Some(&self.new)
    }

    pub fn write(&mut self) -> Result<(), Error> {
        if !self.is_change() {
            return Ok(());
        }
        let mut write = || {
            self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            self.backup = self.old.as_ref().map(|old| back_up(&self.path, old)).transpose()?;
            store::replace_file(&self.path, self.new.as_bytes())
        };
        write().map_err(|error| cannot_write(&self.path, &error))
    }

    pub fn outcome(&self) -> String {
        let path = self.path.display();
        match &self.backup {
            Some(backup) => format!("Updated {path}. The old one is {}.\n", backup.display()),
            None if self.is_change() => format!("Wrote {path}.\n"),
            None => format!("{path} is up to date.\n"),
        }
    }
}

/// Under the first free name, and for its owner only: a config may hold other providers' keys.
fn back_up(path: &Path, text: &str) -> io::Result<PathBuf> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    let mut number = 0_u64;
    loop {
        number += 1;
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".backup-{number}"));
        match draft.persist_noclobber(&name) {
            Ok(_) => return Ok(name.into()),
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => {
                draft = failure.file
            }
            Err(failure) => return Err(failure.error),
        }
    }
}
