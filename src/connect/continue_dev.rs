//! Continue's `config.yaml`.

use yaml_rust2::Yaml;

use super::model::Model;
use super::yaml::{Document, quoted};
use super::{KEY_VARIABLE, MergeError, NAME, Setup};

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
    let models = [first].into_iter().chain(setup.models.iter().filter(|it| it.id != first.id));
    let entries: String = models.map(|model| describe(setup, model)).collect();
    document.replace_items(Some("models"), is_ours, &entries)?;
    document.finish()
}

fn is_ours(entry: &Yaml) -> bool {
    entry["name"].as_str().is_some_and(|name| name.ends_with(&format!(" ({NAME})")))
}

/// Continue picks a model for each role apart, so any role but `chat` could cause a swap. With no
/// model for edits, it uses the chat's.
fn describe(setup: &Setup, model: &Model) -> String {
    let capabilities = [(model.calls_tools, "tool_use"), (model.sees, "image_input")];
    let capabilities: Vec<&str> = capabilities.iter().filter(|it| it.0).map(|it| it.1).collect();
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
