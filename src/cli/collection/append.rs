//! Giving models sections of their own, at the end of the preset.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::identity::{Identity, option_of};
use crate::backend::llama::binary::Engine;
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::catalog::entry::Entry;
use crate::catalog::loader::Loader;
use crate::cli::args::SourceArgs;
use crate::cli::sources::{creating_loader, engine_or_assumed, planner};
use crate::cli::write::{PresetEdit, check_writable, unchanged};
use crate::config::ini::edit;
use crate::config::ini::sections::is_section_name;
use crate::config::merge::DiscoveredModel;
use crate::config::{GLOBAL, Source};
use crate::models::stores::ollama;
use crate::planner::sizing::MemoryPlanner;
use crate::planner::starter_preset::{self, section_name};

/// The keys that a new section leaves to `[*]` if that sets them, and is then sized for.
const SIZING_KEYS: [&str; 9] = [
    "cache-ram",
    "cache-type-k",
    "cache-type-v",
    "ctx-checkpoints",
    "ctx-size",
    "device",
    "flash-attn",
    "parallel",
    "ubatch-size",
];

/// The section that a model has.
pub struct AddedSection {
    pub name: String,
    /// `false` if the preset had the model already.
    pub is_new: bool,
    pub preset: PathBuf,
}

impl AddedSection {
    /// The line that tells the user what has been done.
    pub fn outcome(&self) -> String {
        let preset = self.preset.display();
        if self.is_new {
            return format!("Added [{}] to {preset}.\n", self.name);
        }
        format!("{preset} has it already, as [{}].\n", self.name)
    }
}

/// Appends a section for a model whose files are on this machine: a `model` path, or a downloaded
/// `hf-repo`. It makes the preset if there is none, and needs no engine.
///
/// Without a `name`, a free one is derived, and a model that has a section keeps that one. With a
/// `name`, the result is a section of that name, or an error if another model has it.
pub async fn add_model(
    source: &SourceArgs,
    model: &DiscoveredModel,
    name: Option<&str>,
) -> Result<AddedSection, Error> {
    let loader = creating_loader(source);
    let mut appender = Appender::open(&loader, source).await?;
    let section = appender.add(model, name).await?;
    appender.save().await?;
    Ok(section)
}

/// Parses `--name`.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    if !is_section_name(text) || section_name(text) != text {
        return Err("write a name without `]`, `*`, line breaks or spaces at its ends");
    }
    Ok(text.to_owned())
}

/// An edit of the preset that adds sections. Nothing is written until it is saved.
pub struct Appender<'a> {
    pub preset: PresetEdit<'a>,
    /// The engine that a new section gets.
    engine: Arc<Engine>,
    planner: MemoryPlanner,
    /// The names and aliases that are taken, each with its model.
    names: HashMap<String, Option<Identity>>,
    /// The models that have sections, each with the name of its first.
    sections: HashMap<Identity, String>,
    /// The names of the models that were only discovered. A section may take such a name over.
    discovered: HashSet<String>,
    added: Vec<(String, Option<Identity>)>,
}

impl<'a> Appender<'a> {
    /// Starts the edit. An empty preset gets its first lines, with the engine that `source` names.
    pub async fn open(loader: &'a Loader, source: &SourceArgs) -> Result<Self, Error> {
        let (engine, (_, planner, _)) =
            tokio::join!(engine_or_assumed(loader, source), planner(source));
        let mut preset = PresetEdit::open_or_create(loader, engine?).await?;
        let mut engine = preset.before.engine.clone();
        let inherited = &preset.before.config.global.policy;
        if inherited.engine.is_some() {
            let choice = inherited.engine_choice();
            let own = loader.engines.open(&choice, &engine.path, preset.path(), None).await;
            engine = own.unwrap_or(engine);
        }
        if preset.file.is_empty() {
            preset.append(starter_preset::preamble())?;
            if source.named_engine().is_some() {
                let path = std::path::absolute(&engine.path).unwrap_or(engine.path.clone());
                preset.set(GLOBAL, "gateway.engine", &path.to_string_lossy())?;
            }
        }
        let (names, sections, discovered) = Default::default();
        let mut appender =
            Self { preset, engine, planner, names, sections, discovered, added: Vec::new() };
        appender.note_existing();
        Ok(appender)
    }

    fn note_existing(&mut self) {
        for entry in self.preset.before.entries() {
            let section = &entry.section;
            let identity = Identity::of_entry(entry);
            if section.source != Source::Preset {
                self.discovered.insert(section.id.to_string());
            } else if let Some(identity) = identity.clone() {
                self.sections.entry(identity).or_insert(section.id.to_string());
            }
            let others = section.aliases.iter().chain(&section.router_name).cloned();
            for name in others.chain([section.id.to_string()]) {
                self.names.insert(name, identity.clone());
            }
        }
    }

    /// Adds one model, as [`add_model`] describes. After an error, other models may still be added.
    pub async fn add(
        &mut self,
        model: &DiscoveredModel,
        name: Option<&str>,
    ) -> Result<AddedSection, Error> {
        let identity = Identity::of_model(model);
        let preset = self.preset.path().to_owned();
        if let Some(name) = self.existing_section(&identity, name)? {
            return Ok(AddedSection { name, is_new: false, preset });
        }
        let name = name.map_or_else(|| self.free_name(model, &identity), str::to_owned);
        let text = self.section_text(model, &name).await?;
        self.preset.append(&text)?;
        self.discovered.remove(&name);
        self.names.insert(name.clone(), identity.clone());
        if let Some(identity) = identity.clone() {
            self.sections.entry(identity).or_insert(name.clone());
        }
        self.added.push((name.clone(), identity));
        Ok(AddedSection { name, is_new: true, preset })
    }

    /// Fails if `model` could not be added under `name`, as far as that shows without its files.
    pub fn check(&self, model: &DiscoveredModel, name: Option<&str>) -> Result<(), Error> {
        match self.existing_section(&Identity::of_model(model), name)? {
            Some(_) => Ok(()),
            None => check_writable(self.preset.loader),
        }
    }

    /// The lines of a new section. What `[*]` has decided is counted in, and not repeated.
    async fn section_text(&self, model: &DiscoveredModel, name: &str) -> Result<String, Error> {
        let flags = &self.engine.flags;
        let mut named = DiscoveredModel { name: name.to_owned(), ..model.clone() };
        let sampling: Vec<_> =
            named.options.extract_if(.., |(key, _)| ollama::is_sampling(key)).collect();
        let inherited: Vec<(&str, String)> = SIZING_KEYS
            .into_iter()
            .filter(|key| flags.find(key).is_some())
            .filter_map(|key| Some((key, edit::get(&self.preset.file, GLOBAL, key, flags)?.value?)))
            .collect();
        named.options.extend(inherited.iter().cloned());
        let mut text =
            starter_preset::section(&named, &self.engine, &self.planner).await?.into_bytes();
        for (key, _) in inherited {
            text = edit::unset(&text, name, key, flags).map_err(|problem| unchanged(&problem))?;
        }
        let mut text = String::from_utf8_lossy(&text).into_owned();
        for (key, value) in sampling {
            text += &format!("{key} = {value}\n");
        }
        if option_of(model, "hf-repo").is_some_and(|repo| repo != name) {
            text += "; List it under this name only, and not under its repository's too.\n";
            text += "dedup-cache-models = true\n";
        }
        Ok(text)
    }

    /// The section that makes a new one needless. Fails if the `wanted` name cannot be had.
    fn existing_section(
        &self,
        identity: &Option<Identity>,
        wanted: Option<&str>,
    ) -> Result<Option<String>, Error> {
        let Some(wanted) = wanted else {
            return Ok(identity.as_ref().and_then(|identity| self.sections.get(identity)).cloned());
        };
        parse_name(wanted).map_err(|hint| {
            Error::permanent(format!("`{}` cannot be a section's name", shorten(wanted)), hint)
        })?;
        if self.is_free(wanted, identity) {
            return Ok(None);
        }
        if self.names.get(wanted) == Some(identity) {
            return Ok(Some(wanted.to_owned()));
        }
        Err(Error::permanent(
            format!("another model is called '{wanted}' already"),
            "pass another --name, or take that one out with `warmbunk remove`",
        ))
    }

    fn is_free(&self, name: &str, identity: &Option<Identity>) -> bool {
        self.names.get(name).is_none_or(|owner| self.discovered.contains(name) && owner == identity)
    }

    /// The model's own name, with a number if that is taken.
    fn free_name(&self, model: &DiscoveredModel, identity: &Option<Identity>) -> String {
        let base = section_name(&short_name(model).replace(char::is_control, "_"));
        let base = if is_section_name(&base) { base } else { "model".to_owned() };
        let mut name = base.clone();
        let mut number = 1;
        while !self.is_free(&name, identity) {
            number += 1;
            name = format!("{base}-{number}");
        }
        name
    }

    /// Writes the preset, if a section was added. Fails if that would bring a new error.
    pub async fn save(self) -> Result<(), Error> {
        if self.added.is_empty() {
            return Ok(());
        }
        let names: Vec<String> = self.added.iter().map(|(name, _)| name.clone()).collect();
        let after = self.preset.review(&names).await?;
        for (name, identity) in &self.added {
            if after.get(name).is_none_or(|entry| is_other_model(entry, identity)) {
                return Err(overridden(name, self.preset.path()));
            }
        }
        self.planner.records.flush();
        self.preset.save()
    }
}

fn is_other_model(entry: &Entry, wanted: &Option<Identity>) -> bool {
    let weights = |identity: &Option<Identity>| identity.clone().map(Identity::without_adapter);
    weights(&Identity::of_entry(entry)) != weights(wanted)
}

fn overridden(name: &str, preset: &Path) -> Error {
    Error::permanent(
        format!("nothing is changed: [{name}] would load the weights that [*] names"),
        format!("move those keys of [*] into the sections that use them, in {}", preset.display()),
    )
}

/// The name that a model suggests: `Qwen3-8B-Q4_K_M` for `unsloth/Qwen3-8B-GGUF:Q4_K_M`.
fn short_name(model: &DiscoveredModel) -> String {
    let Some(repo) = option_of(model, "hf-repo") else {
        return model.name.clone();
    };
    let (repo, quant) = repo.split_once(':').unwrap_or((repo, ""));
    let words = repo.rsplit('/').next().unwrap_or(repo).split('-').chain([quant]);
    let mut kept: Vec<&str> = Vec::new();
    for word in words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("gguf")) {
        if kept.last().is_none_or(|last| !last.eq_ignore_ascii_case(word)) {
            kept.push(word);
        }
    }
    kept.join("-")
}
