//! The models in one folder: every quant, each with the projector and the draft that belong to it.

use std::path::{Path, PathBuf};

use crate::config::Source;
use crate::config::merge::DiscoveredModel;
use crate::models::folder::{FileRole, role_by_name, sorted_entries};
use crate::models::shards::{read_shards, without_shard};

/// Words in a file's name that say nothing of which model it is.
const FILLER: [&str; 9] =
    ["dflash", "dspark", "ggml", "gguf", "i1", "mmproj", "model", "mtp", "ud"];
/// How the name of a quantisation starts, before its digit.
const QUANT_PREFIXES: [&str; 8] = ["q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"];
/// Words in the architectures of files that only draft for another model.
const DRAFT_ARCHITECTURES: [&str; 4] = ["assistant", "dflash", "dspark", "eagle"];

/// The GGUF files of a folder, by what they are.
#[derive(Default)]
pub struct FolderFiles {
    pub weights: Vec<PathBuf>,
    projectors: Vec<PathBuf>,
    drafts: Vec<PathBuf>,
}

impl FolderFiles {
    /// Sorts the paths of one folder by their names, and those named like models by their headers.
    pub fn of(paths: &[PathBuf]) -> Self {
        let mut files = Self::default();
        for path in paths {
            match role_of(path) {
                FileRole::Weights => files.weights.push(path.clone()),
                FileRole::Projector => files.projectors.push(path.clone()),
                FileRole::Draft => files.drafts.push(path.clone()),
                FileRole::Other => {}
            }
        }
        files
    }

    /// The model of one file of weights, named after it.
    pub fn model(&self, weights: &Path) -> DiscoveredModel {
        let mut options = vec![("model", weights.display().to_string())];
        let own = family(weights);
        // A repository keeps a split quant in a subfolder, and its projector above that.
        let above = is_in_quant_folder(weights).then(|| projectors_above(weights)).flatten();
        let is_alone = self.weights.iter().all(|other| family(other) == own);
        let projectors = self.projectors.iter().chain(above.iter().flatten());
        let projector = companion_of(&own, is_alone, projectors);
        options.extend(projector.map(|path| ("mmproj", path)));
        let draft = companion_of(&own, is_alone, self.drafts.iter());
        options.extend(draft.map(|path| ("model-draft", path)));
        DiscoveredModel { name: name_of(weights), options, source: Source::ModelsDir }
    }
}

fn role_of(path: &Path) -> FileRole {
    let role = role_by_name(&file_name(path).to_lowercase());
    if role != FileRole::Weights {
        return role;
    }
    // A file that cannot be read is reported when its section is written.
    let Ok(header) = read_shards(&path.to_string_lossy(), &[]) else {
        return role;
    };
    match header.architecture() {
        "clip" => FileRole::Projector,
        name if DRAFT_ARCHITECTURES.iter().any(|word| name.contains(word)) => FileRole::Other,
        _ => role,
    }
}

/// The projectors in the folder above the one that holds `weights`.
fn projectors_above(weights: &Path) -> Option<Vec<PathBuf>> {
    let mut paths = sorted_entries(weights.parent()?.parent()?).ok()?;
    paths.retain(|path| role_by_name(&file_name(path).to_lowercase()) == FileRole::Projector);
    Some(paths)
}

/// Picks the companion that is named after the model's `own` family. Any will do for a model that
/// `is_alone` in its folder. F16 is preferred, since every back end is fast with it.
fn companion_of<'a>(
    own: &[String],
    is_alone: bool,
    candidates: impl Iterator<Item = &'a PathBuf>,
) -> Option<String> {
    let shared_words = |path: &Path| {
        let family = family(path);
        if own.starts_with(&family) { family.len() } else { 0 }
    };
    let best = candidates.filter(|path| is_alone || shared_words(path) > 0).min_by_key(|path| {
        let is_f16 = words(&stem(path)).iter().any(|word| word == "f16");
        (std::cmp::Reverse(shared_words(path)), !is_f16)
    });
    best.map(|path| path.display().to_string())
}

/// A model's name: its file's, after its folder's if the file is only called `model.gguf` or the like.
fn name_of(weights: &Path) -> String {
    match weights.parent() {
        Some(folder) if family(weights).is_empty() => {
            format!("{}-{}", file_name(folder), stem(weights))
        }
        _ => stem(weights),
    }
}

/// Whether the file's folder is named after a quantisation and nothing else.
pub fn is_in_quant_folder(file: &Path) -> bool {
    let words = words(&file.parent().map(file_name).unwrap_or_default());
    words.iter().find(|word| !FILLER.contains(&word.as_str())).is_some_and(|word| is_quant(word))
}

/// The words of a file's name that all quants of a model share: `qwen3`, `8b` of `Qwen3-8B-Q4_0`.
fn family(path: &Path) -> Vec<String> {
    let before_quant = words(&stem(path)).into_iter().take_while(|word| !is_quant(word));
    before_quant.filter(|word| !FILLER.contains(&word.as_str())).collect()
}

fn is_quant(word: &str) -> bool {
    let is_number = |rest: &str| rest.starts_with(|letter: char| letter.is_ascii_digit());
    QUANT_PREFIXES.iter().any(|prefix| word.strip_prefix(prefix).is_some_and(is_number))
}

fn words(name: &str) -> Vec<String> {
    name.split(['-', '_', '.', ' '])
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// A file's name without `.gguf` and the number of its shard.
fn stem(path: &Path) -> String {
    let is_gguf = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf"));
    let name = if is_gguf { file_name(&path.with_extension("")) } else { file_name(path) };
    without_shard(&name).0.to_owned()
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[test]
fn a_projector_goes_only_with_its_own_model() {
    for (files, expected) in [
        ("A-Q4_0 A-UD-Q8_K_XL mmproj-BF16 mmproj-F16", "mmproj-F16 mmproj-F16"),
        ("A-Q4_0 B-Q4_0 mmproj-F16", "- -"),
        ("A-4b-Q4_0 A-12b-Q4_0 mmproj-a-12b-f16", "- mmproj-a-12b-f16"),
        ("A.Q4_0 A-VL.Q4_0 A.mmproj-f16 A-VL.mmproj-Q8_0", "A.mmproj-f16 A-VL.mmproj-Q8_0"),
        ("ggml-model-q4_k llava-mmproj-f16", "llava-mmproj-f16"),
    ] {
        let paths: Vec<PathBuf> =
            files.split(' ').map(|name| format!("{name}.gguf").into()).collect();
        let folder = FolderFiles::of(&paths);
        let projector = |weights: &PathBuf| match folder.model(weights).options.get(1) {
            Some((_, path)) => path.replace(".gguf", ""),
            None => "-".to_owned(),
        };
        assert_eq!(folder.weights.iter().map(projector).collect::<Vec<_>>().join(" "), expected);
    }
}
