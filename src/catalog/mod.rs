//! The configured sections, joined with their engines and their files.
//!
//! A [`loader::Loader`] builds a [`Catalog`], which holds an [`Entry`] for each model.

mod builder;
mod commands;
mod dedup;
pub mod engines;
pub mod entry;
pub mod files;
pub mod loader;
pub mod remote;
pub mod review;
pub mod source;
pub mod variants;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::backend::llama::binary::Engine;
use crate::base::diagnostic::{Diagnostic, by_similarity, shorten};
use crate::base::error::Error;
use crate::base::ids::{ModelName, ProcessKey};
use crate::base::units::Size;
use crate::config::Config;
use crate::config::policy::Policy;
use crate::config::server::ServerKind;
use crate::state::stamp::Stamp;
use entry::Entry;
use variants::Variant;

/// Every model that the gateway offers, as of one reading of the preset.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// Where the preset is, or would be.
    pub path: Arc<PathBuf>,
    /// The configuration that it was built from, with the text that diagnostics point into.
    pub config: Arc<Config>,
    /// The engine of the sections that name none.
    pub engine: Arc<Engine>,
    /// Every problem that can be seen without opening a model file.
    pub diagnostics: Vec<Diagnostic>,
    /// The files whose change calls for a reload, each as it was when it was read: the preset and
    /// the engines, at least.
    pub watched: Vec<(PathBuf, Option<Stamp>)>,
    /// Whether `path` is llama-swap's config, and not a preset.
    pub is_llama_swap: bool,
    /// Whether its one entry is from `-m` or `-hf`.
    is_single_model: bool,
    entries: Vec<Arc<Entry>>,
    /// The entries by their names and their aliases.
    by_name: HashMap<String, Arc<Entry>>,
    /// The sections that share a process.
    variants: HashMap<ModelName, Variant>,
    /// The entry that each process is started from.
    processes: HashMap<ProcessKey, Arc<Entry>>,
}

impl Catalog {
    /// Makes a catalog without any section.
    fn new(path: Arc<PathBuf>, config: Arc<Config>, engine: Arc<Engine>) -> Self {
        Self {
            path,
            config,
            engine,
            diagnostics: Vec::new(),
            watched: Vec::new(),
            is_llama_swap: false,
            is_single_model: false,
            entries: Vec::new(),
            by_name: HashMap::new(),
            variants: HashMap::new(),
            processes: HashMap::new(),
        }
    }

    /// The entries in the order of the file, and then those that were only discovered.
    pub fn entries(&self) -> &[Arc<Entry>] {
        &self.entries
    }

    /// The entries that are shown to clients: all but those with `gateway.unlisted`.
    pub fn listed(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.iter().filter(|entry| !entry.section.policy.is_unlisted)
    }

    /// Replaces the entries, and works out again which of them share a process.
    pub fn set_entries(&mut self, entries: Vec<Arc<Entry>>) {
        let aliases = entries.iter().flat_map(|entry| {
            let names = entry.section.router_name.iter().chain(&entry.section.aliases);
            names.map(|name| (name.clone(), entry.clone()))
        });
        let ids = entries.iter().map(|entry| (entry.section.id.to_string(), entry.clone()));
        self.by_name = aliases.chain(ids).collect();
        self.variants = variants::variants(&entries);
        let all = self.variants.values().map(|variant| &variant.process).chain(&entries);
        let all = all.filter(|entry| entry.kind() != ServerKind::Peer);
        self.processes = all.map(|entry| (entry.process_key(), entry.clone())).collect();
        self.entries = entries;
    }

    /// The entries that the scheduler may start: each section but the peers, and each that is made
    /// up for several to share.
    pub fn processes(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.processes.values()
    }

    /// The entry that a process is started from.
    pub fn process(&self, id: &ProcessKey) -> Option<&Arc<Entry>> {
        self.processes.get(id)
    }

    /// How a section runs in a shared process. `None` for one that shares none.
    pub fn variant(&self, section: &ModelName) -> Option<&Variant> {
        self.variants.get(section)
    }

    /// The processes that a section may run in, the shared one first.
    pub fn processes_of(&self, section: &ModelName) -> Vec<ProcessKey> {
        let own = section.own_process();
        match self.variant(section).map(|variant| variant.process.process_key()) {
            Some(shared) if shared != own => vec![shared, own],
            _ => vec![own],
        }
    }

    /// The sections that may run in a process: its own, unless it is made up, and those that share it.
    pub fn sections_of(&self, process: &ProcessKey) -> Vec<ModelName> {
        let mut sections = Vec::from_iter(self.get(process).map(|entry| entry.section.id.clone()));
        for (name, variant) in &self.variants {
            if variant.process.process_key() == *process && name.own_process() != *process {
                sections.push(name.clone());
            }
        }
        sections
    }

    /// The disk space for all saved conversations. The sections that leave `gateway.warm-disk` at
    /// its default share that much, and each of the others has its own besides.
    pub fn whole_warm_disk(&self) -> Size {
        let shared = Policy::default().warm_disk;
        let saving = self.entries.iter().filter(|entry| entry.kind() == ServerKind::Llama);
        let budgets = saving.map(|entry| entry.section.policy.warm_disk);
        let own: Size = budgets.clone().filter(|budget| *budget != shared).sum();
        if budgets.into_iter().any(|budget| budget == shared) { own + shared } else { own }
    }

    /// Finds an entry by the section's own name only.
    pub fn get(&self, id: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(id).filter(|entry| *entry.section.id == *id)
    }

    /// Finds an entry by the section's name or an alias.
    pub fn named(&self, name: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(name)
    }

    /// The model of `-m` or `-hf`. As in llama-server, it answers to any name, and to none.
    pub fn single_model(&self) -> Option<&Arc<Entry>> {
        self.entries.first().filter(|_| self.is_single_model)
    }

    /// Whether `name` stands for the chat model last used. A section of that name wins.
    pub fn means_current(&self, name: &str) -> bool {
        name == "current" && self.named(name).is_none() && !self.is_single_model
    }

    /// [`Self::named`] or else [`Self::single_model`], with an error if there is neither.
    pub fn find(&self, name: &str) -> Result<&Arc<Entry>, Error> {
        self.named(name).or(self.single_model()).ok_or_else(|| self.not_found(name))
    }

    /// The error for an unknown `name`, which suggests the nearest ones.
    pub fn not_found(&self, name: &str) -> Error {
        let listed = self.by_name.iter().filter(|(_, entry)| !entry.section.policy.is_unlisted);
        let ranked = by_similarity(name, listed.map(|(name, _)| name.as_str()));
        let nearest: Vec<String> =
            ranked.iter().take(3).map(|(_, name)| format!("'{name}'")).collect();
        let next_step = if nearest.is_empty() {
            format!("add a section for it to {}; or {}", self.path.display(), source::GET_A_MODEL)
        } else {
            let nearest = nearest.join(", ");
            format!(
                "the nearest names are {nearest}, and `warmbunk list` or GET /v1/models lists all"
            )
        };
        Error::permanent("not found", next_step).about_model(&shorten(name))
    }
}
