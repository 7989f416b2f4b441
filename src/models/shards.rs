//! A model in one GGUF file or several, named by its first.

use std::fs::{self, File};
use std::path::Path;

use crate::base::diagnostic::{Diagnostic, shorten};
use crate::gguf::reader::{self, GgufError};
use crate::gguf::{Header, Tensor};
use crate::state::stamp::{Stamp, fingerprint};

/// The one tensor that a file of `--shard` may replace, also in a split that is left out.
const LAYER_EMBEDDINGS: &str = "per_layer_token_embd.weight";

/// Every file of a model, the first one first. A file in `extra` (`--shard`) takes the place of
/// the split of the same name, or else is added.
pub fn parts(first: &str, extra: &[String]) -> Vec<String> {
    let mut parts = vec![first.to_owned()];
    parts.extend(later_shards(first));
    let splits = parts.len();
    for file in extra {
        let is_namesake =
            |part: &String| Path::new(part).file_name() == Path::new(file).file_name();
        match parts[..splits].iter().position(is_namesake) {
            Some(place) if splits > 1 => parts[place] = file.clone(),
            _ => parts.push(file.clone()),
        }
    }
    parts
}

/// A number that changes when any of a model's [`parts`] does.
pub fn identity(parts: &[String]) -> u64 {
    fingerprint(&parts.iter().map(|part| Stamp::of(Path::new(part))).collect::<Vec<_>>())
}

/// Reads the first file's header, and adds the tensors of all other [`parts`].
pub fn read_shards(first: &str, extra: &[String]) -> Result<Header, Diagnostic> {
    let mut header = read(first)?;
    let named_splits = later_shards(first).len() + 1;
    let is_split = header.shards() > 1;
    // Splits that have lost their names may be listed in full instead.
    let splits = if named_splits > 1 { named_splits } else { extra.len() + 1 };
    if is_split && splits as u64 != header.shards() {
        let hint = "name the file that ends in -00001-of-NNNNN.gguf, and keep the shards' names";
        return Err(Diagnostic::error(
            format!("{first} is not the first shard of its model"),
            hint,
        ));
    }
    let later = if is_split { parts(first, extra).split_off(1) } else { extra.to_vec() };
    let later: Vec<_> = later.iter().map(|part| (part, read(part))).collect();
    let has_replacement = later.iter().any(|(part, header)| {
        extra.contains(part) && header.as_ref().is_ok_and(has_only_layer_embeddings)
    });
    // The split that held the embeddings need not be there if `--shard` replaces them.
    let mut may_miss_a_split = has_replacement;
    for (part, shard) in later {
        if may_miss_a_split && !extra.contains(part) && !Path::new(part).exists() {
            may_miss_a_split = false;
            continue;
        }
        let shard = shard?;
        if has_only_layer_embeddings(&shard) {
            header.tensors.retain(|tensor| tensor.name != LAYER_EMBEDDINGS);
        }
        let is_known = |tensor: &&Tensor| header.tensor(&tensor.name).is_some();
        if extra.contains(part)
            && let Some(Tensor { name, .. }) = shard.tensors.iter().find(is_known)
        {
            return Err(Diagnostic::error(
                format!("{part} repeats the model's tensor `{}`", shorten(name)),
                "list in `shard` only files that add to this model",
            ));
        }
        header.tensors.extend(shard.tensors);
    }
    Ok(header)
}

fn has_only_layer_embeddings(header: &Header) -> bool {
    matches!(&header.tensors[..], [tensor] if tensor.name == LAYER_EMBEDDINGS)
}

fn read_header(path: &str) -> Result<Header, GgufError> {
    // The check for a plain file comes first, because opening a pipe would block.
    let metadata = fs::metadata(path).map_err(GgufError::Io)?;
    if !metadata.is_file() {
        return Err(GgufError::NotGguf);
    }
    reader::read(File::open(path)?, metadata.len())
}

/// Reads one file's header, or says what to do about it.
fn read(path: &str) -> Result<Header, Diagnostic> {
    read_header(path).map_err(|error| {
        let hint = match error {
            GgufError::Io(_) => "check the path and its permissions",
            GgufError::NotGguf => "name a .gguf file, and download it again if it should be one",
            _ => "let its download finish, or download it again",
        };
        Diagnostic::error(format!("{path} {error}"), hint)
    })
}

/// The names of a model's other shards: for `x-00001-of-00003.gguf`, the second and the third.
pub fn later_shards(first: &str) -> Vec<String> {
    let parts = first.strip_suffix(".gguf").and_then(|stem| stem.rsplit_once("-00001-of-"));
    let Some((stem, count)) = parts else {
        return Vec::new();
    };
    let numbers = 2..=count.parse::<u16>().unwrap_or(0);
    numbers.map(|number| format!("{stem}-{number:05}-of-{count}.gguf")).collect()
}

/// A name without its `-00002-of-00003`, and whether it is the first or only shard.
pub fn without_shard(stem: &str) -> (&str, bool) {
    let is_count =
        |digits: &str| digits.len() == 5 && digits.bytes().all(|digit| digit.is_ascii_digit());
    match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [count, "of", number, name] if is_count(count) && is_count(number) => {
            (name, number == "00001")
        }
        _ => (stem, true),
    }
}
