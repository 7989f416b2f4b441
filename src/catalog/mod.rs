//! The preset file's sections, joined with their engine and their files.

mod files;
mod inspect;
mod paths;
mod source;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use inspect::Inspector;
pub use source::find_preset;

use crate::diagnostic::{Diagnostic, by_likeness, shorten};
use crate::engine::Engine;
use crate::fault::Fault;
use crate::preset::{self, Options, Section};

#[derive(Debug)]
pub struct Catalog {
    pub path: PathBuf,
    pub engine: Engine,
    /// In the order of the file.
    pub sections: Vec<Arc<Section>>,
    pub diagnostics: Vec<Diagnostic>,
    by_name: HashMap<String, Arc<Section>>,
}

impl Catalog {
    pub fn open(path: &Path, engine: Engine, command_line: &Options) -> Result<Self, Fault> {
        let mut preset = preset::read(&source::read(path)?, &engine.flags, command_line);
        for section in &mut preset.sections {
            paths::resolve(&mut section.options, path);
        }
        let sections: Vec<Arc<Section>> = preset.sections.into_iter().map(Arc::new).collect();
        let by_name = sections.iter().flat_map(|section| {
            let names = section.aliases.iter().cloned().chain([section.id.to_string()]);
            names.map(|name| (name, section.clone()))
        });
        Ok(Self {
            path: path.to_owned(),
            engine,
            by_name: by_name.collect(),
            sections,
            diagnostics: preset.diagnostics,
        })
    }

    /// Finds a section by its name or an alias.
    pub fn find(&self, name: &str) -> Result<&Arc<Section>, Fault> {
        self.by_name.get(name).ok_or_else(|| {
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
        })
    }

    /// What is wrong with each section's files at this moment.
    pub fn file_problems(&self) -> Vec<Diagnostic> {
        let problems = self.sections.iter().filter_map(|section| {
            let problem = files::open(&section.options).err()?;
            Some(problem.within(&section.id))
        });
        problems.collect()
    }

    pub fn locate(&self, problem: &Diagnostic) -> String {
        problem.located(&self.path.display().to_string())
    }
}
