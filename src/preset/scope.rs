//! The settings of one block, laid over those that it inherits.

use std::collections::HashMap;

use super::lines::{Block, Entry};
use super::{Options, Policy, values};
use crate::diagnostic::{Diagnostic, by_likeness, shorten};
use crate::flags::{FlagTable, Spelling, undashed};

/// Options about the port that clients connect to. A child that got one would be unreachable.
pub const LISTENER_OPTIONS: &[&str] = &[
    "host",
    "port",
    "reuse-port",
    "path",
    "api-prefix",
    "api-key",
    "api-key-file",
    "ssl-key-file",
    "ssl-cert-file",
    "cors-origins",
    "cors-methods",
    "cors-headers",
    "cors-credentials",
    "connect",
    "connect-code",
];

/// Options about the set of models, and not about any one of them.
pub const ROUTER_OPTIONS: &[&str] =
    &["models-dir", "models-preset", "models-max", "models-autoload", "models-memory-margin"];

/// Options that make the engine print something and exit.
const COMMANDS: &[&str] = &["help", "version", "list-devices", "cache-list", "completion-bash"];

#[derive(Debug, Default)]
pub struct Scope {
    name: String,
    pub options: Options,
    pub policy: Policy,
    /// Of this block only.
    pub diagnostics: Vec<Diagnostic>,
}

impl Scope {
    pub fn read(block: &Block, flags: &FlagTable, inherited: &Self) -> Self {
        let mut scope = Self {
            name: block.name.clone(),
            options: inherited.options.clone(),
            policy: inherited.policy.clone(),
            diagnostics: Vec::new(),
        };
        for problem in &block.diagnostics {
            scope.report(problem.clone());
        }
        // Of two spellings of one option the router keeps the one that sorts last.
        let mut entries: Vec<&Entry> = block.entries.iter().collect();
        entries.sort_by_key(|entry| &entry.key);
        let mut winners: HashMap<&str, &Entry> = HashMap::new();
        for entry in entries {
            let spelling = flags.find(&entry.key);
            let option = spelling.map_or(entry.key.as_str(), |found| found.flag.key());
            if let Some(loser) = winners.insert(option, entry) {
                let message = format!("`{}` is overridden by line {}", loser.key, entry.line);
                scope.report(Diagnostic::warning(message, "keep one of the two").at(loser.line));
            }
        }
        for entry in winners.into_values() {
            if let Some(problem) = scope.apply(entry, flags) {
                scope.report(problem.at(entry.line));
            }
        }
        scope.diagnostics.sort_by_key(|problem| problem.line);
        scope
    }

    pub fn report(&mut self, problem: Diagnostic) {
        self.diagnostics.push(problem.within(&self.name));
    }

    fn apply(&mut self, entry: &Entry, flags: &FlagTable) -> Option<Diagnostic> {
        let key = entry.key.as_str();
        match self.policy.set(key, &entry.value) {
            Ok(false) if key != "version" => {}
            outcome => return outcome.err(),
        }
        match flags.find(key) {
            Some(spelling) => self.set_option(entry, spelling),
            None => Some(unknown_key(key, flags)),
        }
    }

    fn set_option(&mut self, entry: &Entry, spelling: &Spelling) -> Option<Diagnostic> {
        let (key, flag) = (&entry.key, &spelling.flag);
        let no_effect = format!("`{key}` has no effect in a preset");
        if flag.is_any(LISTENER_OPTIONS) || flag.is_any(ROUTER_OPTIONS) {
            let hint = "it concerns the whole gateway: see `warmbunk serve --help`";
            return Some(Diagnostic::warning(no_effect, hint));
        }
        if flag.is_any(COMMANDS) {
            return Some(Diagnostic::warning(no_effect, "remove the line"));
        }
        let (value, problem) = values::read(key, spelling, &entry.value);
        self.options.set(flag, value, Some(entry.line));
        problem
    }
}

pub fn unknown_key(key: &str, flags: &FlagTable) -> Diagnostic {
    let known = flags.keys().chain(Policy::KEYS);
    let hint = match by_likeness(undashed(key), known).first() {
        Some((likeness, name)) if *likeness > 0.6 => format!("did you mean `{name}`?"),
        _ if key.starts_with("gateway.") => format!("warmbunk has {}", Policy::KEYS.join(", ")),
        _ => "`llama-server --help` lists the options of this build".to_owned(),
    };
    Diagnostic::error(format!("unknown option `{}`", shorten(key)), hint)
}
