//! A section as plain llama-server's router reads it.

use super::quoting::COMMENT;
use super::text::trim;
use crate::config::Section;
use crate::llama::flags::FlagTable;
use crate::llama::options::{Options, Value};
use crate::llama::samplers;

/// `options` are the section's, with `auto` resolved. Fails with what the router cannot be told.
pub fn section(section: &Section, options: &Options, flags: &FlagTable) -> Result<String, String> {
    let mut options = options.clone();
    spell_samplers(&mut options, flags);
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
    let (policy, aliases) = (&section.policy, section.aliases.join(", "));
    if aliases.contains(COMMENT) || section.id.contains(']') {
        return Err("llama-server cannot read its name or its aliases".to_owned());
    }
    let is_default = policy.stop_timeout == crate::config::policy::Policy::default().stop_timeout;
    let extras = [
        (!aliases.is_empty()).then(|| format!("alias = {aliases}\n")),
        policy.load_on_startup.then(|| "load-on-startup = true\n".to_owned()),
        (!is_default)
            .then(|| format!("stop-timeout = {}\n", policy.stop_timeout.as_secs_f64().ceil())),
    ];
    Ok(format!(
        "[{}]\n{}{}",
        section.id,
        options.ini_lines(),
        extras.into_iter().flatten().collect::<String>()
    ))
}

/// The router cuts `samplers` at its first semicolon, but reads the same order as letters.
fn spell_samplers(options: &mut Options, flags: &FlagTable) -> Option<()> {
    let list = options.text("samplers").filter(|list| list.contains(';'))?;
    let letters: String = list.split(';').map(samplers::letter).collect::<Option<_>>()?;
    options.set(&flags.find("sampler-seq")?.flag, Value::Text(letters), None);
    options.remove("samplers").map(drop)
}
