//! What a section's model can do, told from its options and files without loading it.

use crate::estimate;
use crate::gguf::{Header, Meta};
use crate::llama::options::Options;

/// The most tokens that are set aside for an answer. Agents ask for no more.
const LONGEST_ANSWER: u64 = 32_000;
/// Words that only the template of a model that thinks aloud has.
const THINKING: [&str; 6] =
    ["think>", "[THINK]", "enable_thinking", "reasoning_content", "reasoning_effort", "<|channel"];

/// A model's limits, in tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The most for one request: prompt and answer together.
    pub context: u64,
    /// The most for an answer.
    pub output: u64,
}

impl Limits {
    /// Chooses the answer's share of `context`. Clients set it aside, so it must leave room for a prompt.
    fn new(context: u64, options: &Options) -> Self {
        let written = options.integer("n-predict").and_then(|count| u64::try_from(count).ok());
        let output = match written.filter(|tokens| *tokens > 0) {
            Some(tokens) => tokens.min(context / 2),
            None => LONGEST_ANSWER.min(context / 4),
        };
        Self { context, output }
    }

    /// The most for a prompt.
    pub fn input(self) -> u64 {
        self.context - self.output
    }
}

/// A chat model, with what clients want to know of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub id: String,
    /// `None` until its weights are downloaded, if it sets no `ctx-size`.
    pub limits: Option<Limits>,
    /// Whether it takes images.
    pub sees: bool,
    pub reasons: bool,
    pub calls_tools: bool,
}

impl Model {
    /// Describes a section, or returns `None` if it does not chat.
    /// `template_file` is the text of `chat-template-file`.
    pub fn of(
        id: &str,
        options: &Options,
        files: Option<&estimate::Model>,
        template_file: Option<&str>,
        context: Option<u64>,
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
            id: id.to_owned(),
            limits: context.map(|context| Limits::new(context, options)),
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
