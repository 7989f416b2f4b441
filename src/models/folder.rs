//! The models in a folder, found as the router's `--models-dir` finds them.

use std::io;
use std::path::{Path, PathBuf};

use super::shards::{later_shards, without_shard};
use crate::base::error::Error;
use crate::config::Source;
use crate::config::merge::DiscoveredModel;

/// What a file's name says that it is.
#[derive(Clone, Copy, PartialEq)]
pub enum FileRole {
    /// A whole model, or its first shard.
    Weights,
    Projector,
    Draft,
    Other,
}

fn role_of(path: &Path) -> FileRole {
    role_by_name(path.file_name().and_then(|name| name.to_str()).unwrap_or_default())
}

/// What the router takes a file of this name for.
pub fn role_by_name(name: &str) -> FileRole {
    let Some(stem) = name.strip_suffix(".gguf") else {
        return FileRole::Other;
    };
    let (_, is_first_shard) = without_shard(stem);
    if name.starts_with('.') || !is_first_shard {
        FileRole::Other
    } else if name.contains("mmproj") {
        FileRole::Projector
    } else if ["mtp-", "dflash-", "dspark-"].iter().any(|prefix| name.starts_with(prefix)) {
        FileRole::Draft
    } else {
        FileRole::Weights
    }
}

/// The paths in a folder, in the order of their names.
pub fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = folder.read_dir()?.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// The error for a folder of models that cannot be listed.
pub fn unreadable(folder: &Path, error: &io::Error) -> Error {
    Error::permanent(
        format!("cannot read the folder {}: {error}", folder.display()),
        "name a folder that holds GGUF files, or a subfolder for each model",
    )
}

/// The model that one file or subfolder stands for. A subfolder has the projector and the draft
/// inside it.
pub fn model_at(path: &Path) -> Option<DiscoveredModel> {
    let name = path.file_name()?.to_str()?;
    let (name, files) = match sorted_entries(path) {
        Ok(inside) => (name, inside),
        Err(_) => (name.strip_suffix(".gguf")?, vec![path.to_owned()]),
    };
    let with_role = |wanted| -> Vec<&str> {
        let found = files.iter().filter(|file| role_of(file) == wanted && file.is_file());
        found.filter_map(|file| file.to_str()).collect()
    };
    let mut options = vec![("model", main_model(&with_role(FileRole::Weights))?.to_owned())];
    for (key, role) in [("mmproj", FileRole::Projector), ("model-draft", FileRole::Draft)] {
        options.extend(with_role(role).first().map(|file| (key, (*file).to_owned())));
    }
    Some(DiscoveredModel { name: name.to_owned(), options, source: Source::ModelsDir })
}

/// Picks the model among a subfolder's files. Drafts go by many names, and some models have `MTP`
/// in theirs, so size counts first. Among quantisations a split one wins, and then the first.
fn main_model<'a>(candidates: &[&'a str]) -> Option<&'a str> {
    /// No quantisation is this many times smaller than another of the same model.
    const LARGEST_RATIO: u64 = 12;
    let sizes: Vec<u64> = candidates.iter().map(|file| size_with_shards(file)).collect();
    let largest = *sizes.iter().max()?;
    let best = candidates.iter().zip(sizes).min_by_key(|(file, size)| {
        let name = file.rsplit(std::path::is_separator).next().unwrap_or(file).to_lowercase();
        let is_much_smaller = *size < largest / LARGEST_RATIO;
        let is_named_as_companion = *size < largest && has_companion_word(&name);
        (is_much_smaller, is_named_as_companion, !name.contains("-00001-of-"))
    });
    best.map(|(file, _)| *file)
}

/// Whether a lower-case file name suggests a draft, a projector or another helper of a model.
fn has_companion_word(name: &str) -> bool {
    const WORDS: [&str; 8] =
        ["assistant", "dflash", "draft", "dspark", "eagle", "imatrix", "mmproj", "mtp"];
    name.split(['-', '_', '.', ' ']).any(|word| WORDS.iter().any(|known| word.starts_with(known)))
}

/// The bytes in all of a model's shards.
fn size_with_shards(first: &str) -> u64 {
    let shards = later_shards(first).into_iter().chain([first.to_owned()]);
    shards.filter_map(|shard| std::fs::metadata(shard).ok()).map(|metadata| metadata.len()).sum()
}

#[test]
fn a_draft_in_a_subfolder_is_never_taken_for_its_model() {
    let cases: [(&[(&str, u64)], &str); 6] = [
        (&[("Big-DFlash-BF16", 900), ("Big-UD-Q4_K_XL", 1000)], "Big-UD-Q4_K_XL"),
        (&[("Big-MTP-Q4_0", 1000), ("Big-Eagle3", 200)], "Big-MTP-Q4_0"),
        (&[("A-0.6B-Q8_0", 30), ("B-MTP-Q4_0", 1000)], "B-MTP-Q4_0"),
        (&[("Big-Q4_0", 500), ("Big-Q8_0", 1000)], "Big-Q4_0"),
        (&[("Big-MMPROJ", 200), ("Big-Q8_0", 1000)], "Big-Q8_0"),
        (&[("A", 500), ("B-00001-of-00002", 1), ("B-00002-of-00002", 999)], "B-00001-of-00002"),
    ];
    for (files, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        for (name, size) in files {
            let file = std::fs::File::create(folder.path().join(format!("{name}.gguf"))).unwrap();
            file.set_len(*size).unwrap();
        }
        let (_, chosen) = &model_at(folder.path()).unwrap().options[0];
        assert!(chosen.ends_with(&format!("/{expected}.gguf")), "{chosen}");
    }
}
