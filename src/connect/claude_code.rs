//! Claude Code's `settings.json`, which holds the limits of one model.

use super::{KEY_VARIABLE, MergeError, Setup, json};

const MAIN_MODELS: [&str; 4] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
];

pub fn merge(setup: &Setup, text: &str) -> Result<String, MergeError> {
    json::edit(text, |root| {
        // Given no key at all, it asks for a login.
        root.set("apiKeyHelper", format!("printf %s \"${{{KEY_VARIABLE}:-none}}\""));
        let env = root.object("env")?;
        let model = setup.only_model(env.text(MAIN_MODELS[0]).as_deref());
        env.set("ANTHROPIC_BASE_URL", setup.url.as_str());
        for variable in MAIN_MODELS {
            env.set(variable, model.id.as_str());
        }
        // Side requests, which thus follow a change of model in the conversation.
        env.set("ANTHROPIC_DEFAULT_HAIKU_MODEL", "current");
        // The older name for that, and it would win.
        env.remove("ANTHROPIC_SMALL_FAST_MODEL");
        let (context, output) = model.limits.map(|it| (it.context, it.output)).unzip();
        env.set_or_remove("CLAUDE_CODE_MAX_CONTEXT_TOKENS", context.map(|it| it.to_string()));
        env.set_or_remove("CLAUDE_CODE_MAX_OUTPUT_TOKENS", output.map(|it| it.to_string()));
        env.set_or_remove("CLAUDE_CODE_DISABLE_THINKING", (!model.reasons).then_some("1"));
        // The header changes the start of every prompt, so nothing of the last one is reused.
        env.set("CLAUDE_CODE_ATTRIBUTION_HEADER", "0");
        env.set("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "1");
        env.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        Ok(())
    })
}
