//! Zed's `settings.json`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::environment::Environment;
use super::error::MergeError;
use super::json::{self, Object};
use super::model::Model;
use super::setup::{NAME, Setup};
use crate::estimate::advice::AGENT_CONTEXT;
use crate::platform::system::System;

/// How to start it. It offers a provider's models only once it has some key for it.
pub const ADVICE: &str = "Start Zed with WARMBUNK_API_KEY set, or enter a key under warmbunk in \
    its agent's settings. If the gateway has no key, any word will do.";
/// The key under `agent` that names the model to code with.
pub const MAIN_MODEL: &str = "default_model";
/// The keys under `agent` that name the models for titles, commit messages and inline edits.
/// Without them, Zed uses the main model.
pub const SIDE_MODELS: [&str; 3] =
    ["thread_summary_model", "commit_message_model", "inline_assistant_model"];

/// Where Zed's settings are, or would be.
pub fn config_path(environment: &Environment) -> PathBuf {
    let folder = match System::THIS {
        System::Linux => environment.folder("XDG_CONFIG_HOME", ".config").join("zed"),
        System::MacOs => environment.home.join(".config/zed"),
        System::Windows => environment.folder("APPDATA", "AppData/Roaming").join("Zed"),
    };
    folder.join("settings.json")
}

/// Writes the gateway as an OpenAI-compatible provider, with all of its models.
pub fn merge(setup: &Setup, text: &str) -> Result<String, MergeError> {
    json::edit(text, |root| {
        let provider = root.object("language_models")?.object("openai_compatible")?.object(NAME)?;
        provider.set("api_url", setup.openai_url());
        provider.set("available_models", setup.models.iter().map(describe).collect::<Vec<_>>());

        let agent = root.object("agent")?;
        let is_gone = |key| chosen_model(&agent, key).is_some_and(|id| setup.find(&id).is_none());
        if setup.is_chosen || agent.existing_object(MAIN_MODEL).is_none() || is_gone(MAIN_MODEL) {
            let main = agent.object(MAIN_MODEL)?;
            main.set("provider", NAME);
            main.set("model", setup.main.id.as_str());
        }
        for key in SIDE_MODELS {
            if is_gone(key) {
                agent.remove(key);
            }
        }
        Ok(())
    })
}

/// The gateway's model that `key` of the `agent` settings names, if it names one.
pub fn chosen_model(agent: &Object, key: &str) -> Option<String> {
    let choice = agent.existing_object(key)?;
    if choice.text("provider")? != NAME {
        return None;
    }
    choice.text("model")
}

/// One model's entry under the provider.
fn describe(model: &Model) -> Value {
    let mut entry = json!({
        "name": model.id,
        // This is the context. Zed refuses a model without it.
        "max_tokens": model.limits.map_or(AGENT_CONTEXT, |limits| limits.context),
        // The first four must be there together.
        "capabilities": {
            "tools": model.calls_tools,
            "images": model.sees,
            "parallel_tool_calls": false,
            "prompt_cache_key": false,
            // It then sends earlier thoughts back as `reasoning_content`, as templates expect.
            "interleaved_reasoning": model.reasons,
        },
    });
    if let Some(limits) = model.limits {
        entry["max_output_tokens"] = limits.output.into();
    }
    entry
}
