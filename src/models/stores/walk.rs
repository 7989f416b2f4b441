//! Searching a file or a tree of folders for models.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use super::findings::Findings;
use super::ollama;
use super::pairing::{FolderFiles, file_name, is_in_quant_folder};
use crate::base::error::Error;
use crate::config::merge::DiscoveredModel;
use crate::models::folder::unreadable;
use crate::models::hf_cache::{self, HubCache};
use crate::models::shards::without_shard;

/// The most files and folders that one search looks at.
const MAX_ENTRIES: usize = 200_000;
/// The most models that one search finds. Each takes a moment to size.
const MAX_MODELS: usize = 500;

/// Adds the model of a file, or all models in a folder and below it. Fails only if `path` itself
/// cannot be read.
pub fn search(path: &Path, hub: &HubCache, findings: &mut Findings) -> Result<(), Error> {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    if path.is_file() {
        let is_blob = file_name(&path).starts_with("sha256-");
        match path.ancestors().nth(2).filter(|store| is_blob && ollama::is_store(store)) {
            Some(store) => ollama::search_blob(store, &path, findings),
            None => findings.models.push(model_of_file(&path)),
        }
        return Ok(());
    }
    path.read_dir().map_err(|error| unreadable(&path, &error))?;
    let mut walk = Walk { root: &path, hub, findings, entries_left: MAX_ENTRIES };
    // Level by level, so that a limit cuts off the deepest folders. walkdir goes depth first, and
    // reads a folder again for each link to it.
    let mut waiting = VecDeque::from([path.clone()]);
    let mut seen = HashSet::new();
    let mut skipped = Vec::new();
    while let Some(folder) = waiting.pop_front() {
        if folder.canonicalize().is_ok_and(|real| !seen.insert(real)) {
            continue;
        }
        match walk.visit(&folder) {
            Ok(subfolders) => waiting.extend(subfolders),
            Err(error) => skipped.push(format!("{}: {error}", folder.display())),
        }
        if walk.entries_left == 0 || walk.findings.models.len() > MAX_MODELS {
            findings.models.truncate(MAX_MODELS);
            let cause = format!(
                "the search of {} stops at {MAX_MODELS} models or {MAX_ENTRIES} files",
                path.display()
            );
            findings.warn(cause, "`warmbunk add DIR` searches a smaller folder");
            break;
        }
    }
    if let Some((first, others)) = skipped.split_first() {
        let more = match others.len() {
            0 => String::new(),
            count => format!(", and {count} more"),
        };
        findings
            .warn(format!("skipped {first}{more}"), "check the permissions, if models lie there");
    }
    Ok(())
}

/// The model of a file that the user has named. Any shard stands for the whole.
fn model_of_file(path: &Path) -> DiscoveredModel {
    let name = file_name(path);
    let mut weights = path.to_owned();
    if let Some(stem) = name.strip_suffix(".gguf")
        && let (whole, false) = without_shard(stem)
        && let Some((_, count)) = stem.rsplit_once('-')
    {
        weights.set_file_name(format!("{whole}-00001-of-{count}.gguf"));
    }
    let siblings = entries(path.parent().unwrap_or(path), MAX_ENTRIES).unwrap_or_default();
    let mut files = FolderFiles::of(&siblings);
    if !files.weights.contains(&weights) {
        files = FolderFiles::default();
    }
    files.model(&weights)
}

/// At most `limit` of the paths in a folder, in the order of their names.
fn entries(folder: &Path, limit: usize) -> io::Result<Vec<PathBuf>> {
    let listing = folder.read_dir()?.take(limit).flatten();
    let mut paths: Vec<PathBuf> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// The state of one search of a tree.
struct Walk<'a> {
    root: &'a Path,
    hub: &'a HubCache,
    findings: &'a mut Findings,
    entries_left: usize,
}

impl Walk<'_> {
    /// Adds the models of one folder, and returns the subfolders to search. Hidden ones are not.
    fn visit(&mut self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        if ollama::is_store(folder) {
            ollama::search(folder, self.findings);
            return Ok(Vec::new());
        }
        let cached = self.downloads_in(folder);
        if !cached.is_empty() {
            self.findings.models.extend(cached);
            return Ok(Vec::new());
        }
        let mut paths = entries(folder, self.entries_left)?;
        self.entries_left -= paths.len();
        paths.retain(|path| !file_name(path).starts_with('.'));
        let (subfolders, files): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| path.is_dir());
        let files = FolderFiles::of(&files);
        for weights in &files.weights {
            let mut model = files.model(weights);
            // As in `--models-dir`, a subfolder with one model gives it its name.
            let is_subfolder = folder.parent() == Some(self.root);
            if is_subfolder && files.weights.len() == 1 && !is_in_quant_folder(weights) {
                model.name = file_name(folder);
            }
            self.findings.models.push(model);
        }
        Ok(subfolders)
    }

    /// The quants of a repository, if `folder` is one in the cache that the engine uses.
    fn downloads_in(&self, folder: &Path) -> Vec<DiscoveredModel> {
        let real = |path: Option<&Path>| path?.canonicalize().ok();
        if file_name(folder).starts_with("models--")
            && real(folder.parent()) == real(self.hub.root())
        {
            return hf_cache::models_in(folder);
        }
        Vec::new()
    }
}
