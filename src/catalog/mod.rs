//! The preset file's sections, joined with their engines and their files.

mod expectation;
mod files;
mod folder;
mod forecast;
mod hub;
mod inspect;
mod loader;
mod machine;
mod paths;
mod records;
mod review;
mod shards;
mod sharing;
mod sizing;
mod sizing_faults;
mod source;
mod starter;
mod warmth;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use expectation::Expectation;
pub use files::{Files, Headers};
pub use forecast::Forecast;
pub use inspect::{Inspector, Plan};
pub use loader::{Loader, Sources};
pub use machine::{Machine, available_without_engines};
pub use records::Records;
pub use review::Reviewer;
pub use sharing::Variant;
pub use sizing::{Sizer, Sizing};
pub use sizing_faults::memory_warnings;
pub use source::{PRESET_NAME, config_folder, read_preset};
pub use starter::first_preset;

use crate::diagnostic::{Diagnostic, by_likeness, shorten};
use crate::engine::{Engine, Invocation};
use crate::fault::Fault;
use crate::preset::{Document, Options, Section};
use crate::store::Stamp;
use crate::units::{ModelId, Size};

#[derive(Clone, Debug)]
pub struct Entry {
    pub section: Section,
    pub engine: Arc<Engine>,
    pub preset: Arc<PathBuf>,
    /// Why the file's newer version of the section is not in use.
    pub stale: Option<Fault>,
}

impl Entry {
    /// Paths are resolved again, for a file that has appeared beside the preset since.
    pub fn invocation(&self) -> Invocation {
        let mut options = self.section.options.clone();
        paths::resolve(&mut options, &self.preset);
        self.invocation_with(options)
    }

    /// The options as the child will see them, inherited ones included. It touches no file.
    pub fn effective_options(&self) -> Options {
        self.invocation_with(self.section.options.clone()).effective_options()
    }

    /// The name that the child puts in its replies, which is not always the section's.
    pub fn engine_alias(&self) -> String {
        self.invocation_with(Options::default()).reported_name(&self.section.id)
    }

    fn invocation_with(&self, options: Options) -> Invocation {
        let variables = self
            .section
            .policy
            .variables
            .iter()
            .map(|(name, text)| (name.clone(), paths::with_home(text)));
        Invocation { engine: self.engine.clone(), options, variables: variables.collect() }
    }

    /// The files whose arrival or completion could repair the section.
    pub fn watch_files(&self) -> Vec<(PathBuf, Option<Stamp>)> {
        let places = paths::inputs(&self.section.options)
            .chain(self.section.policy.engine.as_deref())
            .flat_map(|path| paths::places(path, &self.preset));
        places.map(|path| (path.clone(), Stamp::of(&path))).collect()
    }

    /// Whether a process started for `other` would do for this too.
    pub fn runs_like(&self, other: &Self) -> bool {
        let process = |entry: &Self| {
            let mut options = entry.section.options.clone();
            options.remove("tags");
            let is_usable = entry.section.error.is_none();
            (
                entry.engine.path.clone(),
                options.args(),
                entry.section.policy.variables.clone(),
                is_usable,
            )
        };
        process(self) == process(other)
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.runs_like(other) && self.section.policy == other.section.policy
    }

    /// Fails with the first error in the section or in its `files`.
    pub fn check(&self, files: &Files) -> Result<(), Fault> {
        match self.section.error.as_ref().or(files.error()) {
            Some(problem) => Err(self.fault(problem)),
            None => Ok(()),
        }
    }

    pub fn fault(&self, problem: &Diagnostic) -> Fault {
        Fault::lasting(problem.located(&self.preset.display().to_string()), &problem.hint)
    }
}

#[derive(Debug)]
pub struct Catalog {
    /// Where the preset is, or would be.
    pub path: Arc<PathBuf>,
    pub document: Document,
    pub engine: Arc<Engine>,
    pub diagnostics: Vec<Diagnostic>,
    /// The preset and the engines, as they were when they were read.
    pub watched: Vec<(PathBuf, Option<Stamp>)>,
    entries: Vec<Arc<Entry>>,
    by_name: HashMap<String, Arc<Entry>>,
    variants: HashMap<ModelId, Variant>,
    processes: HashMap<ModelId, Arc<Entry>>,
}

impl Catalog {
    /// In the order of the file, and then those that were only discovered.
    pub fn entries(&self) -> &[Arc<Entry>] {
        &self.entries
    }

    pub fn set_entries(&mut self, entries: Vec<Arc<Entry>>) {
        let aliases = entries
            .iter()
            .flat_map(|e| e.section.aliases.iter().map(|alias| (alias.clone(), e.clone())));
        let ids = entries.iter().map(|entry| (entry.section.id.to_string(), entry.clone()));
        self.by_name = aliases.chain(ids).collect();
        self.variants = sharing::variants(&entries);
        let all = self.variants.values().map(|variant| &variant.process).chain(&entries);
        self.processes = all.map(|entry| (entry.section.id.clone(), entry.clone())).collect();
        self.entries = entries;
    }

    /// What the scheduler may be asked for: each section, and what is made up for several to share.
    pub fn processes(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.processes.values()
    }

    pub fn process(&self, id: &str) -> Option<&Arc<Entry>> {
        self.processes.get(id)
    }

    /// `None` for a section that shares no process.
    pub fn variant(&self, section: &str) -> Option<&Variant> {
        self.variants.get(section)
    }

    /// Where a section may run, the shared process first.
    pub fn processes_of(&self, section: &ModelId) -> Vec<ModelId> {
        let shared = self.variant(section).map(|it| it.process.section.id.clone());
        shared.filter(|id| id != section).into_iter().chain([section.clone()]).collect()
    }

    pub fn sections_of(&self, process: &ModelId) -> Vec<ModelId> {
        let sharing = self
            .variants
            .iter()
            .filter(|(id, it)| it.process.section.id == *process && *id != process);
        let is_made_up = self.process(process).is_some() && self.get(process).is_none();
        (!is_made_up)
            .then_some(process)
            .into_iter()
            .chain(sharing.map(|(id, _)| id))
            .cloned()
            .collect()
    }

    pub fn largest_warm_disk(&self) -> Size {
        self.entries.iter().map(|entry| entry.section.policy.warm_disk).max().unwrap_or_default()
    }

    /// By the section's own name only.
    pub fn get(&self, id: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(id).filter(|entry| *entry.section.id == *id)
    }

    /// By the section's name or an alias.
    pub fn named(&self, name: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(name)
    }

    /// Whether `name` stands for the chat model last used. A section of that name wins.
    pub fn means_current(&self, name: &str) -> bool {
        name == "current" && self.named(name).is_none()
    }

    pub fn find(&self, name: &str) -> Result<&Arc<Entry>, Fault> {
        self.named(name).ok_or_else(|| self.not_found(name))
    }

    pub fn not_found(&self, name: &str) -> Fault {
        let ranked = by_likeness(name, self.by_name.keys().map(String::as_str));
        let nearest: Vec<String> =
            ranked.iter().take(3).map(|(_, name)| format!("'{name}'")).collect();
        let next_step = match nearest.is_empty() {
            true => format!("add a section for it to {}", self.path.display()),
            false => format!(
                "the nearest names are {}, and GET /v1/models lists all",
                nearest.join(", ")
            ),
        };
        Fault::lasting(format!("model '{}' not found", shorten(name)), next_step)
    }
}
