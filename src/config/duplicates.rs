//! Choosing between the settings of one section that name the same option.

use std::collections::HashMap;

use super::key_value::KeyValue;
use crate::base::diagnostic::Diagnostic;
use crate::llama::flags::ADDITIVE;

/// Returns one entry for each option, in the file's order, and a warning for each that is left out.
///
/// `option_of` gives the same name for every spelling of an option. Like the router, this keeps the
/// later of two equal keys, and of two spellings the one that sorts last.
pub fn deduplicate(
    entries: &[KeyValue],
    option_of: impl Fn(&str) -> String,
) -> (Vec<&KeyValue>, Vec<Diagnostic>) {
    let mut kept: HashMap<String, usize> = HashMap::new();
    let mut warnings = Vec::new();
    for (index, later) in entries.iter().enumerate() {
        let option = option_of(&later.key);
        let Some(&earlier_index) = kept.get(&option) else {
            kept.insert(option, index);
            continue;
        };
        let earlier = &entries[earlier_index];
        // On a command line the later flag wins, however it is spelt.
        if earlier.is_flag() || later.is_flag() || later.key >= earlier.key {
            warnings.extend(overridden(earlier, later, &option));
            kept.insert(option, index);
        } else {
            warnings.extend(overridden(later, earlier, &option));
        }
    }
    let mut indices: Vec<usize> = kept.into_values().collect();
    indices.sort_unstable();
    (indices.into_iter().map(|index| &entries[index]).collect(), warnings)
}

/// The warning for `dropped`. There is none if `kept` is not written in the file.
fn overridden(dropped: &KeyValue, kept: &KeyValue, option: &str) -> Option<Diagnostic> {
    let line = kept.key_span()?.line;
    let message = format!("`{}` is overridden by `{}` on line {line}", dropped.key, kept.key);
    let hint = if ADDITIVE.contains(&option) {
        "lines do not add up: write one, with commas between the values"
    } else {
        "keep one of the two"
    };
    Some(Diagnostic::warning(message, hint).at(dropped.key_span()))
}
