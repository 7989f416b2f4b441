//! Cline's two files: the provider in use, and each provider's models.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::environment::Environment;
use super::error::MergeError;
use super::json::{self, Object};
use super::model::Model;
use super::setup::{Merge, NAME, Setup};

/// How to start it. It reads no key from a variable.
pub const ADVICE: &str = "Run `cline -P warmbunk`. If the gateway has a key, add `-k KEY` once.";
/// The key that names the provider with which Cline starts.
const PROVIDER_IN_USE: &str = "lastUsedProvider";

/// Where Cline's list of providers is, or would be.
pub fn config_path(environment: &Environment) -> PathBuf {
    if let Some(named) = (environment.variable)("CLINE_PROVIDER_SETTINGS_PATH") {
        return named;
    }
    let usual = || environment.folder("CLINE_DIR", ".cline").join("data");
    (environment.variable)("CLINE_DATA_DIR").unwrap_or_else(usual).join("settings/providers.json")
}

/// Cline's files, each with its edit. The providers come last, so that they never name a model
/// that is not described.
pub fn files(providers: PathBuf) -> Vec<(PathBuf, Merge)> {
    vec![(providers.with_file_name("models.json"), merge_models), (providers, merge_providers)]
}

/// The model that the gateway's entry in the list of providers names.
pub fn chosen_model(root: &Object) -> Option<String> {
    let entry = root.existing_object("providers")?.existing_object(NAME)?;
    entry.existing_object("settings")?.text("model")
}

/// Writes the gateway's address and the model to code with. A key that Cline has saved stays.
fn merge_providers(setup: &Setup, text: &str) -> Result<String, MergeError> {
    json::edit(text, |root| {
        let main = setup.only_model(chosen_model(&root).as_deref());
        set_version(&root);
        if setup.is_chosen || root.text(PROVIDER_IN_USE).is_none() {
            root.set(PROVIDER_IN_USE, NAME);
        }
        let entry = root.object("providers")?.object(NAME)?;
        let settings = entry.object("settings")?;
        settings.set("provider", NAME);
        settings.set("baseUrl", setup.openai_url());
        settings.set("model", main.id.as_str());
        // Cline demands a date here, and writes its own when it next saves the entry.
        if entry.text("updatedAt").is_none() {
            entry.set("updatedAt", "1970-01-01T00:00:00.000Z");
        }
        Ok(())
    })
}

/// Writes the gateway as a provider of the user's own, with all of its models.
fn merge_models(setup: &Setup, text: &str) -> Result<String, MergeError> {
    json::edit(text, |root| {
        set_version(&root);
        let entry = root.object("providers")?.object(NAME)?;
        entry.set("provider", json!({"name": NAME, "baseUrl": setup.openai_url()}));
        let models = setup.models.iter().map(|model| (model.id.clone(), describe(model)));
        entry.set("models", models.collect::<Map<_, _>>());
        Ok(())
    })
}

/// Gives a new file the version of Cline's format, without which Cline takes it for empty.
fn set_version(root: &Object) {
    if !root.keys().iter().any(|key| key == "version") {
        root.set("version", 1);
    }
}

/// One model's entry under the provider.
fn describe(model: &Model) -> Value {
    let mut entry = json!({
        "capabilities": ["streaming"],
        "supportsVision": model.sees,
        "supportsReasoning": model.reasons,
    });
    if let Some(limits) = model.limits {
        entry["contextWindow"] = limits.context.into();
        entry["maxInputTokens"] = limits.input().into();
        entry["maxTokens"] = limits.output.into();
    }
    entry
}
