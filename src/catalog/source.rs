//! Finding and reading the preset file, or llama-swap's config in its place.

use std::fs::DirEntry;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::backend::llama::assumed_options;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::config::llama_swap::source::SourceFile;
use crate::config::{Config, ini, key_variables, llama_swap};
use crate::models::paths::is_same_file;
use crate::platform::dirs;
use crate::platform::fs::open_without_waiting;
use crate::state::stamp::Stamp;

/// The file name of a preset that is found without `--models-preset`.
pub const PRESET_NAME: &str = "models-preset.ini";
/// The next step for somebody who has no model.
pub const GET_A_MODEL: &str = "get a model with `warmbunk run USER/REPO` or `warmbunk pull USER/REPO`, \
    or let `warmbunk init` or `warmbunk add` find those that you have";
/// The most bytes that a preset may have.
const LARGEST_PRESET: u64 = 4 << 20;
/// The most files that `--config-dir` may hold.
const MOST_CONFIG_FILES: usize = 1000;

/// The paths at which a preset is looked for, in order.
fn default_paths() -> impl Iterator<Item = PathBuf> {
    let folders = [
        Some(PathBuf::from(".")),
        dirs::config().map(|folder| folder.join("warmbunk")),
        Some(dirs::system_config().join("warmbunk")),
    ];
    folders.into_iter().flatten().map(|folder| folder.join(PRESET_NAME))
}

/// The first of the default paths that exists.
pub fn find() -> Option<PathBuf> {
    default_paths().find(|path| path.exists())
}

/// The error for a preset that is neither named nor found.
pub fn not_found() -> Error {
    let tried: Vec<String> = default_paths().map(|path| path.display().to_string()).collect();
    Error::permanent(
        format!("no preset file at {}", tried.join(", ")),
        format!("{GET_A_MODEL}; or pass --models-preset FILE"),
    )
}

/// Reads a preset's bytes, and may block. A pipe will do, as in `<(envsubst < file)`.
pub fn read_preset(path: &Path) -> Result<Vec<u8>, Error> {
    let file = read(path, "preset", "point --models-preset at an ini file that you can read")?;
    if is_llama_swap_config(&file) {
        return Err(Error::permanent(
            format!("{} is llama-swap's config, not a preset", path.display()),
            "pass it as --config, or make a preset of it with `warmbunk import`",
        ));
    }
    Ok(file)
}

/// Whether `file` is laid out as llama-swap's config.
pub fn is_llama_swap_config(file: &[u8]) -> bool {
    SourceFile::decode(String::new(), file).looks_like_llama_swap()
}

/// Reads a file that is to be a `kind` of configuration.
fn read(path: &Path, kind: &str, next_step: &str) -> Result<Vec<u8>, Error> {
    let shown = path.display();
    let mut bytes = Vec::new();
    let read = open_without_waiting(path)
        .and_then(|file| file.take(LARGEST_PRESET + 1).read_to_end(&mut bytes));
    let cause = match read {
        Err(error) => format!("cannot read {shown}: {error}"),
        Ok(_) if bytes.starts_with(b"GGUF") => format!("{shown} is a model, not a {kind}"),
        Ok(length) if length as u64 > LARGEST_PRESET => {
            format!("{shown} is over 4 MiB, too large for a {kind}")
        }
        Ok(_) => return Ok(bytes),
    };
    Err(Error::permanent(cause, next_step))
}

/// A variable of this process's environment.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Parses a preset, and fills in the keys that it takes from the environment.
pub fn parse_preset(file: &[u8]) -> Config {
    let mut config = ini::parse(file);
    key_variables::fill_in(&mut config, variable);
    config
}

/// Where llama-swap's config is: `--config`, `--config-dir`, or both.
#[derive(Clone)]
pub struct LlamaSwapPaths {
    pub file: Option<PathBuf>,
    pub folder: Option<PathBuf>,
}

/// llama-swap's config, as it was read.
pub struct LlamaSwapFiles {
    /// At least one, in the order in which they are merged.
    pub files: Vec<SourceFile>,
    /// Each file's stamp from before it was read.
    pub stamps: Vec<(PathBuf, Option<Stamp>)>,
}

impl LlamaSwapPaths {
    /// The file, or else the folder.
    pub fn main(&self) -> &Path {
        self.file.as_deref().or(self.folder.as_deref()).unwrap_or(Path::new(""))
    }

    /// Reads the file, and then the folder's YAML files in the order of their names. It may block.
    pub fn read(&self) -> Result<LlamaSwapFiles, Error> {
        let mut paths = Vec::from_iter(self.file.clone());
        if let Some(folder) = &self.folder {
            let is_main =
                |path: &Path| self.file.as_ref().is_some_and(|file| is_same_file(file, path));
            paths.extend(yaml_files_in(folder)?.into_iter().filter(|path| !is_main(path)));
        }
        if paths.is_empty() || paths.len() > MOST_CONFIG_FILES {
            let cause = format!("{} has {} YAML files", self.main().display(), paths.len());
            return Err(Error::permanent(
                cause,
                format!("name a folder with 1 to {MOST_CONFIG_FILES}"),
            ));
        }
        let mut read_files = LlamaSwapFiles { files: Vec::new(), stamps: Vec::new() };
        let mut length = 0;
        for path in paths {
            let stamp = Stamp::of(&path);
            let bytes = read(&path, "config", "name llama-swap's YAML file, which you can read")?;
            length += bytes.len() as u64;
            if length > LARGEST_PRESET {
                let cause = format!("the files of {} are over 4 MiB", self.main().display());
                return Err(Error::permanent(cause, "move away those that are no config"));
            }
            read_files.files.push(SourceFile::decode(path.display().to_string(), &bytes));
            read_files.stamps.push((path, stamp));
        }
        Ok(read_files)
    }
}

fn yaml_files_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|error| {
        let cause = format!("cannot read {}: {error}", folder.display());
        Error::permanent(cause, "point --config-dir at a folder of YAML files")
    })?;
    let mut paths: Vec<PathBuf> = entries.iter().map(DirEntry::path).collect();
    paths.retain(|path| {
        path.extension().is_some_and(|end| end == "yaml" || end == "yml") && !path.is_dir()
    });
    paths.sort();
    Ok(paths)
}

impl LlamaSwapFiles {
    /// Makes a configuration to serve of them.
    pub fn parse(&self) -> Result<Config, Error> {
        let parsed = llama_swap::parse(&self.files, &variable, &assumed_options::table());
        let mut config = parsed.map_err(|problem| self.error(&problem))?;
        key_variables::fill_in(&mut config, variable);
        Ok(config)
    }

    /// The error for a problem that makes the whole config unusable.
    pub fn error(&self, problem: &Diagnostic) -> Error {
        let first = &self.files[0];
        if first.looks_like_preset() {
            let cause = format!("{} is a preset, not llama-swap's config", first.name);
            return Error::permanent(cause, "serve it with --models-preset");
        }
        Error::permanent(problem.located(&first.name), &problem.hint)
    }
}
