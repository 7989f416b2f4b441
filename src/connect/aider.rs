//! Aider's three files: the default model, how to reach each model, and each one's limits.

use std::path::PathBuf;

use serde_json::json;
use yaml_rust2::Yaml;

use super::error::MergeError;
use super::json;
use super::model::Model;
use super::setup::{Merge, PREFIX, Setup};
use super::yaml::{Document, quoted};

/// The keys that name the models for commit messages and summaries, and for edits.
pub const SIDE_MODELS: [&str; 2] = ["weak-model", "editor-model"];
/// The provider through which Aider reaches the gateway.
/// Aider's `openai` provider insists on a key, and would send the one that is meant for OpenAI.
/// This one speaks the same dialect and has a variable of its own.
const PROVIDER: &str = "llamafile";
/// The variable from which that provider reads its key.
pub const KEY_VARIABLE: &str = "LLAMAFILE_API_KEY";

/// Aider's files, each with its edit. The config comes last,
/// so that it never names a model that is not described.
pub fn files(config: PathBuf) -> Vec<(PathBuf, Merge)> {
    vec![
        (config.with_file_name(".aider.model.settings.yml"), merge_settings),
        (config.with_file_name(".aider.model.metadata.json"), merge_metadata),
        (config, merge_config),
    ]
}

/// Sets the default model.
fn merge_config(setup: &Setup, text: &str) -> Result<String, MergeError> {
    let mut document = Document::parse(text)?;
    if let Some(name) = setup.new_default(document.get("model").and_then(Yaml::as_str), PREFIX) {
        document.set("model", &quoted(&name))?;
    }
    // Without these, commit messages, summaries and edits go to the main model.
    for key in SIDE_MODELS {
        if document.get(key).and_then(Yaml::as_str).is_some_and(|name| setup.is_gone(name, PREFIX))
        {
            document.remove(key);
        }
    }
    // Otherwise every start stops at a question about a provider whose variables it does not know.
    if document.get("show-model-warnings").is_none() {
        document.set("show-model-warnings", "false")?;
    }
    document.finish()
}

fn is_ours(name: &Yaml) -> bool {
    name.as_str().is_some_and(|name| name.starts_with(PREFIX))
}

/// Writes how each model is reached.
fn merge_settings(setup: &Setup, text: &str) -> Result<String, MergeError> {
    let mut document = Document::parse(text)?;
    let entries: String = setup.models.iter().map(|model| settings(setup, model)).collect();
    document.replace_items(None, |entry| is_ours(&entry["name"]), &entries)?;
    document.finish()
}

fn settings(setup: &Setup, model: &Model) -> String {
    let mut lines = vec![
        format!("- name: {}", quoted(&format!("{PREFIX}{}", model.id))),
        // Aider's 0 would override the section's.
        "  use_temperature: false".to_owned(),
        "  extra_params:".to_owned(),
        format!("    model: {}", quoted(&format!("{PROVIDER}/{}", model.id))),
        format!("    api_base: {}", quoted(&setup.openai_url())),
    ];
    lines.extend(model.limits.map(|limits| format!("    max_tokens: {}", limits.output)));
    lines.join("\n") + "\n"
}

/// Writes each model's limits and abilities.
fn merge_metadata(setup: &Setup, text: &str) -> Result<String, MergeError> {
    json::edit(text, |root| {
        for name in root.keys() {
            if setup.is_gone(&name, PREFIX) {
                root.remove(&name);
            }
        }
        for model in &setup.models {
            let mut entry = json!({
                "litellm_provider": PROVIDER,
                "mode": "chat",
                "input_cost_per_token": 0,
                "output_cost_per_token": 0,
                "supports_vision": model.sees,
                "supports_reasoning": model.reasons,
                "supports_function_calling": model.calls_tools,
            });
            if let Some(limits) = model.limits {
                entry["max_input_tokens"] = limits.input().into();
                entry["max_output_tokens"] = limits.output.into();
            }
            root.set(&format!("{PREFIX}{}", model.id), entry);
        }
        Ok(())
    })
}
