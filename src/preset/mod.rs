//! From the text of `models-preset.ini` to sections, and to every problem in it.

mod command_line;
mod lines;
mod options;
mod policy;
mod scope;
mod values;

use std::collections::HashMap;

pub use command_line::read_command_line;
pub use options::{Options, Setting, Value};
pub use policy::Policy;
pub use scope::{LISTENER_OPTIONS, ROUTER_OPTIONS};
pub use values::is_true;

use crate::diagnostic::Diagnostic;
use crate::flags::FlagTable;
use crate::units::ModelId;
use lines::Block;
use scope::Scope;

/// One model: its section, merged over `[*]` and under the command line.
#[derive(Clone, Debug)]
pub struct Section {
    pub id: ModelId,
    pub aliases: Vec<String>,
    pub options: Options,
    pub policy: Policy,
    /// The first error that disables the section.
    pub error: Option<Diagnostic>,
}

impl Section {
    pub fn tags(&self) -> Vec<String> {
        split_names(self.options.text("tags").unwrap_or_default())
    }
}

#[derive(Debug, Default)]
pub struct Preset {
    /// In the order of the file.
    pub sections: Vec<Section>,
    pub diagnostics: Vec<Diagnostic>,
}

const GLOBAL: &str = "*";

pub fn read(file: &[u8], flags: &FlagTable, command_line: &Options) -> Preset {
    let mut preset = Preset::default();
    let (globals, blocks): (Vec<Block>, Vec<Block>) = preset
        .last_of_each_name(lines::blocks(file))
        .into_iter()
        .partition(|block| block.name == GLOBAL);

    let mut global = Scope::default();
    for block in &globals {
        global = Scope::read(block, flags, &global);
    }
    preset.diagnostics.extend(global.diagnostics.clone());

    let mut owners: HashMap<String, String> =
        blocks.iter().map(|block| (block.name.clone(), block.name.clone())).collect();
    for block in &blocks {
        if block.header.is_none() {
            let alone = Scope::read(block, flags, &Scope::default());
            if !names_weights(&alone.options) {
                preset.diagnostics.extend(alone.diagnostics);
                preset.diagnostics.extend(stray_keys(block));
                continue;
            }
        }
        let mut scope = Scope::read(block, flags, &global);
        scope.options.overlay(command_line);
        let aliases = claim_aliases(block, &mut scope, &mut owners);
        if !names_weights(&scope.options) {
            let problem = Diagnostic::error("no model is set", "add `model = FILE.gguf`");
            scope.report(problem.at(block.header));
        }
        let mut problems = scope.diagnostics.iter().chain(&global.diagnostics);
        preset.sections.push(Section {
            id: block.name.as_str().into(),
            aliases,
            error: problems.find(|problem| problem.is_error()).cloned(),
            options: scope.options,
            policy: scope.policy,
        });
        preset.diagnostics.extend(scope.diagnostics);
    }
    preset
}

impl Preset {
    /// As in the router, a repeated header discards the earlier section.
    fn last_of_each_name(&mut self, blocks: Vec<Block>) -> Vec<Block> {
        let last: HashMap<String, Option<usize>> =
            blocks.iter().map(|block| (block.name.clone(), block.header)).collect();
        let (kept, replaced): (Vec<Block>, Vec<Block>) =
            blocks.into_iter().partition(|block| last.get(&block.name) == Some(&block.header));
        self.diagnostics.extend(replaced.iter().map(|block| {
            let name = &block.name;
            let message = format!("[{name}] appears again further down, which replaces this one");
            Diagnostic::warning(message, "merge the two, or rename one")
                .at(block.header)
                .within(name)
        }));
        kept
    }
}

/// Given no weights, llama-server would start a router of its own.
fn names_weights(options: &Options) -> bool {
    options.iter().any(|setting| {
        let flag = &setting.flag;
        flag.is_any(&["model", "hf-repo", "model-url", "docker-repo"])
            || flag.description.contains("can download weights")
    })
}

fn stray_keys(block: &Block) -> Option<Diagnostic> {
    let first = block.entries.iter().find(|entry| entry.key != "version")?;
    let message = "keys above the first header apply to no model";
    Some(Diagnostic::warning(message, "put `[*]` above them to apply them to all").at(first.line))
}

fn claim_aliases(
    block: &Block,
    scope: &mut Scope,
    owners: &mut HashMap<String, String>,
) -> Vec<String> {
    let Some(setting) = scope.options.remove("alias") else {
        return Vec::new();
    };
    let mut aliases = split_names(setting.value.text().unwrap_or_default());
    aliases.retain(|alias| {
        let owner = owners.entry(alias.clone()).or_insert(block.name.clone());
        if *owner != block.name {
            let message = format!("the alias `{alias}` is already a name of [{owner}]");
            let problem = Diagnostic::error(message, "give each model names of its own");
            scope.report(problem.at(setting.line));
        }
        *owner == block.name
    });
    aliases
}

fn split_names(list: &str) -> Vec<String> {
    let names = list.split(',').map(str::trim).filter(|n| !n.is_empty());
    let mut names: Vec<String> = names.map(str::to_owned).collect();
    names.sort();
    names.dedup();
    names
}

#[cfg(test)]
pub mod tests;
