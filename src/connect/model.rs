//! What a section's model can do, told from its options and files without loading it.

use crate::estimate;
use crate::llama::options::Options;
use crate::models::abilities::Abilities;

/// The most tokens that are set aside for an answer. Agents ask for no more.
const LONGEST_ANSWER: u64 = 32_000;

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
        let Abilities { sees, reasons, calls_tools } =
            Abilities::of(options, files, template_file)?;
        let limits = context.map(|context| Limits::new(context, options));
        Some(Self { id: id.to_owned(), limits, sees, reasons, calls_tools })
    }
}
