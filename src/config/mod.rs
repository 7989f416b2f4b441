//! From the bytes of `models-preset.ini` to sections and every problem in them, and back.

pub mod command_line;
pub mod ini;
pub mod keys;
pub mod merge;
pub mod policy;
pub mod resolver;

use crate::base::diagnostic::Diagnostic;
use crate::base::ids::ModelName;
use crate::llama::options::Options;
use policy::Policy;

/// Where a model comes from, by the router's names.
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
    /// The first error that disables the section.
    pub error: Option<Diagnostic>,
}

impl Section {
    pub fn tags(&self) -> Vec<String> {
        split_names(self.options.text("tags").unwrap_or_default())
    }
}

fn split_names(list: &str) -> Vec<String> {
    let names =
        list.split(',').map(|name| name.trim().trim_matches('"')).filter(|name| !name.is_empty());
    let mut names: Vec<String> = names.map(str::to_owned).collect();
    names.sort();
    names.dedup();
    names
}
