//! A section's GGUF files: whether they are whole, and whether they have changed.

use std::fs::{self, File};
use std::hash::{Hash, Hasher};
use std::path::Path;

use super::paths;
use crate::diagnostic::Diagnostic;
use crate::estimate::Model;
use crate::gguf::{self, GgufError, Header};
use crate::preset::{Options, Setting};
use crate::units::Size;

/// Each option that names GGUF files, with the options that make the engine download them.
const WEIGHTS: (&str, &[&str]) = ("model", &["hf-repo", "model-url", "docker-repo"]);
const COMPANIONS: [(&str, &[&str]); 4] = [
    ("mmproj", &["mmproj-url"]),
    ("model-draft", &["hf-repo-draft"]),
    ("lora", &[]),
    ("control-vector", &[]),
];

/// `None` for a model that the engine fetches itself.
pub fn open(options: &Options) -> Result<Option<Model>, Diagnostic> {
    let headers = |(key, downloads): (&str, &[&str])| -> Result<Vec<Header>, Diagnostic> {
        let is_local = downloads.iter().all(|key| options.get(key).is_none());
        let Some(setting) = options.get(key).filter(|_| is_local) else {
            return Ok(Vec::new());
        };
        // An empty value switches off a companion that `[*]` sets.
        let paths =
            paths::of(setting).into_iter().filter(|path| key == "model" || !path.is_empty());
        paths
            .map(|path| read_shards(path, setting).map_err(|problem| problem.at(setting.line)))
            .collect()
    };
    let header = headers(WEIGHTS)?.pop();
    let mut companions = Size::ZERO;
    for companion in COMPANIONS {
        companions += headers(companion)?.iter().map(Header::weights).sum();
    }
    Ok(header.map(|header| Model { header, companions }))
}

fn read_shards(path: &str, setting: &Setting) -> Result<Header, Diagnostic> {
    let mut header = read(path)?;
    if header.architecture() == "clip" && !setting.flag.is("mmproj") {
        let hint = "give it as `mmproj`, beside the model that it belongs to";
        return Err(Diagnostic::error(format!("{path} is a projector, not a model"), hint));
    }
    if header.shards() > 1 {
        let later = later_shards(path);
        if later.len() as u64 + 1 != header.shards() {
            let hint =
                "name the file that ends in -00001-of-NNNNN.gguf, and keep the shards' names";
            return Err(Diagnostic::error(
                format!("{path} is not the first shard of its model"),
                hint,
            ));
        }
        for shard in later {
            header.tensors.extend(read(&shard)?.tensors);
        }
    }
    Ok(header)
}

fn read(path: &str) -> Result<Header, Diagnostic> {
    // The check for a plain file comes first, because opening a pipe would block.
    let header =
        fs::metadata(path).map_err(GgufError::Io).and_then(|about| match about.is_file() {
            true => gguf::read(File::open(path)?, about.len()),
            false => Err(GgufError::NotGguf),
        });
    header.map_err(|error| {
        let hint = match error {
            GgufError::Io(_) => "check the path and its permissions",
            GgufError::NotGguf => "name a .gguf file, and download it again if it should be one",
            _ => "let its download finish, or download it again",
        };
        Diagnostic::error(format!("{path} {error}"), hint)
    })
}

/// For `x-00001-of-00003.gguf`, the other two.
fn later_shards(first: &str) -> Vec<String> {
    let parts = first.strip_suffix(".gguf").and_then(|stem| stem.rsplit_once("-00001-of-"));
    let Some((stem, count)) = parts else {
        return Vec::new();
    };
    let numbers = 2..=count.parse::<u16>().unwrap_or(0);
    numbers.map(|number| format!("{stem}-{number:05}-of-{count}.gguf")).collect()
}

/// Changes when the engine, an option, or a file that the engine reads changes.
pub fn revision(engine: &Path, options: &Options) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    options.args().hash(&mut hasher);
    let mut stamp = |path: &Path| {
        let about = fs::metadata(path).ok();
        // A folder's time moves with what the engine writes into it.
        about
            .map(|about| {
                about
                    .is_file()
                    .then(|| (about.len(), about.modified().ok(), File::open(path).is_ok()))
            })
            .hash(&mut hasher);
    };
    stamp(engine);
    let inputs = options.iter().filter(|setting| !setting.flag.is("log-file"));
    for path in inputs.flat_map(paths::of) {
        stamp(Path::new(path));
        later_shards(path).iter().for_each(|shard| stamp(Path::new(shard)));
    }
    hasher.finish()
}
