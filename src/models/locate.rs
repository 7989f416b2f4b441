//! Which GGUF files a section's options lead to, found as the engine finds them.

use std::path::PathBuf;

use super::hf_cache::{Companion, HubCache, Snapshot};
use super::paths;
use super::shards::parts;
use crate::llama::options::{Options, Setting};

const ADAPTER_OPTIONS: [&str; 4] =
    ["lora", "lora-scaled", "control-vector", "control-vector-scaled"];

/// What a file is used as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilePurpose {
    Weights,
    /// A LoRA adapter or a control vector.
    Adapter,
    Projector,
    Draft,
}

/// A GGUF file, and the option that leads to it.
pub struct GgufFile<'a> {
    pub path: String,
    /// The files of `--shard`.
    pub shards: Vec<String>,
    pub purpose: FilePurpose,
    pub setting: &'a Setting,
}

impl GgufFile<'_> {
    /// Every file that its tensors are read from.
    pub fn parts(&self) -> Vec<String> {
        parts(&self.path, &self.shards)
    }
}

/// The GGUF files of one section.
pub struct LocatedFiles<'a> {
    /// The model itself. `None` if it is not on this machine.
    pub weights: Option<GgufFile<'a>>,
    /// The adapters, the projector and the draft, in that order.
    pub others: Vec<GgufFile<'a>>,
    /// Whether the engine would have to download something.
    pub awaits_download: bool,
    /// For an `hf-repo`: the kinds of companion in the cache, used or not.
    pub sidecars: Option<Vec<&'static str>>,
}

/// Finds the files that `options` name, or lead to in the cache. It may block.
pub fn locate<'a>(options: &'a Options, hub: &HubCache) -> LocatedFiles<'a> {
    locate_with(options, &|repo| hub.snapshot(repo))
}

/// Gives the files of `USER/MODEL[:QUANT]`.
type Snapshots<'a> = &'a dyn Fn(&str) -> Snapshot;

/// Finds the files that `options` name, or lead to in `snapshots`.
pub fn locate_with<'a>(options: &'a Options, snapshots: Snapshots) -> LocatedFiles<'a> {
    let repo = Repo::named_by(options, "hf-repo", "hf-file", snapshots);
    let mut weights = match &repo {
        Some(repo) => repo.weights(FilePurpose::Weights),
        None if options.names_download() => None,
        None => local_files(options, "model", FilePurpose::Weights).pop(),
    };
    if let (Some(weights), Some(shards)) = (&mut weights, non_empty(options, "shard")) {
        weights.shards = paths::of(shards).into_iter().map(str::to_owned).collect();
    }

    let mut others = Vec::new();
    for key in ADAPTER_OPTIONS {
        others.extend(local_files(options, key, FilePurpose::Adapter));
    }
    others.extend(projector(options, repo.as_ref()));
    let draft_repo = Repo::named_by(options, "hf-repo-draft", "model-draft", snapshots);
    let draft = match &draft_repo {
        Some(draft_repo) => draft_repo.draft(options),
        None => local_files(options, "model-draft", FilePurpose::Draft)
            .pop()
            .or_else(|| repo.as_ref()?.first_companion(&asked_drafts(options))),
    };
    let awaits_download = (weights.is_none() && options.names_download())
        || (draft.is_none() && draft_repo.is_some());
    others.extend(draft);
    LocatedFiles { weights, others, awaits_download, sidecars: repo.as_ref().map(Repo::sidecars) }
}

/// The setting of an option, unless its value is empty.
fn non_empty<'a>(options: &'a Options, key: &str) -> Option<&'a Setting> {
    options.get(key).filter(|setting| setting.value.text() != Some(""))
}

/// The files that an option names by their paths.
fn local_files<'a>(options: &'a Options, key: &str, purpose: FilePurpose) -> Vec<GgufFile<'a>> {
    let Some(setting) = non_empty(options, key) else {
        return Vec::new();
    };
    let file_at = |path: &str| GgufFile { path: path.to_owned(), shards: vec![], purpose, setting };
    paths::of(setting).into_iter().map(file_at).collect()
}

/// The projector that is named by its path, or else the repository's. `None` if it comes from a
/// URL.
fn projector<'a>(options: &'a Options, repo: Option<&Repo<'a>>) -> Option<GgufFile<'a>> {
    if non_empty(options, "mmproj-url").is_some() {
        return None;
    }
    if non_empty(options, "mmproj").is_some() || options.switch("mmproj-auto") == Some(false) {
        return local_files(options, "mmproj", FilePurpose::Projector).pop();
    }
    repo?.first_companion(&[Companion::Projector])
}

/// The kinds of draft file that `spec-type` makes the engine look for, in its order.
fn asked_drafts(options: &Options) -> Vec<Companion> {
    let types = options.text("spec-type").unwrap_or_default().split(',');
    let asked: Vec<Companion> = types.filter_map(Companion::for_spec_type).collect();
    Companion::ALL.into_iter().filter(|kind| asked.contains(kind)).collect()
}

/// A repository that an option names, as far as it is in the cache.
struct Repo<'a> {
    setting: &'a Setting,
    snapshot: Snapshot,
    /// The file that is asked for by name.
    file: Option<&'a str>,
}

impl<'a> Repo<'a> {
    /// The repository of the option `key`. The option `file_key` may name a file in it.
    fn named_by(
        options: &'a Options,
        key: &str,
        file_key: &str,
        snapshots: Snapshots,
    ) -> Option<Self> {
        let setting = non_empty(options, key)?;
        let file = options.text(file_key).filter(|file| !file.is_empty());
        Some(Self { setting, snapshot: snapshots(setting.value.text()?), file })
    }

    fn weights(&self, purpose: FilePurpose) -> Option<GgufFile<'a>> {
        self.if_whole(self.snapshot.weights(self.file)?, purpose)
    }

    /// The cached companion of the first of `kinds` that has one.
    fn first_companion(&self, kinds: &[Companion]) -> Option<GgufFile<'a>> {
        kinds.iter().find_map(|kind| {
            let is_projector = *kind == Companion::Projector;
            let purpose = if is_projector { FilePurpose::Projector } else { FilePurpose::Draft };
            self.if_whole(self.snapshot.companion(*kind, self.file)?, purpose)
        })
    }

    /// The file of `hf-repo-draft`: the one named, else a drafting head, else a whole model.
    fn draft(&self, options: &Options) -> Option<GgufFile<'a>> {
        let kinds = match (self.file, options.text("spec-type")) {
            (Some(_), _) => Vec::new(),
            (None, None | Some("none")) => {
                vec![Companion::Mtp, Companion::DSpark, Companion::DFlash, Companion::Eagle3]
            }
            (None, Some(_)) => asked_drafts(options),
        };
        self.first_companion(&kinds).or_else(|| self.weights(FilePurpose::Draft))
    }

    /// The names of the kinds of companion that are cached.
    fn sidecars(&self) -> Vec<&'static str> {
        let is_cached = |kind: &Companion| self.snapshot.companion(*kind, None).is_some();
        Companion::ALL.into_iter().filter(is_cached).map(Companion::name).collect()
    }

    /// The file at `path`, or `None` while one of its shards has yet to be downloaded.
    fn if_whole(&self, path: PathBuf, purpose: FilePurpose) -> Option<GgufFile<'a>> {
        let path = path.into_os_string().into_string().ok()?;
        let is_whole = self.snapshot.has_all_shards(&path);
        is_whole.then_some(GgufFile { path, shards: Vec::new(), purpose, setting: self.setting })
    }
}
