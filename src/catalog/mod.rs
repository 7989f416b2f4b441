//! The preset file's sections, joined with their engines and their files.

pub mod engines;
pub mod entry;
pub mod files;
pub mod loader;
pub mod review;
pub mod source;
pub mod variants;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::backend::llama::binary::Engine;
use crate::base::diagnostic::{Diagnostic, by_likeness, shorten};
use crate::base::error::Error;
use crate::base::ids::{ModelName, ProcessKey};
use crate::base::units::Size;
use crate::config::ini::document::Document;
use crate::state::store::Stamp;
use entry::Entry;
use variants::Variant;

#[derive(Clone, Debug)]
pub struct Catalog {
    /// Where the preset is, or would be.
    pub path: Arc<PathBuf>,
    pub document: Arc<Document>,
    pub engine: Arc<Engine>,
    pub diagnostics: Vec<Diagnostic>,
    /// The preset and the engines, as they were when they were read.
    pub watched: Vec<(PathBuf, Option<Stamp>)>,
    entries: Vec<Arc<Entry>>,
    by_name: HashMap<String, Arc<Entry>>,
    variants: HashMap<ModelName, Variant>,
    processes: HashMap<ProcessKey, Arc<Entry>>,
}

impl Catalog {
    /// Without any section.
    fn new(path: Arc<PathBuf>, document: Arc<Document>, engine: Arc<Engine>) -> Self {
        Self {
            path,
            document,
            engine,
            diagnostics: Vec::new(),
            watched: Vec::new(),
            entries: Vec::new(),
            by_name: HashMap::new(),
            variants: HashMap::new(),
            processes: HashMap::new(),
        }
    }

    /// In the order of the file, and then those that were only discovered.
    pub fn entries(&self) -> &[Arc<Entry>] {
        &self.entries
    }

    pub fn set_entries(&mut self, entries: Vec<Arc<Entry>>) {
        let aliases = entries.iter().flat_map(|entry| {
            let names = entry.section.router_name.iter().chain(&entry.section.aliases);
            names.map(|name| (name.clone(), entry.clone()))
        });
        let ids = entries.iter().map(|entry| (entry.section.id.to_string(), entry.clone()));
        self.by_name = aliases.chain(ids).collect();
        self.variants = variants::variants(&entries);
        let all = self.variants.values().map(|variant| &variant.process).chain(&entries);
        self.processes = all.map(|entry| (entry.process_key(), entry.clone())).collect();
        self.entries = entries;
    }

    /// What the scheduler may be asked for: each section, and what is made up for several to share.
    pub fn processes(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.processes.values()
    }

    pub fn process(&self, id: &ProcessKey) -> Option<&Arc<Entry>> {
        self.processes.get(id)
    }

    /// `None` for a section that shares no process.
    pub fn variant(&self, section: &ModelName) -> Option<&Variant> {
        self.variants.get(section)
    }

    /// Where a section may run, the shared process first.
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

    pub fn find(&self, name: &str) -> Result<&Arc<Entry>, Error> {
        self.named(name).ok_or_else(|| self.not_found(name))
    }

    pub fn not_found(&self, name: &str) -> Error {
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
        Error::permanent("not found", next_step).about_model(&shorten(name))
    }
}
