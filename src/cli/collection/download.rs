//! A section's download in the hub's cache, and whether `remove` may delete it.

use std::path::{Path, PathBuf};

use super::identity::real_path;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::config::Source;
use crate::models::hf_cache::{HubCache, models_in};
use crate::models::hub::removal::remove_download;
use crate::models::locate::{GgufFile, locate};

/// Downloaded weights that no other section needs.
pub struct Download {
    /// The name that it is listed under without a section: `USER/REPO:QUANT`.
    pub cached_name: String,
    pub size: Size,
    cache: HubCache,
    repo: String,
    file: Option<String>,
}

/// The GGUF files that a section reads, with every link followed.
struct UsedFiles {
    weights: Vec<PathBuf>,
    others: Vec<PathBuf>,
}

impl UsedFiles {
    fn of(entry: &Entry) -> Self {
        let invocation = entry.invocation();
        let options = invocation.effective_options();
        let located = locate(&options, &HubCache::locate(|name| invocation.variable(name)));
        Self {
            weights: located.weights.iter().flat_map(GgufFile::parts).map(real_path).collect(),
            others: located.others.iter().flat_map(GgufFile::parts).map(real_path).collect(),
        }
    }

    /// Whether it would miss a file if `weights` were deleted from the repository in `folder`.
    /// Projectors and drafts go with a repository's last model.
    fn depends_on(&self, weights: &[PathBuf], folder: &Path) -> bool {
        let is_there = |files: &[PathBuf]| files.iter().any(|file| file.starts_with(folder));
        let shares_weights =
            self.weights.iter().chain(&self.others).any(|file| weights.contains(file));
        shares_weights || (is_there(&self.others) && !is_there(&self.weights))
    }
}

impl Download {
    /// The download of `entry`, or else the reason why nothing of it may be deleted.
    pub fn of(entry: &Entry, catalog: &Catalog) -> Result<Self, String> {
        let invocation = entry.invocation();
        let Some(repo) = invocation.options.text("hf-repo").filter(|repo| !repo.is_empty()) else {
            return Err("only downloads ever are".to_owned());
        };
        let file = invocation.options.text("hf-file");
        let cache = HubCache::locate(|name| invocation.variable(name));
        let (Some(path), Some(folder)) = (cache.snapshot(repo).weights(file), cache.folder(repo))
        else {
            return Err("it has not been downloaded".to_owned());
        };
        let weights = UsedFiles::of(entry).weights;
        let real_folder = real_path(&folder);
        for other in catalog.entries() {
            let is_other =
                other.section.id != entry.section.id && other.section.source != Source::Cache;
            if is_other && UsedFiles::of(other).depends_on(&weights, &real_folder) {
                return Err(format!("'{}' uses its download too", other.section.id));
            }
        }
        let sizes = weights.iter().filter_map(|part| part.metadata().ok());
        let mut names = models_in(&folder).into_iter().map(|model| model.name);
        let cached_name =
            names.find(|name| cache.snapshot(name).weights(None).as_ref() == Some(&path));
        Ok(Self {
            cached_name: cached_name.unwrap_or(repo.to_owned()),
            size: sizes.map(|metadata| Size(metadata.len())).sum(),
            repo: repo.to_owned(),
            file: file.map(str::to_owned),
            cache,
        })
    }

    /// Deletes it, and returns the space that this has freed.
    pub fn delete(&self) -> Result<Size, Error> {
        remove_download(&self.cache, &self.repo, self.file.as_deref())
    }
}
