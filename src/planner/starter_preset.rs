//! The text that `init`, `add` and `pull` write: a preset's first lines, and a section for a model
//! with the settings that [`super::agent_settings`] chooses.

use std::sync::Arc;

use super::agent_settings::{AgentSettings, Line};
use super::sizing::MemoryPlanner;
use crate::backend::llama::binary::Engine;
use crate::backend::llama::invocation::Invocation;
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::catalog::files::{Files, HeaderCache};
use crate::config::ini::edit;
use crate::config::merge::DiscoveredModel;
use crate::llama::options::Value;
use crate::models::shards::without_shard;

/// The lines that a new preset starts with.
pub fn preamble() -> &'static str {
    "\
; A key is any llama-server flag without its dashes. `warmbunk check` finds mistakes, and a running
; gateway applies an edit as soon as it is saved.

[*]
; Give the memory back after half an hour idle.
gateway.ttl = 30m
"
}

/// A model's name as it can stand between a section's brackets.
pub fn section_name(name: &str) -> String {
    let name = without_shard(name).0.trim().replace([']', '*', '\n', '\r'], "_");
    if name.is_empty() { "_".to_owned() } else { name }
}

/// The text of one section, from its header to its last line end. The header is the
/// [`section_name`] of the model's name. Fails if the files are no usable model.
pub async fn section(
    model: &DiscoveredModel,
    engine: &Arc<Engine>,
    planner: &MemoryPlanner,
) -> Result<String, Error> {
    let invocation = invocation_of(model, Invocation::bare(engine.clone()))?;
    let files = HeaderCache::default().open(&invocation);
    check_usable(&files)?;
    let settings = AgentSettings::choose(invocation, &files, planner).await;
    let sources = model.options.iter().map(|(key, value)| Line {
        key,
        value: value.clone(),
        remark: String::new(),
    });
    let mut text = format!("[{}]\n", section_name(&model.name));
    for Line { key, value, remark } in sources.chain(settings.lines) {
        let value = edit::written(&value).ok_or_else(|| {
            let cause = format!("`{}` cannot be written in a preset", shorten(&value));
            Error::permanent(cause, "give the file a name without quotes or line breaks")
        })?;
        if !remark.is_empty() {
            text += &format!("; {remark}\n");
        }
        text += &format!("{key} = {value}\n");
    }
    Ok(text)
}

/// `base` with the options that load `model`.
pub fn invocation_of(model: &DiscoveredModel, mut base: Invocation) -> Result<Invocation, Error> {
    for (key, value) in &model.options {
        let found = base.engine.flags.find(key).ok_or_else(|| {
            Error::permanent(format!("the engine has no option `{key}`"), "use a newer llama.cpp")
        })?;
        base.options.set(&found.flag, Value::Text(value.clone()), None);
    }
    Ok(base)
}

/// Fails unless `files` hold a language model that can be sized.
pub fn check_usable(files: &Files) -> Result<(), Error> {
    if let Some(problem) = files.error() {
        return Err(Error::permanent(&problem.message, &problem.hint));
    }
    match &files.model {
        Some(model) if model.header.blocks() > 0 => Ok(()),
        Some(_) => Err(Error::permanent(
            "it is not a language model",
            "name a GGUF file that llama-server can load",
        )),
        None => Err(Error::permanent("its weights are not on this machine", "download them first")),
    }
}
