//! From a key as someone typed it to the option that they mean.

use super::foreign_keys;
use super::policy::Policy;
use crate::base::diagnostic::{Diagnostic, by_similarity, shorten};
use crate::llama::flags::{DASHES, FlagTable, Spelling, normalise};
use crate::llama::renames;

/// How similar a known key must be to be suggested. It is strict, because a later build's option
/// often resembles one of this build's.
const MIN_SIMILARITY: f64 = 0.72;

/// Finds the option that `key` means, in any case, with any dashes, or by another build's name.
pub fn find<'a>(key: &str, flags: &'a FlagTable) -> Option<&'a Spelling> {
    let renamed = || {
        let mut others = renames::other_names(key).into_iter().filter_map(|name| flags.find(&name));
        others.find(|found| found.flag.replacement().is_none())
    };
    // As written first, because `C` and `c` are two options.
    flags
        .find(key.trim_start_matches(DASHES))
        .or_else(|| flags.find(&normalise(key)))
        .or_else(|| flags.find(&key.to_uppercase()))
        .or_else(renamed)
}

/// The error for a key that the engine does not have, with a guess at what was meant.
pub fn unknown(key: &str, flags: &FlagTable) -> Diagnostic {
    let normalised = normalise(key);
    if let Some(successor) = renames::successor(&normalised)
        && flags.find(successor).is_some()
    {
        return removed(key, &format!("use `{successor}`"));
    }
    let is_variable = key.contains('_') && key == key.to_uppercase();
    let typed = if is_variable { key } else { &normalised };
    let hint = if let Some(advice) = foreign_keys::advice(typed) {
        advice.to_owned()
    } else if let Some(name) = intended_key(typed, flags)
        && (!is_variable || name.starts_with("LLAMA"))
    {
        suggestion(key, name)
    } else if is_variable {
        format!("to set a variable for the engine, write `env.{}`", shorten(key))
    } else if typed.starts_with("gateway.") {
        format!("warmbunk has {}", Policy::KEYS.join(", "))
    } else {
        "if another build has it, name that in `gateway.engine`; `gateway.unknown-keys = skip` leaves it out".to_owned()
    };
    Diagnostic::error(format!("unknown option `{}`", shorten(key)), hint)
}

fn suggestion(written: &str, name: &str) -> String {
    if written.starts_with(DASHES) && Policy::KEYS.contains(&name) {
        return format!("write `{name} = ...` on a line of the preset; under `[*]` it is for all");
    }
    format!("did you mean `{name}`?")
}

/// The key of the engine or of the gateway that `typed` probably stands for.
fn intended_key<'a>(typed: &str, flags: &'a FlagTable) -> Option<&'a str> {
    let is_known = |name: &&str| flags.find(name).is_some() || Policy::KEYS.contains(name);
    let without_prefix = |name: &&str| name.strip_prefix("gateway.") == Some(typed);
    let is_first_words =
        |name: &&str| name.strip_prefix(typed).is_some_and(|rest| rest.starts_with('-'));
    let shortest_completion =
        || flags.keys().filter(is_first_words).min_by_key(|name| (name.len(), *name));
    (foreign_keys::translation(typed).filter(is_known))
        .or_else(|| Policy::KEYS.into_iter().find(without_prefix))
        .or_else(|| shortest_completion().filter(|_| typed.len() > 2))
        .or_else(|| nearest_key(typed, flags))
}

/// The key that `typed` is probably a misspelling of.
fn nearest_key<'a>(typed: &str, flags: &'a FlagTable) -> Option<&'a str> {
    // Only names of about its length, which keeps a file with many mistakes quick to check.
    let known = flags.keys().chain(Policy::KEYS);
    let known = known.filter(|name| name.len().abs_diff(typed.len()) <= 3 || name.contains(typed));
    let (_, name) = by_similarity(typed, known).into_iter().find(|(similarity, name)| {
        *similarity > MIN_SIMILARITY || (typed.len() > 2 && name.starts_with(typed))
    })?;
    Some(name)
}

/// The error for a key that the engine once had. `advice` says what to use in its place.
pub fn removed(key: &str, advice: &str) -> Diagnostic {
    Diagnostic::error(
        format!("`{key}` has been removed from llama-server"),
        advice.replace("--", ""),
    )
}
