//! The record of a requested download that has not finished, and deleting what it has left.
//!
//! Partial files are named after their digests, so only this record ties them to a model.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::download::partial::Digest;
use crate::models::hf_cache::{Companion, Snapshot};
use crate::models::hub::cache_folder::CacheFolder;
use crate::models::hub::wanted::RemoteGguf;
use crate::state::store::Stored;

/// The records of all, by the names that they were asked for with.
#[derive(Default, Serialize, Deserialize)]
pub struct UnfinishedDownloads(pub BTreeMap<String, Unfinished>);

impl UnfinishedDownloads {
    pub const FILE: &str = "unfinished.json";
}

impl Stored for UnfinishedDownloads {
    const FOLDER: &str = "downloads";
    const FORMAT: u32 = 1;
}

/// What one download was asked for, and what it writes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unfinished {
    pub sidecars: Vec<String>,
    /// The repository's folder in the cache.
    folder: PathBuf,
    /// The files that were not there before it.
    files: Vec<NewFile>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct NewFile {
    commit: String,
    path: String,
    digest: String,
    /// The path of the first shard of the same model, which is the last to arrive.
    first_shard: String,
}

impl Unfinished {
    /// The record of a download that is about to start. It looks into `folder`, and so may block.
    pub fn new(folder: CacheFolder, ggufs: &[RemoteGguf], sidecars: &[Companion]) -> Self {
        let mut files = Vec::new();
        for RemoteGguf { listing, parts, .. } in ggufs {
            for file in parts.iter().filter(|file| !folder.has(&listing.commit, file)) {
                files.extend(file.digest.as_ref().map(|digest| NewFile {
                    commit: listing.commit.clone(),
                    path: file.path.clone(),
                    digest: digest.hex().to_owned(),
                    first_shard: parts[0].path.clone(),
                }));
            }
        }
        let sidecars = sidecars.iter().map(|kind| kind.name().to_owned()).collect();
        Self { sidecars, folder: folder.path, files }
    }

    /// Takes over the files of an earlier attempt.
    pub fn absorb(&mut self, earlier: Self) {
        for file in earlier.files {
            if earlier.folder == self.folder && !self.files.contains(&file) {
                self.files.push(file);
            }
        }
    }

    /// The repository's folder in the cache.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Deletes its files, but for those that engines can see by now and those that another
    /// download is writing. It may block.
    pub fn discard(&self) -> io::Result<()> {
        let folder = CacheFolder { path: self.folder.clone() };
        let snapshot = Snapshot::read(&folder.path).unwrap_or_default();
        for file in &self.files {
            let Some(digest) = Digest::parse(&file.digest) else {
                continue;
            };
            let Some(_lock) = folder.try_lock(&digest)? else {
                continue;
            };
            remove_if_there(&folder.partial(&digest))?;
            let is_in_use = |path| snapshot.files().contains(path);
            if !(is_in_use(&file.path) && is_in_use(&file.first_shard)) {
                remove_if_there(&folder.snapshots().join(&file.commit).join(&file.path))?;
                remove_if_there(&folder.blob(&digest))?;
            }
        }
        Ok(())
    }
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
