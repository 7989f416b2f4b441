//! The Hugging Face cache, which llama-server downloads into, and the files that it picks there.

use std::cmp::Reverse;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use walkdir::WalkDir;

use super::folder::sorted_entries;
use super::shards::{later_shards, without_shard};
use crate::config::Source;
use crate::config::merge::DiscoveredModel;
use crate::llama::names::last_tag;
use crate::platform::dirs::HOME_VARIABLE;

/// A file that goes with a model, and is known by a word anywhere in its name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Companion {
    Projector,
    Mtp,
    DFlash,
    Eagle3,
    DSpark,
}

impl Companion {
    /// Every kind, in the order in which llama-server's router lists them.
    pub const ALL: [Self; 5] =
        [Self::Projector, Self::Mtp, Self::DFlash, Self::Eagle3, Self::DSpark];

    /// The text that marks this kind in a file's name.
    fn keyword(self) -> &'static str {
        match self {
            Self::Projector => "mmproj",
            Self::Mtp => "mtp-",
            Self::DFlash => "dflash-",
            Self::Eagle3 => "eagle3-",
            Self::DSpark => "dspark-",
        }
    }

    /// The kind's name in `sidecars` of `/models`.
    pub fn name(self) -> &'static str {
        self.keyword().trim_end_matches('-')
    }

    /// The kind of file that one value of `spec-type` drafts with.
    pub fn for_spec_type(spec_type: &str) -> Option<Self> {
        match spec_type {
            "draft-mtp" => Some(Self::Mtp),
            "draft-dflash" | "draft-dflash2" | "draft-lilicorr" => Some(Self::DFlash),
            "draft-eagle3" => Some(Self::Eagle3),
            "draft-dspark" => Some(Self::DSpark),
            _ => None,
        }
    }

    /// Whether a file's name marks it as a companion of any kind.
    fn is_named_in(name: &str) -> bool {
        Self::ALL.iter().any(|kind| name.contains(kind.keyword()))
    }
}

/// The folder of the Hugging Face cache, if any variable names one.
#[derive(Clone, Debug)]
pub struct HubCache(Option<PathBuf>);

impl HubCache {
    /// Finds the cache by the variables that llama-server consults, in its order. `variable` looks
    /// one up.
    pub fn locate(variable: impl Fn(&str) -> Option<String>) -> Self {
        let places = [
            ("LLAMA_CACHE", ""),
            ("HF_HUB_CACHE", ""),
            ("HUGGINGFACE_HUB_CACHE", ""),
            ("HF_HOME", "hub"),
            ("XDG_CACHE_HOME", "huggingface/hub"),
            (HOME_VARIABLE, ".cache/huggingface/hub"),
        ];
        let place = |(name, subfolder)| {
            variable(name)
                .filter(|base| !base.is_empty())
                .map(|base| Path::new(&base).join(subfolder))
        };
        Self(places.into_iter().find_map(place))
    }

    pub fn root(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    /// The folder in which `USER/MODEL[:QUANT]` is or will be.
    pub fn folder(&self, repo: &str) -> Option<PathBuf> {
        let repo = repo.split(':').next()?;
        Some(self.root()?.join(format!("models--{}", repo.replace('/', "--"))))
    }

    /// Reads what has been downloaded of `USER/MODEL[:QUANT]`.
    pub fn snapshot(&self, repo: &str) -> Snapshot {
        let found = self.folder(repo).and_then(|folder| Snapshot::read(&folder));
        let tag = repo.split_once(':').map_or("", |(_, tag)| tag);
        Snapshot { tag: tag.to_uppercase(), ..found.unwrap_or_default() }
    }
}

/// The GGUF files of a repository's current commit. A file appears there only once it is whole.
#[derive(Debug, Default)]
pub struct Snapshot {
    root: PathBuf,
    /// The paths of the files, relative to `root` and with `/` as on the hub, in the order of their names.
    files: Vec<String>,
    /// The quantisation that is asked for, in capitals; empty for the default one.
    tag: String,
}

impl Snapshot {
    /// The files that the hub lists, in the order of their paths. The paths that it gives out are
    /// those in the repository.
    pub fn listed(files: Vec<String>, tag: &str) -> Self {
        Self { root: PathBuf::new(), files, tag: tag.to_uppercase() }
    }

    /// The paths of its files, relative to its folder.
    pub fn files(&self) -> &[String] {
        &self.files
    }

    /// Whether it has all shards of the model whose first is at `path`.
    pub fn has_all_shards(&self, path: &str) -> bool {
        let has =
            |shard: &String| self.files.iter().any(|file| self.root.join(file) == Path::new(shard));
        later_shards(path).iter().all(has)
    }

    /// Lists the commit of `refs/main`, or else of the first other ref, in a repository's folder.
    pub fn read(folder: &Path) -> Option<Self> {
        let refs = sorted_entries(&folder.join("refs")).ok()?;
        let mut refs = [folder.join("refs/main")].into_iter().chain(refs);
        let commit = refs.find_map(|path| std::fs::read_to_string(path).ok())?;
        let root = folder.join("snapshots").join(commit.trim());
        let entries = WalkDir::new(&root).sort_by_file_name().into_iter().flatten();
        let files = entries
            .filter_map(|entry| {
                Some(entry.path().strip_prefix(&root).ok()?.to_str()?.replace(MAIN_SEPARATOR, "/"))
            })
            .filter(|file| file.ends_with(".gguf") && root.join(file).is_file())
            .collect();
        Some(Self { root, files, tag: String::new() })
    }

    /// The path of the weights. `file` is `hf-file`, which overrides the quantisation.
    pub fn weights(&self, file: Option<&str>) -> Option<PathBuf> {
        self.model(file).map(|model| self.root.join(model))
    }

    /// The same as [`Self::weights`], but relative to `root`.
    pub fn model(&self, file: Option<&str>) -> Option<&str> {
        let files = self.files.iter().map(String::as_str);
        if let Some(wanted) = file.filter(|file| !file.is_empty()) {
            return files.clone().find(|file| *file == wanted);
        }
        let models = files.filter(|file| is_model(file));
        let as_words = |text: &str| format!("-{}-", text.to_uppercase().replace(['.', '/'], "-"));
        let tagged =
            |tag: &str| models.clone().find(|model| as_words(model).contains(&as_words(tag)));
        if self.tag.is_empty() {
            return tagged("Q4_K_M").or_else(|| tagged("Q8_0")).or_else(|| models.clone().next());
        }
        tagged(&self.tag)
    }

    /// The companion that the engine takes for the weights that `file` leads to.
    ///
    /// It must lie in their folder or above it. The deepest wins, then one of the same
    /// quantisation, then the nearest in bits.
    pub fn companion(&self, kind: Companion, file: Option<&str>) -> Option<PathBuf> {
        let model = self.model(file).unwrap_or_default();
        let is_projector = kind == Companion::Projector;
        if is_projector && model.is_empty() {
            return None;
        }
        let follows_tag = !is_projector && !self.tag.is_empty();
        let wanted_bits = if follows_tag { bits(&self.tag) } else { bits(&quantisation(model)) };
        let exact_ending = format!("-{}.", self.tag);
        let candidates = self.files.iter().filter(|file| {
            file.contains(kind.keyword()) && folder_of(model).starts_with(folder_of(file))
        });
        let best = candidates.min_by_key(|file| {
            let is_exact = follows_tag && file.to_uppercase().contains(&exact_ending);
            let distance = bits(&quantisation(file)).abs_diff(wanted_bits);
            (Reverse(file.matches('/').count()), !is_exact, distance)
        });
        best.map(|file| self.root.join(file))
    }
}

/// Lists each quantisation in one folder of the cache as a model called `USER/MODEL:QUANT`.
pub fn models_in(folder: &Path) -> Vec<DiscoveredModel> {
    let name = folder.file_name().and_then(|name| name.to_str()?.strip_prefix("models--"));
    let repo = name.unwrap_or_default().replace("--", "/");
    if repo.matches('/').count() != 1 {
        return Vec::new();
    }
    let files = Snapshot::read(folder).unwrap_or_default().files;
    let models = files.iter().filter(|file| is_model(file) && !Companion::is_named_in(file));
    let tags = models.map(|file| quantisation(file)).filter(|tag| !tag.is_empty());
    let discovered = |name: String| DiscoveredModel {
        options: vec![("hf-repo", name.clone())],
        source: Source::Cache,
        name,
    };
    tags.map(|tag| discovered(format!("{repo}:{tag}"))).collect()
}

fn folder_of(file: &str) -> &Path {
    Path::new(file).parent().unwrap_or(Path::new(""))
}

/// Whether `file` is a whole model, or the first shard of one.
pub fn is_model(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file);
    let (_, is_first) = without_shard(name.trim_end_matches(".gguf"));
    is_first && !name.starts_with('.') && !name.contains("imatrix") && !Companion::is_named_in(name)
}

/// The quantisation in a file's name: `Q4_K_XL` of `x-UD-Q4_K_XL-00001-of-00002.gguf`. Empty if it
/// has none.
fn quantisation(file: &str) -> String {
    let (name, _) = without_shard(file.trim_end_matches(".gguf"));
    last_tag(name).unwrap_or_default().to_uppercase()
}

/// The first number in a quantisation's name: 4 of `IQ4_XS`, and 16 of `BF16`.
fn bits(tag: &str) -> u64 {
    let mut numbers =
        tag.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty());
    numbers.next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

#[test]
fn the_companion_is_the_deepest_then_of_the_same_tag_then_the_nearest_in_bits() {
    let pick = |kind, tag: &str, files: &str| {
        let files = files.split(' ').map(|name| format!("{name}.gguf")).collect();
        let snapshot = Snapshot { root: PathBuf::new(), files, tag: tag.to_owned() };
        snapshot.companion(kind, None).map(|path| path.with_extension("").display().to_string())
    };
    use Companion::{Mtp, Projector};
    for (kind, tag, files, expected) in [
        (Projector, "Q4_0", "m-Q4_0 mmproj-BF16 mmproj-F32 mmproj-Q8_0", Some("mmproj-Q8_0")),
        (Projector, "", "a/m-Q8_0 a/mmproj-F32 b/mmproj-Q8_0 mmproj-Q8_0", Some("a/mmproj-F32")),
        (Projector, "Q5_0", "m-Q4_0 mmproj-F16", None),
        (Mtp, "Q4_K_M", "m-Q4_K_M m-mtp-Q4_0 m-mtp-Q4_K_M", Some("m-mtp-Q4_K_M")),
        (Mtp, "Q8_0", "mtp-m-BF16 mtp-m-Q6_K", Some("mtp-m-Q6_K")),
        (Mtp, "Q8_0", "m-Q8_0 other/mtp-m-Q8_0", None),
    ] {
        assert_eq!(pick(kind, tag, files).as_deref(), expected, "{files}");
    }
}
