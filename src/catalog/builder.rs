//! The steps of building a catalog that only compute, and touch no file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::Catalog;
use super::engines::OpenResult;
use super::entry::Entry;
use crate::backend::llama::binary::Engine;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, ErrorKind};
use crate::config::command_line::CommandLine;
use crate::config::merge::{DiscoveredModel, MergeInputs, Merged, merge};
use crate::config::policy::EngineChoice;
use crate::config::server::ServerKind;
use crate::config::{Config, Section};

/// A configuration whose engines have been opened.
pub struct CatalogBuilder {
    pub config: Arc<Config>,
    pub default_engine: Arc<Engine>,
    /// The outcome for each of [`Config::engines`].
    pub engines: BTreeMap<EngineChoice, OpenResult>,
}

impl CatalogBuilder {
    /// Reads each section's keys as options of its engine.
    pub fn merge(&self, command_line: &CommandLine, discovered: &[DiscoveredModel]) -> Merged {
        let tables = self.engines.iter().map(|(choice, opened)| {
            let table = opened.as_ref().map(|engine| &*engine.flags).map_err(unusable_engine);
            (choice.clone(), table)
        });
        let inputs = MergeInputs {
            engines: tables.collect(),
            default_flags: &self.default_engine.flags,
            command_line,
            discovered,
        };
        merge(&self.config, &inputs)
    }

    /// Makes the catalog of the `merged` sections. `path` is the preset's.
    pub fn finish(self, merged: Merged, path: Arc<PathBuf>) -> Catalog {
        let sections = merged.sections.into_iter();
        let entries = sections.map(|section| Arc::new(self.entry_of(section, &path))).collect();
        let mut catalog = Catalog::new(path, self.config, self.default_engine);
        catalog.diagnostics = merged.diagnostics;
        for engine in self.engines.values().flatten() {
            catalog.watched.extend(engine.watched.iter().cloned());
            for warning in &engine.config.warnings {
                if !catalog.diagnostics.contains(warning) {
                    catalog.diagnostics.push(warning.clone());
                }
            }
        }
        catalog.set_entries(entries);
        catalog
    }

    /// Pairs a section with its engine. If that did not open, the default one stands in, and the
    /// section has an error already.
    fn entry_of(&self, section: Section, preset: &Arc<PathBuf>) -> Entry {
        let is_llama = section.policy.kind() == ServerKind::Llama;
        let opened = self.engines.get(&section.policy.engine_choice()).filter(|_| is_llama);
        let engine = match opened {
            Some(Ok(engine)) => engine.clone(),
            _ if is_llama => self.default_engine.clone(),
            _ => Engine::absent(),
        };
        Entry {
            engine,
            is_engine_unresponsive: matches!(opened, Some(Err(error)) if error.kind != ErrorKind::Permanent),
            section,
            preset: preset.clone(),
            stale: None,
        }
    }
}

/// The error for the sections whose engine did not open.
fn unusable_engine(error: &Error) -> Diagnostic {
    let hint = if error.kind == ErrorKind::Permanent {
        "point `gateway.engine` at a llama-server that runs, or remove it"
    } else {
        &error.next_step
    };
    Diagnostic::error(error.summary(), hint)
}
