//! From a key as someone typed it to the option that they mean.

use super::ini::pasted::DASHES;
use crate::base::diagnostic::{Diagnostic, by_likeness, shorten};
use crate::config::policy::Policy;
use crate::llama::flags::{FlagTable, Spelling};
use crate::llama::renames;

/// Lower case with single dashes, as long flags and warmbunk's own keys are written.
pub fn normal(key: &str) -> String {
    key.trim_start_matches(DASHES).to_lowercase().replace(['_', ' ', '–'], "-")
}

pub fn find<'a>(key: &str, flags: &'a FlagTable) -> Option<&'a Spelling> {
    let renamed = || {
        let mut others = renames::other_names(key).into_iter().filter_map(|name| flags.find(&name));
        others.find(|found| found.flag.replacement().is_none())
    };
    // As written first, because `C` and `c` are two options.
    flags
        .find(key.trim_start_matches(DASHES))
        .or_else(|| flags.find(&normal(key)))
        .or_else(|| flags.find(&key.to_uppercase()))
        .or_else(renamed)
}

pub fn unknown(key: &str, flags: &FlagTable) -> Diagnostic {
    let typed = normal(key);
    if let Some(successor) = renames::successor(&typed).filter(|name| flags.find(name).is_some()) {
        return removed(key, &format!("use `{successor}`"));
    }
    let is_variable = key.contains('_') && key == key.to_uppercase();
    let typed = if is_variable { key } else { &typed };
    // Only names of about its length, which keeps a file with many mistakes quick to check.
    let known = flags.keys().chain(Policy::KEYS);
    let known = known.filter(|name| name.len().abs_diff(typed.len()) <= 3 || name.contains(typed));
    // Strict, because a later build's option often resembles one of this build's.
    let is_near = |(likeness, name): &(f64, &str)| {
        *likeness > 0.72 || (typed.len() > 2 && name.starts_with(typed))
    };
    let hint = match by_likeness(typed, known).into_iter().find(is_near) {
        Some((_, name)) if !is_variable || name.starts_with("LLAMA") => format!("did you mean `{name}`?"),
        _ if is_variable => format!("to set a variable for the engine, write `env.{}`", shorten(key)),
        _ if typed.starts_with("gateway.") => format!("warmbunk has {}", Policy::KEYS.join(", ")),
        _ => "if another build has it, name that in `gateway.engine`; `gateway.unknown-keys = skip` leaves it out".to_owned(),
    };
    Diagnostic::error(format!("unknown option `{}`", shorten(key)), hint)
}

pub fn removed(key: &str, advice: &str) -> Diagnostic {
    Diagnostic::error(
        format!("`{key}` has been removed from llama-server"),
        advice.replace("--", ""),
    )
}
