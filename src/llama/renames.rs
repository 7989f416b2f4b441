//! Options that other builds of the engine know by another name.

use super::flags::FlagTable;
use super::options::{Options, Value};
use super::values::is_true;
use crate::base::diagnostic::Diagnostic;
use crate::config::ini::keys;
use crate::config::ini::lines::KeyValue;

/// The older name, and the newer one for the same thing.
const SYNONYMS: [(&str, &str); 9] = [
    ("draft-max", "spec-draft-n-max"),
    ("draft-min", "spec-draft-n-min"),
    ("draft-p-min", "spec-draft-p-min"),
    ("model-draft", "spec-draft-model"),
    ("gpu-layers-draft", "spec-draft-ngl"),
    ("cache-type-k-draft", "spec-draft-type-k"),
    ("cache-type-v-draft", "spec-draft-type-v"),
    ("webui", "ui"),
    ("no-webui", "no-ui"),
];

pub fn other_names(key: &str) -> Vec<String> {
    if let Some(rest) = key.strip_prefix("LLAMA_") {
        return vec![
            rest.strip_prefix("ARG_").map_or(format!("LLAMA_ARG_{rest}"), |r| format!("LLAMA_{r}")),
        ];
    }
    let key = keys::normal(key);
    let pairs = SYNONYMS.into_iter().flat_map(|(old, new)| [(old, new), (new, old)]);
    pairs.filter(|(from, _)| *from == key).map(|(_, to)| to.to_owned()).collect()
}

/// An option that took another's place, but whose value means something else.
pub fn successor(key: &str) -> Option<&'static str> {
    matches!(key, "checkpoint-every-n-tokens" | "cpent").then_some("checkpoint-min-step")
}

const SWITCHES: [&str; 3] = ["mmap", "mlock", "direct-io"];

/// Each `load-mode`, as [`SWITCHES`]. `None` leaves one at its default.
const LOAD_MODES: [(&str, [Option<bool>; 3]); 6] = [
    ("auto", [None, None, None]),
    ("none", [Some(false), None, None]),
    ("mmap", [Some(true), None, None]),
    ("mlock", [Some(false), Some(true), None]),
    ("mmap+mlock", [None, Some(true), None]),
    ("dio", [None, None, Some(true)]),
];

/// `mmap` for `no-mmap`, also on an engine that has neither.
pub fn without_negation(key: String) -> String {
    key.strip_prefix("no-")
        .filter(|rest| SWITCHES.contains(rest))
        .map_or(key.clone(), str::to_owned)
}

fn switches_of(mode: &str) -> Option<[Option<bool>; 3]> {
    LOAD_MODES
        .iter()
        .find(|(name, _)| mode.eq_ignore_ascii_case(name))
        .map(|(_, switches)| *switches)
}

/// Applies `load-mode` on an engine that has only the three switches, or the other way round.
/// `None` if `entry` is neither.
pub fn translate_loading(
    entry: &KeyValue,
    options: &mut Options,
    flags: &FlagTable,
) -> Option<Diagnostic> {
    let key = keys::normal(&entry.key);
    let text = entry.value.as_deref();
    let wrong = |expected: &str| {
        let problem = Diagnostic::bad_value(
            &entry.key,
            text.unwrap_or_default(),
            format!("write {expected}"),
        );
        Some(problem.at(entry.value_span()))
    };
    let (index, negative) = match key.strip_prefix("llama-arg-").unwrap_or(&key) {
        "load-mode" | "lm" => {
            flags.find("mmap")?;
            let Some(switches) = text.and_then(switches_of) else {
                return wrong(&format!("one of {}", LOAD_MODES.map(|(name, _)| name).join(", ")));
            };
            for (name, on) in SWITCHES.into_iter().zip(switches) {
                options.remove(name);
                if let (Some(found), Some(on)) = (flags.find(name), on) {
                    options.set(&found.flag, Value::Switch(on), entry.value_span());
                }
            }
            return Some(translated(entry, "`mmap`, `mlock` and `direct-io`"));
        }
        "mmap" => (0, false),
        "no-mmap" => (0, true),
        "mlock" => (1, false),
        "direct-io" | "dio" => (2, false),
        "no-direct-io" | "ndio" => (2, true),
        _ => return None,
    };
    let flag = &flags.find("load-mode")?.flag;
    let Some(said) = text.map_or(Some(true), is_true) else {
        return wrong("`true` or `false`");
    };
    let mut switches = options.text("load-mode").and_then(switches_of).unwrap_or_default();
    switches[index] = Some(said != negative);
    let mode = match switches {
        [_, _, Some(true)] => "dio",
        [Some(false), Some(true), _] => "mlock",
        [_, Some(true), _] => "mmap+mlock",
        [Some(false), ..] => "none",
        [Some(true), ..] => "mmap",
        [None, ..] => "auto",
    };
    match mode {
        "auto" => drop(options.remove("load-mode")),
        _ => options.set(flag, Value::Text(mode.to_owned()), entry.value_span()),
    }
    Some(translated(entry, "`load-mode`"))
}

fn translated(entry: &KeyValue, into: &str) -> Diagnostic {
    let message = format!("this engine has no `{}`, so it is translated to {into}", entry.key);
    Diagnostic::note(message, "nothing to do; `warmbunk export` shows the result")
        .at(entry.key_span())
}
