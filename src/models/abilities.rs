//! What a section's model can do in a chat, told from its options and files without loading it.

use crate::estimate::Model;
use crate::gguf::{Header, Meta};
use crate::llama::options::Options;

/// Words that only the template of a model that thinks aloud has.
const THINKING: [&str; 6] =
    ["think>", "[THINK]", "enable_thinking", "reasoning_content", "reasoning_effort", "<|channel"];

/// What a client may offer its user with a model.
pub struct Abilities {
    /// Whether it takes images.
    pub sees: bool,
    pub reasons: bool,
    pub calls_tools: bool,
}

impl Abilities {
    /// Those of a section, or `None` if it does not chat. `template_file` is the text of
    /// `chat-template-file`.
    pub fn of(
        options: &Options,
        files: Option<&Model>,
        template_file: Option<&str>,
    ) -> Option<Self> {
        let header = files.map(|files| &*files.header);
        let embeds =
            |header: &Header| header.is_encoder() || header.number("pooling_type") > Some(0);
        if !options.is_for_chat() || header.is_some_and(embeds) {
            return None;
        }
        let template = (template_file.or(options.text("chat-template")))
            .or(header.map(|header| header.chat_template().unwrap_or_default()));
        let is_parsed = options.switch("skip-chat-parsing") != Some(true);
        let has_jinja = options.switch("jinja") != Some(false);
        let sees = match files {
            Some(files) => files.projector.as_deref().is_some_and(has_vision),
            None => options.text("mmproj").is_some_and(|path| !path.is_empty()),
        };
        Some(Self {
            sees: sees || options.text("mmproj-url").is_some_and(|url| !url.is_empty()),
            reasons: is_parsed && reasons(options, template.unwrap_or_default()),
            // An agent is useless without tools, so weights that are not here yet may try.
            calls_tools: is_parsed
                && has_jinja
                && template.is_none_or(|text| text.contains("tools")),
        })
    }
}

/// Whether a projector reads images. It may be for sound alone.
fn has_vision(projector: &Header) -> bool {
    let has = |key: &str| projector.metadata.get(key) == Some(&Meta::Number(1));
    has("clip.has_vision_encoder") || !has("clip.has_audio_encoder")
}

/// Whether the model thinks aloud before it answers.
fn reasons(options: &Options, template: &str) -> bool {
    let by_argument = || {
        let arguments = options.text("chat-template-kwargs")?;
        serde_json::from_str::<serde_json::Value>(arguments).ok()?["enable_thinking"].as_bool()
    };
    let by_template = || THINKING.iter().any(|word| template.contains(word));
    options.integer("reasoning-budget") != Some(0)
        && options.switch("reasoning").or_else(by_argument).unwrap_or_else(by_template)
}
