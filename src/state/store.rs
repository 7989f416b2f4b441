//! The state folder, and the JSON records in it.
//!
//! Each record names its format. One that cannot be read, or has another format, counts as absent.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::debug;

use crate::platform::dirs;
use crate::platform::fs::{create_private_folder, open_file};

/// A kind of record in the state folder.
pub trait Stored: Serialize + DeserializeOwned {
    /// The subfolder that holds the records of this kind.
    const FOLDER: &str;
    /// The version of their format. Raising it makes all earlier records count as absent.
    const FORMAT: u32;
}

/// A record as its file holds it.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    content: T,
}

/// The state folder. Reading and writing it may block.
#[derive(Clone, Debug)]
pub struct Store {
    /// `None` if no folder is named and the user has no home.
    root: Option<PathBuf>,
}

impl Store {
    /// The store in the `chosen` folder, or else in the service's, or else in the user's.
    pub fn at(chosen: Option<PathBuf>) -> Self {
        let users_own = || Some(dirs::state()?.join("warmbunk"));
        Self { root: chosen.or_else(dirs::service_state).or_else(users_own) }
    }

    /// Reads the record in the file called `name`.
    pub fn read<T: Stored>(&self, name: &str) -> Option<T> {
        let path = self.root.as_ref()?.join(T::FOLDER).join(name);
        let mut bytes = Vec::new();
        open_file(&path).ok()?.read_to_end(&mut bytes).ok()?;
        let envelope: Envelope<T> = serde_json::from_slice(&bytes).ok()?;
        (envelope.format == T::FORMAT).then_some(envelope.content)
    }

    /// The state folder's path. It makes the folder if need be.
    pub fn root(&self) -> io::Result<PathBuf> {
        let root = self.root.clone().ok_or_else(|| io::Error::other("there is no home folder"))?;
        create_folder(root)
    }

    /// The path of the subfolder for one kind of record. It makes the folder if need be.
    pub fn folder<T: Stored>(&self) -> io::Result<PathBuf> {
        create_folder(self.root()?.join(T::FOLDER))
    }

    /// Writes a record atomically, and returns whether that worked. It does not sync the disk:
    /// records hold what can be found out again, and so need not outlast a power cut.
    pub fn cache<T: Stored>(&self, name: &str, content: &T) -> bool {
        let written = self.write(name, content);
        if let Err(error) = &written {
            debug!("cannot cache {name}: {error}");
        }
        written.is_ok()
    }

    /// Writes a record atomically.
    pub fn write<T: Stored>(&self, name: &str, content: &T) -> io::Result<()> {
        let folder = self.folder::<T>()?;
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(&serde_json::to_vec(&Envelope { format: T::FORMAT, content })?)?;
        file.persist(folder.join(name)).map_err(|failure| failure.error)?;
        Ok(())
    }
}

/// Makes a private folder, and returns its path. An error names the path.
fn create_folder(path: PathBuf) -> io::Result<PathBuf> {
    match create_private_folder(&path) {
        Ok(()) => Ok(path),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}
