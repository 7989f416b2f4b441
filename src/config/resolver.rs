//! Turning keys and values into one engine's options.

use std::collections::HashMap;

use super::duplicates::deduplicate;
use super::key_value::KeyValue;
use super::{keys, load_mode};
use crate::base::diagnostic::{Diagnostic, Severity};
use crate::llama::flags::{ADDITIVE, Flag, FlagTable, normalise};
use crate::llama::load_modes::without_negation;
use crate::llama::option_groups::{COMMANDS, LISTENER_OPTIONS, ROUTER_OPTIONS, is_for_tools};
use crate::llama::options::Options;
use crate::llama::values;

/// Looks keys up among one engine's flags, and checks their values.
#[derive(Clone, Copy)]
pub struct OptionResolver<'a> {
    pub flags: &'a FlagTable,
    /// Whether a key that the engine does not have is a warning, and not an error.
    pub skips_unknown_keys: bool,
}

impl OptionResolver<'_> {
    /// Lays `entries` over `options`, and returns their problems.
    pub fn apply(self, entries: &[KeyValue], options: &mut Options) -> Vec<Diagnostic> {
        let entries = self.join_repeated_flags(entries);
        let (kept, mut problems) = deduplicate(&entries, |key| self.option_of(key));
        for entry in kept {
            problems.extend(self.apply_one(entry, options));
        }
        problems
    }

    /// Joins the values of a flag that adds up: on a command line `-ot a -ot b` means `-ot a,b`.
    fn join_repeated_flags(self, entries: &[KeyValue]) -> Vec<KeyValue> {
        let mut joined: Vec<KeyValue> = Vec::new();
        let mut first_index: HashMap<String, usize> = HashMap::new();
        for entry in entries {
            let option = self.option_of(&entry.key);
            if entry.is_flag() && ADDITIVE.contains(&option.as_str()) {
                let index = *first_index.entry(option).or_insert(joined.len());
                if let Some(first) = joined.get_mut(index)
                    && let Some(list) = &mut first.value
                    && let Some(more) = &entry.value
                {
                    *list += &format!(",{more}");
                    continue;
                }
            }
            joined.push(entry.clone());
        }
        joined
    }

    /// Returns a name for the option that `key` means, which is the same for all of its spellings.
    pub fn option_of(self, key: &str) -> String {
        match keys::find(key, self.flags) {
            Some(found) => found.flag.key().to_owned(),
            None => without_negation(&normalise(key)).to_owned(),
        }
    }

    fn apply_one(self, entry: &KeyValue, options: &mut Options) -> Option<Diagnostic> {
        let key = entry.key.as_str();
        let Some(spelling) = keys::find(key, self.flags) else {
            return load_mode::translate(entry, options, self.flags)
                .or_else(|| Some(self.soften_if_skipped(keys::unknown(key, self.flags), entry)));
        };
        let flag = &spelling.flag;
        if let Some(hint) = why_without_effect(flag) {
            let message = format!("`{key}` has no effect in a preset");
            return Some(Diagnostic::warning(message, hint).at(entry.key_span()));
        }
        let removal = flag
            .replacement()
            .map(|advice| self.soften_if_skipped(keys::removed(key, advice), entry));
        if removal.as_ref().is_some_and(|problem| !problem.is_error()) {
            return removal;
        }
        let (value, problem) = values::read(key, spelling, entry.value.as_deref());
        if let Some(value) = value {
            options.set(flag, value, entry.value_span());
        }
        removal.or(problem.map(|problem| problem.at(entry.value_span())))
    }

    /// Points an error at the entry's key, and makes it a warning if unknown keys are skipped.
    /// A misspelt key of the gateway's is never skipped.
    fn soften_if_skipped(self, mut problem: Diagnostic, entry: &KeyValue) -> Diagnostic {
        if self.skips_unknown_keys && !normalise(&entry.key).starts_with("gateway.") {
            problem.severity = Severity::Warning;
            problem.message.push_str(", and is left out");
        }
        problem.at(entry.key_span())
    }
}

/// A hint for an option that does nothing in a section. `None` for any other.
fn why_without_effect(flag: &Flag) -> Option<&'static str> {
    if is_for_tools(flag) {
        return Some("tools run once for all models: pass it to `warmbunk serve` as a flag");
    }
    if flag.is_any(LISTENER_OPTIONS) || flag.is_any(ROUTER_OPTIONS) {
        return Some("it concerns the whole gateway: see `warmbunk serve --help`");
    }
    flag.is_any(COMMANDS).then_some("remove it")
}
