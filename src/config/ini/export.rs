//! Writing a section so that llama-server's own router reads it the same.

use super::quoting::COMMENT;
use crate::config::Section;
use crate::config::policy::Policy;
use crate::config::whitespace::trim;
use crate::llama::flags::FlagTable;
use crate::llama::options::{Options, Value};
use crate::llama::samplers;

/// Returns the text of a section, or what the router cannot be told of it. `options` are the
/// section's, with `auto` resolved.
pub fn section(section: &Section, options: &Options, flags: &FlagTable) -> Result<String, String> {
    let mut options = options.clone();
    spell_samplers_as_letters(&mut options, flags);
    for setting in options.iter_mut() {
        let key = setting.flag.key();
        if flags.find(key).is_none() {
            return Err(format!("this llama-server has no `{key}`"));
        }
        let Value::Text(text) = &mut setting.value else {
            continue;
        };
        if serde_json::from_str::<serde_json::Map<_, _>>(text).is_ok() {
            // In JSON these can stand only inside a string, where they can be escaped.
            *text = text.replace('#', "\\u0023").replace(';', "\\u003b");
        }
        if text.contains(COMMENT) || trim(text) != text || setting.flag.value_count() > 1 {
            return Err(format!("llama-server cannot read this value of `{key}` from a preset"));
        }
    }
    let aliases = section.aliases.join(", ");
    if aliases.contains(COMMENT) || section.id.contains(']') {
        return Err("llama-server cannot read its name or its aliases".to_owned());
    }
    let mut text = format!("[{}]\n{}", section.id, options.ini_lines());
    if !aliases.is_empty() {
        text += &format!("alias = {aliases}\n");
    }
    if section.policy.load_on_startup {
        text += "load-on-startup = true\n";
    }
    let stop_timeout = section.policy.stop_timeout;
    if stop_timeout != Policy::default().stop_timeout {
        text += &format!("stop-timeout = {}\n", stop_timeout.as_secs_f64().ceil());
    }
    Ok(text)
}

/// Replaces `samplers` with `sampler-seq` where it can. The router cuts `samplers` at its first
/// semicolon, but reads the same order as letters.
fn spell_samplers_as_letters(options: &mut Options, flags: &FlagTable) {
    if let Some(list) = options.text("samplers")
        && list.contains(';')
        && let Some(letters) = list.split(';').map(samplers::letter).collect::<Option<String>>()
        && let Some(sequence) = flags.find("sampler-seq")
    {
        options.set(&sequence.flag, Value::Text(letters), None);
        options.remove("samplers");
    }
}
