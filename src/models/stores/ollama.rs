//! Ollama's store: a manifest for each name, which lists blobs by their digests.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use walkdir::WalkDir;

use super::findings::Findings;
use super::settings::read_small;
use crate::config::Source;
use crate::config::merge::DiscoveredModel;
use crate::gguf::Header;
use crate::models::shards::read_shards;
use crate::platform::dirs;

/// The host of Ollama's own library. What is pulled from other hosts is their files, unchanged.
const REGISTRY: &str = "registry.ollama.ai";
/// The most files and folders that are looked at among the manifests.
const MAX_ENTRIES: usize = 10_000;
const OTHER_COPY: &str = "`warmbunk search NAME` finds a copy that was made for llama.cpp";

/// The kinds of layer that are GGUF files, each with the key that takes it.
const FILE_LAYERS: [(&str, &str); 3] =
    [("model", "model"), ("projector", "mmproj"), ("adapter", "lora")];

/// The sampling parameters of a Modelfile, each with llama-server's key for it.
const PARAMETERS: [(&str, &str); 6] = [
    ("temperature", "temp"),
    ("top_k", "top-k"),
    ("top_p", "top-p"),
    ("min_p", "min-p"),
    ("repeat_penalty", "repeat-penalty"),
    ("presence_penalty", "presence-penalty"),
];

/// The architectures that llama.cpp knows by other names, or not at all.
const OWN_ARCHITECTURES: [&str; 8] = [
    "deepseekocr",
    "glm4moelite",
    "glmocr",
    "gptoss",
    "mllama",
    "nemotron_h_omni",
    "olmo3",
    "qwen25vl",
];

/// The architectures of which Ollama has published files that it must patch as it loads them.
const PATCHED_ARCHITECTURES: [&str; 13] = [
    "gemma3",
    "gemma3n",
    "gemma4",
    "laguna",
    "lfm2",
    "llama4",
    "mistral3",
    "nemotron_h_moe",
    "qwen35",
    "qwen35moe",
    "qwen3next",
    "qwen3vl",
    "qwen3vlmoe",
];

/// A manifest, with what its place in the store says.
struct NamedManifest {
    name: String,
    /// Whether it comes from Ollama's own library.
    is_ollamas: bool,
    manifest: Manifest,
}

#[derive(Deserialize)]
struct Manifest {
    layers: Option<Vec<Layer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

impl Manifest {
    /// The path of the first blob of this kind. A digest that is none leads nowhere.
    fn blob(&self, store: &Path, kind: &str) -> Option<PathBuf> {
        let media_type = format!("application/vnd.ollama.image.{kind}");
        let layer = self.layers.iter().flatten().find(|layer| layer.media_type == media_type)?;
        let digits = layer.digest.strip_prefix("sha256:")?;
        let is_digest = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_digest.then(|| store.join(format!("blobs/sha256-{digits}")))
    }
}

/// The folders that may be its store: the chosen one, the user's, and the Linux service's.
pub fn folders() -> Vec<PathBuf> {
    if let Some(chosen) = std::env::var_os("OLLAMA_MODELS").filter(|path| !path.is_empty()) {
        return vec![chosen.into()];
    }
    let homes = dirs::home().into_iter().chain([PathBuf::from("/usr/share/ollama")]);
    homes.map(|home| home.join(".ollama/models")).collect()
}

pub fn is_store(folder: &Path) -> bool {
    folder.join("manifests").is_dir() && folder.join("blobs").is_dir()
}

/// Adds the models of a store, under the names that Ollama gives them.
pub fn search(store: &Path, findings: &mut Findings) {
    for manifest in manifests(store, findings) {
        add_model(store, manifest, findings);
    }
}

/// Adds the model of a store whose weights are `blob`.
pub fn search_blob(store: &Path, blob: &Path, findings: &mut Findings) {
    let mut all = manifests(store, &mut Findings::default()).into_iter();
    match all.find(|named| named.manifest.blob(store, "model").as_deref() == Some(blob)) {
        Some(manifest) => add_model(store, manifest, findings),
        None => findings.warn(
            format!("none of Ollama's models has {} as its weights", blob.display()),
            format!("`warmbunk add {}` adds them all", store.display()),
        ),
    }
}

/// Reads the manifests of a store, and warns of those that cannot be read.
fn manifests(store: &Path, findings: &mut Findings) -> Vec<NamedManifest> {
    let mut all = Vec::new();
    let folder = store.join("manifests");
    let walk = WalkDir::new(&folder).max_depth(4).follow_links(true).sort_by_file_name();
    for entry in walk.into_iter().take(MAX_ENTRIES) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                findings.warn(format!("Ollama's store: {error}"), "check its permissions");
                continue;
            }
        };
        let relative = entry.path().strip_prefix(&folder).unwrap_or(entry.path());
        let parts: Vec<_> = relative.iter().map(|part| part.to_string_lossy()).collect();
        if let [host, namespace, model, tag] = &parts[..]
            && !tag.starts_with('.')
        {
            let name = name_of(host, namespace, model, tag);
            match read_small(entry.path()).and_then(|text| serde_json::from_str(&text).ok()) {
                Some(manifest) => {
                    all.push(NamedManifest { name, is_ollamas: host == REGISTRY, manifest })
                }
                None => findings.warn(
                    format!(
                        "Ollama's {name} is left out: {} cannot be read",
                        entry.path().display()
                    ),
                    "check its permissions, or pull it again with Ollama",
                ),
            }
        }
    }
    all
}

/// A model's name as people type it, without the parts that Ollama assumes.
fn name_of(host: &str, namespace: &str, model: &str, tag: &str) -> String {
    let path = match (host, namespace) {
        (REGISTRY, "library") => model.to_owned(),
        (REGISTRY, _) => format!("{namespace}/{model}"),
        _ => format!("{host}/{namespace}/{model}"),
    };
    if tag == "latest" { path } else { format!("{path}:{tag}") }
}

/// Adds the model of a manifest, or a warning that says why not.
fn add_model(store: &Path, named: NamedManifest, findings: &mut Findings) {
    let NamedManifest { name, is_ollamas, manifest } = named;
    let Some(weights) = manifest.blob(store, "model") else {
        return findings.warn(format!("Ollama's {name} is left out: it has no GGUF"), OTHER_COPY);
    };
    // A blob that cannot be read is reported when its section is written.
    if let Ok(header) = read_shards(&weights.to_string_lossy(), &[]) {
        if let Some(reason) = why_only_ollama_loads(&header) {
            let cause =
                format!("Ollama's {name} is left out: stock llama.cpp cannot load it, as {reason}");
            return findings.warn(cause, OTHER_COPY);
        }
        if is_ollamas && PATCHED_ARCHITECTURES.contains(&header.architecture()) {
            let cause = format!(
                "stock llama.cpp may not load {name}: Ollama patches many {} files as it loads them",
                header.architecture()
            );
            findings.warn(cause, format!("if it fails, {OTHER_COPY}"));
        } else if header.chat_template().is_none() && manifest.blob(store, "template").is_some() {
            let cause = format!("{name} has its chat template only in Ollama's own format");
            findings.warn(cause, "if it answers badly, set `chat-template` in its section");
        }
    }
    let mut options = Vec::new();
    for (kind, key) in FILE_LAYERS {
        options.extend(manifest.blob(store, kind).map(|blob| (key, blob.display().to_string())));
    }
    options.extend(manifest.blob(store, "params").map(|blob| sampling(&blob)).unwrap_or_default());
    findings.models.push(DiscoveredModel { name, options, source: Source::ModelsDir });
}

/// Whether one of a model's options is a number for sampling, and not a file.
pub fn is_sampling(key: &str) -> bool {
    PARAMETERS.iter().any(|(_, own)| *own == key)
}

/// The sampling that the model has in Ollama, as keys of a preset.
fn sampling(blob: &Path) -> Vec<(&'static str, String)> {
    let text = read_small(blob).unwrap_or_default();
    let parameters: Value = serde_json::from_str(&text).unwrap_or_default();
    let option = |(name, key)| Some((key, parameters.get(name)?.as_number()?.to_string()));
    PARAMETERS.into_iter().filter_map(option).collect()
}

/// The sure sign, if the file has one, that it needs Ollama's patches.
fn why_only_ollama_loads(header: &Header) -> Option<String> {
    let architecture = header.architecture();
    if OWN_ARCHITECTURES.contains(&architecture) {
        return Some(format!("`{architecture}` is Ollama's own name for its architecture"));
    }
    let has_prefix = |prefix| header.tensors.iter().any(|tensor| tensor.name.starts_with(prefix));
    if ["v.", "mm.", "a."].into_iter().any(has_prefix) {
        return Some("it has a projector inside the model's file".to_owned());
    }
    None
}
