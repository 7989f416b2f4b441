//! Continue's `config.yaml`.

use yaml_rust2::Yaml;

use super::error::MergeError;
use super::model::Model;
use super::setup::{KEY_VARIABLE, NAME, Setup};
use super::yaml::{Document, quoted};

/// Replaces the gateway's entries in the list of models.
pub fn merge(setup: &Setup, text: &str) -> Result<String, MergeError> {
    let mut document = Document::parse(text)?;
    for (key, value) in [("name", NAME), ("version", "1.0.0"), ("schema", "v1")] {
        if document.get(key).is_none() {
            document.set(key, value)?;
        }
    }
    // Continue starts with the first.
    let listed = document.get("models").and_then(Yaml::as_vec).into_iter().flatten();
    let earlier = listed.filter(|entry| is_ours(entry)).find_map(|entry| entry["model"].as_str());
    let first = setup.only_model(earlier);
    let models =
        [first].into_iter().chain(setup.models.iter().filter(|model| model.id != first.id));
    let entries: String = models.map(|model| describe(setup, model)).collect();
    document.replace_items(Some("models"), is_ours, &entries)?;
    document.finish()
}

/// Whether warmbunk has written this entry.
fn is_ours(entry: &Yaml) -> bool {
    entry["name"].as_str().is_some_and(|name| name.ends_with(&format!(" ({NAME})")))
}

/// One model's entry in the list.
///
/// Continue picks a model for each role apart, so any role but `chat` could cause a swap. With no
/// model for edits, it uses the chat's.
fn describe(setup: &Setup, model: &Model) -> String {
    let mut capabilities = Vec::new();
    if model.calls_tools {
        capabilities.push("tool_use");
    }
    if model.sees {
        capabilities.push("image_input");
    }
    let mut lines = vec![
        format!("- name: {}", quoted(&format!("{} ({NAME})", model.id))),
        "  provider: openai".to_owned(),
        format!("  model: {}", quoted(&model.id)),
        format!("  apiBase: {}", quoted(&setup.openai_url())),
        format!("  apiKey: ${{{{ secrets.{KEY_VARIABLE} }}}}"),
        "  roles: [chat]".to_owned(),
        format!("  capabilities: [{}]", capabilities.join(", ")),
    ];
    if let Some(limits) = model.limits {
        lines.push("  defaultCompletionOptions:".to_owned());
        lines.push(format!("    contextLength: {}", limits.context));
        lines.push(format!("    maxTokens: {}", limits.output));
    }
    lines.join("\n") + "\n"
}
