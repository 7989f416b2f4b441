//! Claude Code's `settings.json`, which holds the limits of one model.

use super::error::MergeError;
use super::json;
use super::setup::{KEY_VARIABLE, Setup};
use crate::platform::system::System;

/// The variables that name the model for the conversation itself.
pub const MAIN_MODELS: [&str; 4] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
];

/// The variables that name the model for side requests. The second is the older, and wins.
pub const SIDE_MODELS: [&str; 2] = ["ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_SMALL_FAST_MODEL"];

/// The command that prints the gateway's key, or `none`. Windows' has no `$` and no `%`, so that it
/// means the same to cmd and to Git's bash.
fn key_command(system: System) -> String {
    if system != System::Windows {
        return format!("printf %s \"${{{KEY_VARIABLE}:-none}}\"");
    }
    let key = format!("[Environment]::GetEnvironmentVariable('{KEY_VARIABLE}')");
    format!("powershell -NoProfile -Command \"(@({key}, 'none') -match '.')[0]\"")
}

/// Points Claude Code at the gateway, and at one of its models.
pub fn merge(setup: &Setup, text: &str) -> Result<String, MergeError> {
    json::edit(text, |root| {
        // Given no key at all, it asks for a login.
        root.set("apiKeyHelper", key_command(setup.system));
        let env = root.object("env")?;
        let model = setup.only_model(env.text(MAIN_MODELS[0]).as_deref());
        env.set("ANTHROPIC_BASE_URL", setup.url.as_str());
        for variable in MAIN_MODELS {
            env.set(variable, model.id.as_str());
        }
        let is_served = |variable| env.text(variable).is_some_and(|id| setup.find(&id).is_some());
        let [side_model, older_side_model] = SIDE_MODELS;
        if !is_served(side_model) {
            // Side requests then follow the conversation's model.
            env.set(side_model, "current");
        }
        if !is_served(older_side_model) {
            env.remove(older_side_model);
        }
        let context = model.limits.map(|limits| limits.context.to_string());
        let output = model.limits.map(|limits| limits.output.to_string());
        env.set_or_remove("CLAUDE_CODE_MAX_CONTEXT_TOKENS", context);
        env.set_or_remove("CLAUDE_CODE_MAX_OUTPUT_TOKENS", output);
        env.set_or_remove("CLAUDE_CODE_DISABLE_THINKING", (!model.reasons).then_some("1"));
        // The header changes the start of every prompt, so nothing of the last one is reused.
        env.set("CLAUDE_CODE_ATTRIBUTION_HEADER", "0");
        env.set("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "1");
        env.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        Ok(())
    })
}
