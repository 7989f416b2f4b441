//! The request that an engine gets for one to `/api/chat` or `/api/generate`.

use serde_json::json;

use super::context::{self, History};
use super::messages::{self, ClientMessage, Message};
use super::options::{self, Format};
use super::request::{BodyWriter, Envelope, Fields, Text, list};
use super::tool_calls::Tool;
use crate::base::error::Error;

const CHAT_KEYS: [&str; 3] = ["messages", "tools", "truncate"];
const GENERATE_KEYS: [&str; 8] =
    ["prompt", "system", "suffix", "images", "raw", "template", "context", "truncate"];

/// Which of the two routes a request is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Chat,
    Generate,
}

/// A request in OpenAI's terms, and what is needed to translate its answer.
pub struct Translation {
    pub path: &'static str,
    pub body: BodyWriter,
    /// Whether [`options::add_any_object`] is still to be called, once the server is known.
    pub wants_any_object: bool,
    /// `None` unless old messages may be dropped.
    pub weights: Option<Weights>,
    /// See [`options::top_logprobs`].
    pub top_logprobs: Option<usize>,
    /// `None` unless the answer has a `context`.
    pub history: Option<History>,
}

/// How much of a conversation is sent and how much is not, in bytes of text.
#[derive(Clone, Copy)]
pub struct Weights {
    pub kept: usize,
    pub dropped: usize,
}

/// Translates a request, without old messages that weigh `to_drop`. One that has nothing to answer
/// has no translation: it only loads or unloads its model.
pub fn translate(
    endpoint: Endpoint,
    body: &[u8],
    to_drop: usize,
) -> Result<(Envelope, Option<Translation>), Error> {
    let own_keys = if endpoint == Endpoint::Chat { &CHAT_KEYS[..] } else { &GENERATE_KEYS };
    let request = Fields::of_body(body, &[own_keys, &options::KEYS].concat())?;
    let envelope = request.envelope()?;
    let mut writer = BodyWriter::new(&envelope.model, body.len());
    writer.add("stream", &envelope.is_stream);
    if envelope.is_stream {
        // Only llama-server gives its counts unasked.
        writer.add("stream_options", &json!({"include_usage": true}));
    }
    options::add_sampling(&request, &mut writer)?;
    let translator = Translator { request: &request, writer, to_drop };
    let translation = match endpoint {
        Endpoint::Chat => translator.chat()?,
        Endpoint::Generate => translator.generate()?,
    };
    Ok((envelope, translation))
}

struct Translator<'a> {
    request: &'a Fields<'a>,
    writer: BodyWriter,
    to_drop: usize,
}

impl Translator<'_> {
    fn chat(mut self) -> Result<Option<Translation>, Error> {
        let mut messages = messages::translate(self.request.list("messages")?)?;
        if messages.is_empty() {
            return Ok(None);
        }
        let tools: Vec<Tool> = self.request.list("tools")?;
        if !tools.is_empty() {
            self.writer.add("tools", &tools);
        }
        let tools_weight = tools.iter().map(|tool| tool.function.get().len()).sum();
        self.conversation(&mut messages, tools_weight).map(Some)
    }

    fn generate(mut self) -> Result<Option<Translation>, Error> {
        let request = self.request;
        let prompt = request.text("prompt")?;
        let suffix = request.text("suffix")?;
        let system = request.text("system")?;
        let images = request.get("images")?;
        let has_images = !list::<Text>("images", images)?.is_empty();
        if prompt.is_none() && suffix.is_none() && !has_images {
            return Ok(None);
        }
        let earlier = context::decode(&request.get::<Vec<u32>>("context")?.unwrap_or_default())?;
        let is_raw = request.get("raw")? == Some(true);
        let has_template = has_plain_template(request)?;
        if is_raw && (system.is_some() || has_template || earlier.is_some()) {
            let cause = "raw mode does not support template, system, or context";
            return Err(Error::permanent(cause, "put all of it into `prompt`"));
        }
        if !is_raw && !has_template && suffix.is_none() {
            let mut messages: Vec<ClientMessage> = list("context", earlier.as_deref())?;
            if system.is_some() {
                messages.retain(|message| message.role != "system");
                messages.insert(0, said_by("system", system));
            }
            messages.push(ClientMessage { images, ..said_by("user", prompt) });
            let mut messages = messages::translate(messages)?;
            let translation = self.conversation(&mut messages, 0)?;
            return Ok(Some(Translation { history: Some(History::of(&messages)), ..translation }));
        }
        if has_images {
            let cause = "images need the model's own template";
            return Err(Error::permanent(cause, "leave out `raw`, `template` and `suffix`"));
        }
        let Some(suffix) = suffix else {
            self.writer.add("prompt", &prompt);
            return self.completion("/v1/completions").map(Some);
        };
        match prompt {
            Some(prompt) => self.writer.add("input_prefix", &prompt),
            None => self.writer.add("input_prefix", &""),
        }
        self.writer.add("input_suffix", &suffix);
        self.completion("/infill").map(Some)
    }

    /// Finishes a request that the model's template renders. `fixed_weight` is that of its tools.
    fn conversation(
        mut self,
        messages: &mut Vec<Message>,
        fixed_weight: usize,
    ) -> Result<Translation, Error> {
        let dropped = messages::drop_oldest(messages, self.to_drop);
        let kept = fixed_weight + messages.iter().map(|message| message.weight).sum::<usize>();
        self.writer.add("messages", messages);
        options::add_thinking(self.request, &mut self.writer)?;
        let format = Format::of(self.request)?;
        if let Some(Format::Schema(schema)) = format {
            options::add_schema(schema, &mut self.writer);
        }
        let top_logprobs = options::top_logprobs(self.request)?;
        if let Some(count) = top_logprobs {
            self.writer.add("logprobs", &true);
            // With 0 the engine would give no probabilities at all.
            self.writer.add("top_logprobs", &count.max(1));
        }
        let may_drop = self.request.get("truncate")? != Some(false);
        Ok(Translation {
            path: "/v1/chat/completions",
            body: self.writer,
            wants_any_object: matches!(format, Some(Format::AnyObject)),
            weights: may_drop.then_some(Weights { kept, dropped }),
            top_logprobs,
            history: None,
        })
    }

    /// Finishes a request whose text the model gets as it is.
    fn completion(mut self, path: &'static str) -> Result<Translation, Error> {
        if let Some(format) = Format::of(self.request)? {
            format.add_to_completion(&mut self.writer);
        }
        let top_logprobs = options::top_logprobs(self.request)?;
        if let Some(count) = top_logprobs {
            self.writer.add("logprobs", &count.max(1));
        }
        Ok(Translation {
            path,
            body: self.writer,
            wants_any_object: false,
            weights: None,
            top_logprobs,
            history: None,
        })
    }
}

fn said_by<'a>(role: &str, content: Option<Text<'a>>) -> ClientMessage<'a> {
    ClientMessage { role: role.to_owned(), content, ..ClientMessage::default() }
}

/// Whether the request has the template that passes the prompt on as it is. Any other is an error,
/// since templates are in Go's language and the engine's are in Jinja.
fn has_plain_template(request: &Fields) -> Result<bool, Error> {
    let Some(template) = request.text("template")? else {
        return Ok(false);
    };
    if template.escaped().replace(' ', "") != "{{.Prompt}}" {
        return Err(Error::permanent(
            "a request's `template` is not supported",
            "send the finished prompt with `raw`, or set `chat-template-file` in the section",
        ));
    }
    Ok(true)
}
