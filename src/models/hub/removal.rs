//! Deleting a downloaded model from the cache.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::cache_folder::CacheFolder;
use super::repo::RepoSpec;
use crate::base::error::{Error, ErrorKind};
use crate::base::units::Size;
use crate::download::client::printable;
use crate::models::hf_cache::{HubCache, Snapshot, is_model};
use crate::models::shards::parts;

/// Deletes the model that `hf-repo = repo` and `hf-file = file` lead to, and returns the space that
/// this has freed. It may block.
pub fn remove_download(cache: &HubCache, repo: &str, file: Option<&str>) -> Result<Size, Error> {
    let not_found = || {
        let cause = format!("{} has not been downloaded", printable(repo));
        Error::new(ErrorKind::NotFound, cause, "`warmbunk list` shows what has")
    };
    let spec = RepoSpec::from_name(repo).ok_or_else(not_found)?;
    let folder = CacheFolder::of(cache, &spec.repo)?;
    let snapshot = cache.snapshot(repo);
    let doomed = files_that_go_with(snapshot.model(file).ok_or_else(not_found)?, &snapshot);
    remove_files(&folder, &doomed).map_err(|error| {
        let cause = format!("cannot delete {repo} from {}: {error}", folder.path.display());
        Error::permanent(cause, "unload the model, and check that folder's permissions")
    })
}

/// The files that are deleted with the one at `first`: its shards, and with a repository's last
/// model also the projectors and drafts.
pub fn files_that_go_with(first: &str, snapshot: &Snapshot) -> Vec<String> {
    let is_last = snapshot.files().iter().all(|file| file == first || !is_model(file));
    if is_last { snapshot.files().to_vec() } else { parts(first, &[]) }
}

/// Deletes the files at `paths` from every snapshot, and the blobs that nothing else leads to.
fn remove_files(folder: &CacheFolder, paths: &[String]) -> io::Result<Size> {
    let snapshots = folder.snapshots();
    let is_doomed = |link: &PathBuf| {
        let below_commit = link.strip_prefix(&snapshots).map(|path| path.iter().skip(1).collect());
        below_commit.is_ok_and(|path: PathBuf| paths.iter().any(|doomed| path == Path::new(doomed)))
    };
    let (doomed, kept): (Vec<PathBuf>, Vec<PathBuf>) = files_below(&snapshots).partition(is_doomed);
    let kept_blobs: Vec<PathBuf> =
        kept.iter().filter_map(|link| link.canonicalize().ok()).collect();
    let own_folder = folder.path.canonicalize()?;
    let mut freed = Size::ZERO;
    let mut counted = HashSet::new();
    for link in doomed {
        // A link that somebody has pointed elsewhere loses only itself.
        let blob = link.canonicalize().ok().filter(|blob| blob.starts_with(&own_folder));
        if let Some(blob) = blob.filter(|blob| !kept_blobs.contains(blob)) {
            // Where there are no symbolic links, several snapshots may share one file.
            let size = blob.metadata()?.len();
            if counted.insert((blob.file_name().map(OsStr::to_owned), size)) {
                freed += Size(size);
            }
            fs::remove_file(blob)?;
        }
        // Where there are no links, the snapshot held the file itself.
        if link.is_symlink() {
            fs::remove_file(link)?;
        }
    }
    if kept.is_empty() && files_below(&folder.blobs()).next().is_none() {
        fs::remove_dir_all(&folder.path)?;
    }
    Ok(freed)
}

/// The files and links in a folder and its subfolders.
fn files_below(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(folder).into_iter().flatten();
    entries.filter(|entry| !entry.file_type().is_dir()).map(|entry| entry.into_path())
}
