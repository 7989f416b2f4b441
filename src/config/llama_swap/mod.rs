//! llama-swap's YAML config, in the terms of a preset.
//!
//! [`yaml`] parses each file into a tree, and [`reader`] reads its values with their macros filled
//! in. [`translate`] makes a draft of each section, with the keys that a preset would have, and a
//! note for all that changes. Then [`parse`] makes a [`Config`] of the drafts, for `--config`, or
//! [`preset`] writes them out, for `warmbunk import`. So the two mean the same.

mod draft;
mod filters;
mod lenience;
mod llama_server;
mod macros;
mod model;
mod names;
mod node;
pub mod preset;
pub mod reader;
mod routing;
mod server;
pub mod source;
#[cfg(test)]
mod tests;
pub mod translate;
mod words;
mod yaml;

use super::{Config, SourceText, WrittenSection, ini};
use crate::base::diagnostic::Diagnostic;
use crate::base::secret::Secret;
use crate::llama::flags::FlagTable;
use reader::Environment;
use source::SourceFile;

/// Reads a config to be served. It fails if the config as a whole cannot be read, or its keys.
/// The diagnostics point into the first of `files`, of which there must be one.
pub fn parse(
    files: &[SourceFile],
    environment: Environment,
    flags: &FlagTable,
) -> Result<Config, Diagnostic> {
    let translation = translate::translate(files, environment, flags)?;
    let api_keys = translation.api_keys?;
    let global = ini::read_section(translation.global.into_block(), &WrittenSection::default());
    let drafts = translation.sections.into_iter();
    let sections = drafts.map(|draft| ini::read_section(draft.into_block(), &global)).collect();
    let lines = files[0].lines.iter().map(|line| without_keys(line, &api_keys)).collect();
    Ok(Config {
        global,
        sections,
        diagnostics: translation.notes,
        text: SourceText { lines },
        api_keys,
        models_max: translation.runs_one_model.then_some(1),
        loads_on_upstream_get: true,
    })
}

/// Hides `keys` in a line that a diagnostic may show, and keeps its length.
fn without_keys(line: &str, keys: &[Secret]) -> String {
    let hide = |line: String, key: &str| line.replace(key, &"*".repeat(key.len()));
    keys.iter().map(Secret::expose).filter(|key| line.contains(key)).fold(line.to_owned(), hide)
}
