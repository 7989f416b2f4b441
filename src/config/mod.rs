//! What a user has configured, apart from the format of the file.
//!
//! Reading has two steps, because what a key means depends on the engine that runs its section.
//! A reader such as [`ini::parse`] turns bytes into a [`Config`], which names its engines. Once
//! those have listed their options, [`merge::merge`] turns it into one [`Section`] for each model.

pub mod command;
pub mod command_line;
pub mod duplicates;
pub mod foreign_keys;
pub mod ini;
pub mod key_value;
pub mod key_variables;
pub mod keys;
pub mod llama_swap;
pub mod load_mode;
pub mod merge;
pub mod policy;
pub mod resolver;
pub mod rewrite;
pub mod server;
pub mod server_checks;
pub mod server_url;
pub mod truncation;
pub mod whitespace;

use std::collections::BTreeSet;

use crate::base::diagnostic::{Diagnostic, Span};
use crate::base::ids::ModelName;
use crate::base::secret::Secret;
use crate::llama::options::Options;
use key_value::KeyValue;
use policy::{EngineChoice, Policy};
use server::ServerKind;

/// The name of the section that all others inherit from.
pub const GLOBAL: &str = "*";

/// A configuration file, as far as it can be read before any engine has listed its options.
#[derive(Debug)]
pub struct Config {
    /// What every section inherits: `[*]` in a preset.
    pub global: WrittenSection,
    /// The other sections, in the order of the file.
    pub sections: Vec<WrittenSection>,
    /// The problems of the file as a whole. Each section holds its own.
    pub diagnostics: Vec<Diagnostic>,
    pub text: SourceText,
    /// The keys that clients must send. Only llama-swap's config has any.
    pub api_keys: Vec<Secret>,
    /// What it stands for in place of `--models-max`. Only llama-swap's config does.
    pub models_max: Option<usize>,
    /// Whether a GET under `/upstream/NAME/` loads a llama-server, as in llama-swap.
    pub loads_on_upstream_get: bool,
}

/// One section as it is written, with the gateway's keys read and the engine's not yet.
#[derive(Debug, Default)]
pub struct WrittenSection {
    pub name: String,
    /// Where its name is written. `None` for keys that stand outside any section, which count as a
    /// model only if they name weights.
    pub header: Option<Span>,
    /// The engine's keys, in the order of the file.
    pub entries: Vec<KeyValue>,
    /// The gateway's keys, those of the global section included.
    pub policy: Policy,
    /// Where `gateway.engine` is set, here or in the global section.
    pub engine_span: Option<Span>,
    /// The same for `gateway.command` and `gateway.stop`.
    pub command_spans: CommandSpans,
    pub diagnostics: Vec<Diagnostic>,
}

/// Where a section's commands are written.
#[derive(Clone, Copy, Debug, Default)]
pub struct CommandSpans {
    pub command: Option<Span>,
    pub stop: Option<Span>,
}

/// The decoded lines of a file, which each [`Span`] points into.
#[derive(Debug)]
pub struct SourceText {
    /// Without their line ends. A file that ends in one has an empty last line.
    pub lines: Vec<String>,
}

impl SourceText {
    /// Returns the line with this number, counted from 1. It is empty if there is no such line.
    pub fn line(&self, number: usize) -> &str {
        self.lines.get(number.wrapping_sub(1)).map_or("", String::as_str)
    }

    pub fn last_line(&self) -> &str {
        self.line(self.lines.len())
    }
}

impl Config {
    /// Every section, with the global one last.
    pub fn all_sections(&self) -> impl Iterator<Item = &WrittenSection> {
        self.sections.iter().chain([&self.global])
    }

    /// The engines that must be asked for their options.
    pub fn engines(&self) -> BTreeSet<EngineChoice> {
        let sections = self.llama_sections().chain([&self.global]);
        sections.map(|section| section.policy.engine_choice()).collect()
    }

    fn llama_sections(&self) -> impl Iterator<Item = &WrittenSection> + Clone {
        self.sections.iter().filter(|section| section.policy.kind() == ServerKind::Llama)
    }

    /// Whether it has commands or peers, and nothing for a llama-server to run.
    pub fn has_only_other_servers(&self) -> bool {
        // `version = 1` above the first header is no model.
        let is_model =
            |section: &WrittenSection| section.header.is_some() || !section.entries.is_empty();
        self.llama_sections().count() < self.sections.len() && !self.llama_sections().any(is_model)
    }

    /// An engine that can stand in for the default one, if every section names an engine.
    pub fn engine_for_all(&self) -> Option<EngineChoice> {
        if self.global.policy.engine.is_some() {
            return Some(self.global.policy.engine_choice());
        }
        let mut named = self.llama_sections().filter(|section| section.header.is_some());
        let first = named.clone().next()?;
        let all_name_one = named.all(|section| section.policy.engine.is_some());
        all_name_one.then(|| first.policy.engine_choice())
    }
}

/// Where a model comes from. It serialises by the names that llama-server's router uses.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Preset,
    ModelsDir,
    Cache,
}

/// One model: its section, merged over `[*]` and under the command line.
#[derive(Clone, Debug)]
pub struct Section {
    pub id: ModelName,
    pub aliases: Vec<String>,
    /// The router's spelling of `id`, where that differs and is no other model's name.
    pub router_name: Option<String>,
    pub options: Options,
    pub policy: Policy,
    pub source: Source,
    pub command_spans: CommandSpans,
    /// The first error that disables the section.
    pub error: Option<Diagnostic>,
}

impl Section {
    /// The items of its `tags` option, sorted.
    pub fn tags(&self) -> Vec<String> {
        split_names(self.options.text("tags").unwrap_or_default())
    }
}

/// Splits a list with commas into its distinct items, sorted and without their quotes.
fn split_names(list: &str) -> Vec<String> {
    let names =
        list.split(',').map(|name| name.trim().trim_matches('"')).filter(|name| !name.is_empty());
    let mut names: Vec<String> = names.map(str::to_owned).collect();
    names.sort();
    names.dedup();
    names
}
