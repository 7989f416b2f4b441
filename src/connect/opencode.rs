//! OpenCode's `opencode.json`.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::environment::Environment;
use super::error::MergeError;
use super::json;
use super::model::Model;
use super::setup::{KEY_VARIABLE, NAME, PREFIX, Setup};

/// The key that names the model for titles.
pub const SIDE_MODEL: &str = "small_model";

/// Where OpenCode's config is, or would be.
pub fn config_path(environment: &Environment) -> PathBuf {
    if let Some(named) = (environment.variable)("OPENCODE_CONFIG") {
        return named;
    }
    let plain = environment.folder("XDG_CONFIG_HOME", ".config").join("opencode/opencode.json");
    // OpenCode reads both, and this one wins.
    let with_comments = plain.with_extension("jsonc");
    if (environment.exists)(&with_comments) { with_comments } else { plain }
}

/// Writes the gateway as a provider, with all of its models.
pub fn merge(setup: &Setup, text: &str) -> Result<String, MergeError> {
    json::edit(text, |root| {
        if root.text("$schema").is_none() {
            root.set("$schema", "https://opencode.ai/config.json");
        }
        if let Some(name) = setup.new_default(root.text("model").as_deref(), PREFIX) {
            root.set("model", name);
        }
        // Without one, a title goes to the conversation's own model. `current` would do worse:
        // the title is asked for first, when that name stands for another model or for none.
        if root.text(SIDE_MODEL).is_some_and(|name| setup.is_gone(&name, PREFIX)) {
            root.remove(SIDE_MODEL);
        }
        let provider = root.object("provider")?.object(NAME)?;
        provider.set("npm", "@ai-sdk/openai-compatible");
        provider.set("name", NAME);
        let options = provider.object("options")?;
        options.set("baseURL", setup.openai_url());
        if options.text("apiKey").is_none() {
            options.set("apiKey", format!("{{env:{KEY_VARIABLE}}}"));
        }
        let models = setup.models.iter().map(|model| (model.id.clone(), describe(model)));
        provider.set("models", models.collect::<Map<_, _>>());
        Ok(())
    })
}

/// One model's entry under the provider.
fn describe(model: &Model) -> Value {
    let input: &[&str] = if model.sees { &["text", "image"] } else { &["text"] };
    let mut entry = json!({
        "name": model.id,
        "tool_call": model.calls_tools,
        "reasoning": model.reasons,
        "attachment": model.sees,
        "modalities": {"input": input, "output": ["text"]},
    });
    if let Some(limits) = model.limits {
        entry["limit"] = json!({"context": limits.context, "output": limits.output});
    }
    entry
}
