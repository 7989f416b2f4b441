//! Merging a configuration, its engines' options and the models found on disk into sections.
//!
//! From the weakest to the strongest, a section gets the options of `[*]`, those of the model on
//! disk that has its name, its own, and those of the gateway's command line.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::command_line::CommandLine;
use super::key_value::KeyValue;
use super::policy::{EngineChoice, Policy};
use super::resolver::OptionResolver;
use super::server::{ServerKind, ServerSettings};
use super::server_checks::{NAMING_FLAGS, foreign_option, misspelt_gateway_key};
use super::{Config, GLOBAL, Section, Source, WrittenSection, keys, split_names};
use crate::base::diagnostic::Diagnostic;
use crate::llama::conflicts;
use crate::llama::flags::FlagTable;
use crate::llama::names::router_spelling;
use crate::llama::options::Options;

/// A model that was found on disk, with the options that load it.
#[derive(Clone, Debug)]
pub struct DiscoveredModel {
    pub name: String,
    pub options: Vec<(&'static str, String)>,
    pub source: Source,
}

/// What [`merge`] needs besides the configuration.
pub struct MergeInputs<'a> {
    /// For each of [`Config::engines`]: its options, or why it cannot be used.
    pub engines: BTreeMap<EngineChoice, Result<&'a FlagTable, Diagnostic>>,
    /// The options to assume for an engine that cannot be used.
    pub default_flags: &'a FlagTable,
    pub command_line: &'a CommandLine,
    /// The models on disk. Of two with one name, the later counts.
    pub discovered: &'a [DiscoveredModel],
}

/// Every model's section, and every problem that was found on the way.
#[derive(Debug, Default)]
pub struct Merged {
    /// The sections in the order of the file, and then the models that were only discovered.
    pub sections: Vec<Section>,
    /// The problems in the order of the file, each once.
    pub diagnostics: Vec<Diagnostic>,
}

/// Makes a section of each one in `config`, and of each model on disk that none is named after.
pub fn merge(config: &Config, inputs: &MergeInputs) -> Merged {
    let on_disk: BTreeMap<&str, &DiscoveredModel> =
        inputs.discovered.iter().map(|model| (&*model.name, model)).collect();
    let mut merger = Merger::new(config, inputs);
    let mut without_section = on_disk.clone();
    for written in &config.sections {
        if written.header.is_none() {
            merger.add(written, None);
            continue;
        }
        let name = written.name.as_str();
        let model = on_disk.get(name).or_else(|| on_disk.get(&*router_spelling(name))).copied();
        if let Some(model) = model {
            without_section.remove(&*model.name);
        }
        merger.add(written, model);
    }
    for model in without_section.into_values() {
        let empty = WrittenSection {
            name: model.name.clone(),
            // Only llama-server can run a file, whatever server `[*]` names.
            policy: Policy { server: ServerSettings::default(), ..config.global.policy.clone() },
            engine_span: config.global.engine_span,
            ..WrittenSection::default()
        };
        merger.add(&empty, Some(model));
    }
    merger.finish()
}

/// `[*]` as one engine reads it.
#[derive(Clone)]
struct GlobalOptions {
    options: Options,
    /// Its first error, which disables every section that inherits it.
    error: Option<Diagnostic>,
}

/// The state of one call to [`merge`].
struct Merger<'a> {
    config: &'a Config,
    inputs: &'a MergeInputs<'a>,
    /// `[*]`, read once for each engine and each value of `skips_unknown_keys`.
    globals: BTreeMap<(EngineChoice, bool), GlobalOptions>,
    /// The section that each name and alias belongs to.
    owners: HashMap<String, String>,
    merged: Merged,
}

impl<'a> Merger<'a> {
    fn new(config: &'a Config, inputs: &'a MergeInputs<'a>) -> Self {
        let named = config.sections.iter().filter(|written| written.header.is_some());
        let written_names = named.map(|written| &written.name);
        let names = written_names.chain(inputs.discovered.iter().map(|model| &model.name));
        let diagnostics = [&config.diagnostics[..], &inputs.command_line.warnings].concat();
        Self {
            config,
            inputs,
            globals: BTreeMap::new(),
            owners: names.map(|name| (name.clone(), name.clone())).collect(),
            merged: Merged { sections: Vec::new(), diagnostics },
        }
    }

    /// Returns the resolver for a section's engine, and the error if that engine cannot be used.
    /// In that case no key is blamed for being unknown, since nobody knows the engine's options.
    fn resolver_for(&self, written: &WrittenSection) -> (OptionResolver<'a>, Option<Diagnostic>) {
        let fallback =
            OptionResolver { flags: self.inputs.default_flags, skips_unknown_keys: true };
        match self.inputs.engines.get(&written.policy.engine_choice()) {
            Some(Ok(flags)) => {
                let skips_unknown_keys = written.policy.skips_unknown_keys
                    || self.inputs.command_line.skips_unknown_keys;
                (OptionResolver { flags, skips_unknown_keys }, None)
            }
            Some(Err(problem)) => {
                (fallback, Some(problem.clone().at(written.engine_span.or(written.header))))
            }
            None => (fallback, None),
        }
    }

    /// Reads `[*]` as the engine of `written` would, and reports its problems the first time.
    fn global_for(&mut self, written: &WrittenSection) -> GlobalOptions {
        let (resolver, _) = self.resolver_for(written);
        let key = (written.policy.engine_choice(), resolver.skips_unknown_keys);
        let global = self.globals.entry(key).or_insert_with(|| {
            let mut options = Options::default();
            let mut problems = self.config.global.diagnostics.clone();
            problems.extend(resolver.apply(&self.config.global.entries, &mut options));
            GlobalOptions { options, error: self.merged.report(GLOBAL, problems) }
        });
        global.clone()
    }

    /// Adds one section. `model` is the one on disk that has its name.
    fn add(&mut self, written: &WrittenSection, model: Option<&DiscoveredModel>) {
        let is_stray =
            written.header.is_none() && written.policy.server == self.config.global.policy.server;
        if written.policy.kind() != ServerKind::Llama && !is_stray {
            return self.add_other_server(written);
        }
        let (resolver, engine_problem) = self.resolver_for(written);
        let mut problems = written.diagnostics.clone();
        problems.extend(engine_problem);
        if written.header.is_none() && model.is_none() {
            // Keys outside any section are a model only if they name weights themselves.
            let mut own_options = Options::default();
            let own_problems = resolver.apply(&written.entries, &mut own_options);
            if !own_options.names_weights() {
                problems.extend(own_problems);
                self.merged.report(&written.name, problems);
                return;
            }
        }
        let GlobalOptions { mut options, error: global_error } = self.global_for(written);
        let from_disk = model.map(|model| entries_of(model, written, resolver)).unwrap_or_default();
        let CommandLine { entries, overrides, .. } = self.inputs.command_line;
        for layer in [&from_disk, &written.entries, entries, overrides] {
            problems.extend(resolver.apply(layer, &mut options));
        }
        let aliases = self.claim_aliases(&written.name, &mut options, &mut problems);
        if !options.names_weights() {
            let hint = "add `model = FILE.gguf` or `hf-repo = USER/MODEL`, or name it after a model in --models-dir";
            problems.push(Diagnostic::error("no model is set", hint).at(written.header));
        }
        problems.extend(conflicts::among_options(&options, written.header));
        let error = self.merged.report(&written.name, problems).or(global_error);
        let source = match model {
            Some(model) if written.header.is_none() => model.source,
            _ => Source::Preset,
        };
        self.merged
            .sections
            .push(Section { source, ..section_of(written, aliases, options, error) });
    }

    /// Adds the section of a command or a peer. It inherits names and tags, and no other option.
    fn add_other_server(&mut self, written: &WrittenSection) {
        let resolver = OptionResolver { flags: &NAMING_FLAGS, skips_unknown_keys: false };
        let is_naming = |entry: &KeyValue| keys::find(&entry.key, &NAMING_FLAGS).is_some();
        let global = &self.config.global;
        let mut global_problems = global.diagnostics.clone();
        global_problems.extend(global.entries.iter().filter_map(misspelt_gateway_key));
        let global_error = self.merged.report(GLOBAL, global_problems);

        let mut problems = written.diagnostics.clone();
        let mut options = Options::default();
        for layer in [&global.entries, &written.entries, &self.inputs.command_line.entries] {
            let naming: Vec<KeyValue> =
                layer.iter().filter(|entry| is_naming(entry)).cloned().collect();
            problems.extend(resolver.apply(&naming, &mut options));
        }
        let foreign = written.entries.iter().filter(|entry| !is_naming(entry));
        problems.extend(foreign.map(|entry| foreign_option(entry, written.policy.kind())));
        let aliases = self.claim_aliases(&written.name, &mut options, &mut problems);
        let error = self.merged.report(&written.name, problems).or(global_error);
        self.merged.sections.push(section_of(written, aliases, options, error));
    }

    /// Takes `alias` out of `options`, and returns those of its names that no other section has.
    fn claim_aliases(
        &mut self,
        name: &str,
        options: &mut Options,
        problems: &mut Vec<Diagnostic>,
    ) -> Vec<String> {
        let Some(setting) = options.remove("alias") else {
            return Vec::new();
        };
        let mut aliases = Vec::new();
        for alias in split_names(setting.value.text().unwrap_or_default()) {
            let owner = self.owners.entry(alias.clone()).or_insert(name.to_owned());
            if owner == name {
                aliases.push(alias);
            } else {
                let message = format!("the alias `{alias}` is already a name of [{owner}]");
                let hint = "give each model names of its own";
                problems.push(Diagnostic::error(message, hint).at(setting.span));
            }
        }
        aliases
    }

    fn finish(mut self) -> Merged {
        if self.merged.sections.is_empty() {
            // The problems of `[*]` are reported even if there is no section to inherit them.
            self.global_for(&self.config.global);
        }
        let mut merged = self.merged;
        give_router_names(&mut merged.sections);
        let mut seen = HashSet::new();
        merged.diagnostics.retain(|problem| seen.insert(problem.clone()));
        merged.diagnostics.sort_by_key(|problem| problem.span);
        merged
    }
}

impl Merged {
    /// Records the problems of a section, and returns the first error among them.
    fn report(&mut self, section: &str, problems: Vec<Diagnostic>) -> Option<Diagnostic> {
        let first_new = self.diagnostics.len();
        self.diagnostics.extend(problems.into_iter().map(|problem| problem.within(section)));
        self.diagnostics[first_new..].iter().find(|problem| problem.is_error()).cloned()
    }
}

fn section_of(
    written: &WrittenSection,
    aliases: Vec<String>,
    options: Options,
    error: Option<Diagnostic>,
) -> Section {
    Section {
        id: written.name.as_str().into(),
        aliases,
        router_name: None,
        options,
        policy: written.policy.clone(),
        source: Source::Preset,
        command_spans: written.command_spans,
        error,
    }
}

/// The entries that load a model on disk. The engine prefers `hf-repo` to `model`, so a cached
/// model gives none to a section that names weights of its own.
fn entries_of(
    model: &DiscoveredModel,
    written: &WrittenSection,
    resolver: OptionResolver,
) -> Vec<KeyValue> {
    let mut own_options = Options::default();
    resolver.apply(&written.entries, &mut own_options);
    if model.source == Source::Cache && own_options.names_weights() {
        return Vec::new();
    }
    model.options.iter().map(|(key, value)| KeyValue::unwritten(key, value)).collect()
}

/// Gives each section the router's spelling of its name, unless that is taken. Of several sections
/// with one spelling the last gets it, as in the router.
fn give_router_names(sections: &mut [Section]) {
    let ids = sections.iter().map(|section| section.id.to_string());
    let aliases = sections.iter().flat_map(|section| section.aliases.iter().cloned());
    let mut taken: HashSet<String> = ids.chain(aliases).collect();
    for section in sections.iter_mut().rev() {
        let name = router_spelling(&section.id);
        if !taken.contains(&name) {
            taken.insert(name.clone());
            section.router_name = Some(name);
        }
    }
}
