//! A document, its engines' options and the models found on disk, merged into sections.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::ini::command_line::CommandLine;
use super::ini::document::{Document, Draft, GLOBAL};
use super::ini::lines::{Block, KeyValue};
use super::ini::scope::Scope;
use crate::base::diagnostic::Diagnostic;
use crate::config::policy::EngineChoice;
use crate::config::{Section, Source, split_names};
use crate::llama::conflicts;
use crate::llama::flags::FlagTable;
use crate::llama::names::router_spelling;
use crate::llama::options::Options;

/// A model that is on disk, with the options that load it.
#[derive(Clone, Debug)]
pub struct Discovered {
    pub name: String,
    pub options: Vec<(&'static str, String)>,
    pub source: Source,
}

pub struct Context<'a> {
    /// For each of [`Document::engines`]: its options, or why it cannot be used.
    pub engines: BTreeMap<EngineChoice, Result<&'a FlagTable, Diagnostic>>,
    /// Stands in for an engine that cannot be used.
    pub default_flags: &'a FlagTable,
    pub command_line: &'a CommandLine,
    /// Of two with one name, the later counts.
    pub discovered: &'a [Discovered],
}

#[derive(Debug, Default)]
pub struct Preset {
    /// In the order of the file, and then those that were only discovered.
    pub sections: Vec<Section>,
    pub diagnostics: Vec<Diagnostic>,
}

struct Merger<'a> {
    document: &'a Document,
    context: &'a Context<'a>,
    /// `[*]` as each engine reads it, with and without its unknown keys.
    globals: BTreeMap<(EngineChoice, bool), (Options, Option<Diagnostic>)>,
    /// Each name and alias, and whose it is.
    owners: HashMap<String, String>,
    preset: Preset,
}

impl Document {
    pub fn sections(&self, context: &Context) -> Preset {
        let found: BTreeMap<&str, &Discovered> =
            context.discovered.iter().map(|d| (&*d.name, d)).collect();
        let names = self
            .drafts
            .iter()
            .filter(|draft| draft.block.header.is_some())
            .map(|draft| &*draft.block.name);
        let mut merger = Merger {
            document: self,
            context,
            globals: BTreeMap::new(),
            owners: names
                .chain(found.keys().copied())
                .map(|name| (name.to_owned(), name.to_owned()))
                .collect(),
            preset: Preset {
                sections: Vec::new(),
                diagnostics: [&self.diagnostics[..], &context.command_line.warnings].concat(),
            },
        };
        let mut unclaimed = found.clone();
        for draft in &self.drafts {
            let name = &draft.block.name;
            let same_name = found.get(&**name).or_else(|| found.get(&*router_spelling(name)));
            let model = draft.block.header.and(same_name.copied());
            if let Some(model) = model {
                unclaimed.remove(&*model.name);
            }
            merger.add(draft, model);
        }
        for model in unclaimed.into_values() {
            let block = Block { name: model.name.clone(), ..Block::default() };
            let (policy, engine_span) = (self.global.policy.clone(), self.global.engine_span);
            merger.add(&Draft { block, policy, engine_span }, Some(model));
        }
        if merger.globals.is_empty() {
            merger.global_for(&self.global);
        }
        give_router_names(&mut merger.preset.sections);
        let mut seen = HashSet::new();
        merger.preset.diagnostics.retain(|problem| seen.insert(problem.clone()));
        merger.preset.diagnostics.sort_by_key(|problem| problem.span);
        merger.preset
    }
}

impl<'a> Merger<'a> {
    /// An engine that cannot be used is an error, and then no key is blamed for being unknown.
    fn scope_for(&self, draft: &Draft) -> (Scope<'a>, Option<Diagnostic>) {
        match self.context.engines.get(&draft.policy.engine_choice()) {
            Some(Ok(flags)) => {
                (Scope { flags, skips_unknown_keys: draft.policy.skips_unknown_keys }, None)
            }
            unusable => {
                let problem = unusable.and_then(|engine| engine.clone().err());
                let scope = Scope { flags: self.context.default_flags, skips_unknown_keys: true };
                (scope, problem.map(|problem| problem.at(draft.engine_span.or(draft.block.header))))
            }
        }
    }

    fn global_for(&mut self, draft: &Draft) -> (Options, Option<Diagnostic>) {
        let (scope, _) = self.scope_for(draft);
        let key = (draft.policy.engine_choice(), scope.skips_unknown_keys);
        let global = self.globals.entry(key).or_insert_with(|| {
            let (block, mut options) = (&self.document.global.block, Options::default());
            let problems =
                [block.diagnostics.clone(), scope.apply(&block.entries, &mut options)].concat();
            (options, report(&mut self.preset, GLOBAL, problems))
        });
        global.clone()
    }

    fn add(&mut self, draft: &Draft, found: Option<&Discovered>) {
        let (block, (scope, engine_problem)) = (&draft.block, self.scope_for(draft));
        let mut problems: Vec<Diagnostic> =
            block.diagnostics.iter().cloned().chain(engine_problem).collect();
        if block.header.is_none() && found.is_none() {
            let mut alone = Options::default();
            let stray = scope.apply(&block.entries, &mut alone);
            if !alone.names_weights() {
                report(&mut self.preset, &block.name, [problems, stray].concat());
                return;
            }
        }
        let (mut options, global_error) = self.global_for(draft);
        let on_disk = found.map_or_else(Vec::new, |model| on_disk(model, block, scope));
        let CommandLine { entries, overrides, .. } = self.context.command_line;
        for entries in [&on_disk, &block.entries, entries, overrides] {
            problems.extend(scope.apply(entries, &mut options));
        }
        let aliases = self.claim_aliases(&block.name, &mut options, &mut problems);
        if !options.names_weights() {
            let hint = "add `model = FILE.gguf` or `hf-repo = USER/MODEL`, or name it after a model in --models-dir";
            problems.push(Diagnostic::error("no model is set", hint).at(block.header));
        }
        problems.extend(conflicts::among_options(&options, block.header));
        let error = report(&mut self.preset, &block.name, problems).or(global_error);
        let (id, policy) = (block.name.as_str().into(), draft.policy.clone());
        let source = match found {
            Some(model) if block.header.is_none() => model.source,
            _ => Source::Preset,
        };
        let section = Section { id, aliases, router_name: None, options, policy, source, error };
        self.preset.sections.push(section);
    }

    fn claim_aliases(
        &mut self,
        name: &str,
        options: &mut Options,
        problems: &mut Vec<Diagnostic>,
    ) -> Vec<String> {
        let Some(setting) = options.remove("alias") else {
            return Vec::new();
        };
        let mut aliases = split_names(setting.value.text().unwrap_or_default());
        aliases.retain(|alias| {
            let owner = self.owners.entry(alias.clone()).or_insert(name.to_owned());
            if owner != name {
                let message = format!("the alias `{alias}` is already a name of [{owner}]");
                problems.push(
                    Diagnostic::error(message, "give each model names of its own").at(setting.span),
                );
            }
            owner == name
        });
        aliases
    }
}

/// The options that load a discovered model. The engine prefers `hf-repo` to `model`, so a cached
/// model gives none to a section that names weights of its own.
fn on_disk(model: &Discovered, block: &Block, scope: Scope) -> Vec<KeyValue> {
    let mut own = Options::default();
    scope.apply(&block.entries, &mut own);
    if model.source == Source::Cache && own.names_weights() {
        return Vec::new();
    }
    model.options.iter().map(|(key, value)| KeyValue::unwritten(key, value)).collect()
}

/// Of several sections with one spelling the last gets it, as in the router.
fn give_router_names(sections: &mut [Section]) {
    let ids = sections.iter().map(|section| section.id.to_string());
    let aliases = sections.iter().flat_map(|section| section.aliases.iter().cloned());
    let mut taken: HashSet<String> = ids.chain(aliases).collect();
    for section in sections.iter_mut().rev() {
        let name = router_spelling(&section.id);
        if taken.insert(name.clone()) {
            section.router_name = Some(name);
        }
    }
}

/// Returns the first error.
fn report(preset: &mut Preset, section: &str, problems: Vec<Diagnostic>) -> Option<Diagnostic> {
    let from = preset.diagnostics.len();
    preset.diagnostics.extend(problems.into_iter().map(|problem| problem.within(section)));
    preset.diagnostics[from..].iter().find(|problem| problem.is_error()).cloned()
}
