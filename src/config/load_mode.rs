//! Translating between `load-mode` and the switches that it replaced, for an engine with only one.

use super::key_value::KeyValue;
use crate::base::diagnostic::Diagnostic;
use crate::llama::flags::{FlagTable, normalise};
use crate::llama::load_modes::{self, LOAD_MODES, SWITCHES, SwitchSpelling};
use crate::llama::options::{Options, Value, is_true};

/// Applies a key that the engine does not have, in the form that it does have. Returns a note that
/// says so, or an error for a bad value. `None` if `entry` cannot be translated.
pub fn translate(entry: &KeyValue, options: &mut Options, flags: &FlagTable) -> Option<Diagnostic> {
    let key = normalise(&entry.key);
    match key.strip_prefix("llama-arg-").unwrap_or(&key) {
        "load-mode" | "lm" => mode_to_switches(entry, options, flags),
        other => switch_to_mode(entry, load_modes::find_switch(other)?, options, flags),
    }
}

fn mode_to_switches(
    entry: &KeyValue,
    options: &mut Options,
    flags: &FlagTable,
) -> Option<Diagnostic> {
    flags.find("mmap")?;
    let Some(switches) = entry.value.as_deref().and_then(load_modes::switches_of) else {
        let modes = LOAD_MODES.map(|(name, _)| name).join(", ");
        return Some(bad_value(entry, &format!("one of {modes}")));
    };
    for (name, on) in SWITCHES.into_iter().zip(switches) {
        options.remove(name);
        if let (Some(found), Some(on)) = (flags.find(name), on) {
            options.set(&found.flag, Value::Switch(on), entry.value_span());
        }
    }
    Some(translation_note(entry, "`mmap`, `mlock` and `direct-io`"))
}

fn switch_to_mode(
    entry: &KeyValue,
    switch: SwitchSpelling,
    options: &mut Options,
    flags: &FlagTable,
) -> Option<Diagnostic> {
    let flag = &flags.find("load-mode")?.flag;
    let Some(written) = entry.value.as_deref().map_or(Some(true), is_true) else {
        return Some(bad_value(entry, "`true` or `false`"));
    };
    let mut switches =
        options.text("load-mode").and_then(load_modes::switches_of).unwrap_or_default();
    switches[switch.index] = Some(written != switch.negative);
    let mode = load_modes::mode_of(switches);
    if mode == "auto" {
        options.remove("load-mode");
    } else {
        options.set(flag, Value::Text(mode.to_owned()), entry.value_span());
    }
    Some(translation_note(entry, "`load-mode`"))
}

fn bad_value(entry: &KeyValue, expected: &str) -> Diagnostic {
    let value = entry.value.as_deref().unwrap_or_default();
    Diagnostic::bad_value(&entry.key, value, format!("write {expected}")).at(entry.value_span())
}

fn translation_note(entry: &KeyValue, into: &str) -> Diagnostic {
    let message = format!("this engine has no `{}`, so it is translated to {into}", entry.key);
    Diagnostic::note(message, "nothing to do; `warmbunk export` shows the result")
        .at(entry.key_span())
}
