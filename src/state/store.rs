//! State on disk. Each file names its format, and one that cannot be used counts as absent.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::debug;

use crate::base::units::Size;

/// Changes whenever a file is written or replaced, even by one of the same size and date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    length: u64,
    inode: u64,
    changed: (i64, i64),
}

impl Stamp {
    /// `None` for anything but a file.
    pub fn of(path: &Path) -> Option<Self> {
        let about = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(Self {
            length: about.len(),
            inode: about.ino(),
            changed: (about.ctime(), about.ctime_nsec()),
        })
    }
}

pub fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// A name for `key` that is the same in every version and on every machine.
pub fn fingerprint(key: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(key).unwrap_or_default())
}

pub trait Stored: Serialize + DeserializeOwned {
    const FOLDER: &str;
    const FORMAT: u32;
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    content: T,
}

#[derive(Clone, Debug)]
pub struct Store(Option<PathBuf>);

impl Store {
    pub fn at(chosen: Option<PathBuf>) -> Self {
        let variable =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let shared = || {
            variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")))
        };
        Self(
            chosen
                .or_else(|| variable("STATE_DIRECTORY"))
                .or_else(|| Some(shared()?.join("warmbunk"))),
        )
    }

    pub fn read<T: Stored>(&self, name: &str) -> Option<T> {
        let mut bytes = Vec::new();
        let mut file = open_file(&self.0.as_ref()?.join(T::FOLDER).join(name)).ok()?;
        file.read_to_end(&mut bytes).ok()?;
        let envelope: Envelope<T> = serde_json::from_slice(&bytes).ok()?;
        (envelope.format == T::FORMAT).then_some(envelope.content)
    }

    /// Makes it if need be.
    pub fn root(&self) -> io::Result<PathBuf> {
        private_folder(self.0.clone().ok_or_else(|| io::Error::other("there is no home folder"))?)
    }

    /// Likewise.
    pub fn folder<T: Stored>(&self) -> io::Result<PathBuf> {
        private_folder(self.root()?.join(T::FOLDER))
    }

    /// For what can be found out again, and so need not outlast a power cut. Says whether it is written.
    pub fn cache<T: Stored>(&self, name: &str, content: &T) -> bool {
        let write = || {
            let folder = self.folder::<T>()?;
            let mut draft = NamedTempFile::new_in(&folder)?;
            draft.write_all(&serde_json::to_vec(&Envelope { format: T::FORMAT, content })?)?;
            draft.persist(folder.join(name)).map_err(|failure| failure.error)
        };
        write().inspect_err(|error| debug!("cannot cache {name}: {error}")).is_ok()
    }
}

/// Refuses a pipe or a device, whose opening or reading might never end.
pub fn open_file(path: &Path) -> io::Result<File> {
    match fs::metadata(path)?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a plain file")),
    }
}

/// What a user who is not root may still write to the disk that holds `folder`.
pub fn free_space(folder: &Path) -> io::Result<Size> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(Size(disk.f_bavail.saturating_mul(disk.f_frsize)))
}

fn private_folder(path: PathBuf) -> io::Result<PathBuf> {
    match DirBuilder::new().recursive(true).mode(0o700).create(&path) {
        Ok(()) => Ok(path),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}

/// Readers see the old content or the new. A link stays a link, and the owner and mode stay.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mut draft = NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
    draft.write_all(content)?;
    if let Ok(old) = fs::metadata(&target) {
        let _ = std::os::unix::fs::fchown(&draft, Some(old.uid()), Some(old.gid()));
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(target).map(drop).map_err(|failure| failure.error)
}
