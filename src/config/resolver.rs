//! A block's entries as one engine's options, laid over those that it inherits.

use std::collections::HashMap;

use super::ini::keys;
use super::ini::lines::KeyValue;
use crate::base::diagnostic::{Diagnostic, Severity};
use crate::llama::flags::{ADDITIVE, Flag, FlagTable};
use crate::llama::options::Options;
use crate::llama::{renames, values};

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

/// Options that the gateway acts on once, and gives to no model: those about the set of models,
/// which start with `models-`, and those of the tool server.
pub const ROUTER_OPTIONS: &[&str] = &[
    "models-dir",
    "models-preset",
    "models-max",
    "models-autoload",
    "models-memory-margin",
    "agent",
    "tools",
    "tools-runtime",
    "allow-unauthenticated-tools",
    "mcp-servers-config",
    "mcp-servers-json",
    "ui-mcp-proxy",
    "webui-mcp-proxy",
    "ui-mcp-proxy-allow-private-urls",
];

/// Whether `flag` is about built-in tools, MCP servers or the MCP proxy.
pub fn is_for_tools(flag: &Flag) -> bool {
    flag.is_any(ROUTER_OPTIONS) && !flag.key().starts_with("models-")
}

/// Options that make the engine print something and exit.
pub const COMMANDS: &[&str] = &["help", "version", "list-devices", "cache-list", "completion-bash"];

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub flags: &'a FlagTable,
    pub skips_unknown_keys: bool,
}

impl Scope<'_> {
    pub fn apply(self, entries: &[KeyValue], options: &mut Options) -> Vec<Diagnostic> {
        let entries = self.join_repeated_flags(entries);
        let (winners, mut problems) = winners(&entries, |key| self.option_of(key));
        problems.extend(winners.into_iter().filter_map(|entry| self.apply_one(entry, options)));
        problems
    }

    /// On a command line `-ot a -ot b` means `-ot a,b`.
    fn join_repeated_flags(self, entries: &[KeyValue]) -> Vec<KeyValue> {
        let mut joined: Vec<KeyValue> = Vec::new();
        let mut firsts: HashMap<String, usize> = HashMap::new();
        for entry in entries {
            let option = self.option_of(&entry.key);
            let adds_up = entry.is_flag() && ADDITIVE.contains(&option.as_str());
            let first = adds_up.then(|| *firsts.entry(option).or_insert(joined.len()));
            let earlier = first.and_then(|first| joined.get_mut(first)?.value.as_mut());
            match (earlier, &entry.value) {
                (Some(list), Some(more)) => *list += &format!(",{more}"),
                _ => joined.push(entry.clone()),
            }
        }
        joined
    }

    /// The same for every spelling of an option.
    pub fn option_of(self, key: &str) -> String {
        keys::find(key, self.flags).map_or_else(
            || renames::without_negation(keys::normal(key)),
            |found| found.flag.key().to_owned(),
        )
    }

    fn apply_one(self, entry: &KeyValue, options: &mut Options) -> Option<Diagnostic> {
        let key = entry.key.as_str();
        let Some(spelling) = keys::find(key, self.flags) else {
            let translated = renames::translate_loading(entry, options, self.flags);
            return translated
                .or_else(|| Some(self.unless_skipped(keys::unknown(key, self.flags), entry)));
        };
        let flag = &spelling.flag;
        if let Some(hint) = why_without_effect(flag) {
            let message = format!("`{key}` has no effect in a preset");
            return Some(Diagnostic::warning(message, hint).at(entry.key_span()));
        }
        let removal =
            flag.replacement().map(|advice| self.unless_skipped(keys::removed(key, advice), entry));
        if removal.as_ref().is_some_and(|problem| !problem.is_error()) {
            return removal;
        }
        let (value, problem) = values::read(key, spelling, entry.value.as_deref());
        if let Some(value) = value {
            options.set(flag, value, entry.value_span());
        }
        removal.or(problem.map(|problem| problem.at(entry.value_span())))
    }

    fn unless_skipped(self, mut problem: Diagnostic, entry: &KeyValue) -> Diagnostic {
        if self.skips_unknown_keys && !keys::normal(&entry.key).starts_with("gateway.") {
            problem.severity = Severity::Warning;
            problem.message.push_str(", and is left out");
        }
        problem.at(entry.key_span())
    }
}

fn why_without_effect(flag: &Flag) -> Option<&'static str> {
    if is_for_tools(flag) {
        return Some("tools run once for all models: pass it to `warmbunk serve` as a flag");
    }
    if flag.is_any(LISTENER_OPTIONS) || flag.is_any(ROUTER_OPTIONS) {
        return Some("it concerns the whole gateway: see `warmbunk serve --help`");
    }
    flag.is_any(COMMANDS).then_some("remove it")
}

/// One entry for each option, in the file's order, and a warning for each that lost. Like the
/// router, this keeps the later of two equal keys, and of two spellings the one that sorts last.
pub fn winners(
    entries: &[KeyValue],
    option_of: impl Fn(&str) -> String,
) -> (Vec<&KeyValue>, Vec<Diagnostic>) {
    let (mut best, mut problems): (HashMap<String, usize>, _) = (HashMap::new(), Vec::new());
    for (index, later) in entries.iter().enumerate() {
        let option = option_of(&later.key);
        let hint = match ADDITIVE.contains(&option.as_str()) {
            true => "lines do not add up: write one, with commas between the values",
            false => "keep one of the two",
        };
        let holder = best.entry(option).or_insert(index);
        let earlier = &entries[*holder];
        // On a command line the later flag wins, however it is spelt.
        let later_wins = earlier.is_flag() || later.is_flag() || later.key >= earlier.key;
        let (winner, loser) = if later_wins { (later, earlier) } else { (earlier, later) };
        if let Some(span) = winner.key_span().filter(|_| *holder != index) {
            let message =
                format!("`{}` is overridden by `{}` on line {}", loser.key, winner.key, span.line);
            problems.push(Diagnostic::warning(message, hint).at(loser.key_span()));
        }
        if later_wins {
            *holder = index;
        }
    }
    let mut kept: Vec<usize> = best.into_values().collect();
    kept.sort_unstable();
    (kept.into_iter().map(|index| &entries[index]).collect(), problems)
}
