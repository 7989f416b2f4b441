//! Whether a model's tool calls come back as calls: the request that tries it, the verdict on the
//! reply, and the record of that in the state folder.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backend::llama::invocation::Invocation;
use crate::catalog::files::Files;
use crate::models::paths;
use crate::state::stamp::{Stamp, fingerprint};
use crate::state::store::{Store, Stored};

const TOOL: &str = "get_weather";
/// The most tokens for the answer. It leaves a model room to think first.
pub const TOKEN_LIMIT: u64 = 2048;

/// Parts of the names of the options that shape a prompt, or how an answer is parsed.
const SHAPING_OPTIONS: [&str; 9] = [
    "chat-",
    "control-vector",
    "grammar",
    "jinja",
    "json-schema",
    "lora",
    "override-kv",
    "reasoning",
    "special",
];

/// How a request that needs a tool was answered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Called,
    /// The model wrote a call, and the engine did not recognise it.
    CameAsText,
    NoCall,
    /// The engine does not take tools with this template or these options.
    Refused,
}

impl Stored for Verdict {
    const FOLDER: &str = "tool-calls";
    const FORMAT: u32 = 1;
}

impl Verdict {
    /// Judges the reply to [`request`]. `None` if that ended before it could tell.
    pub fn of_reply(reply: &Value) -> Option<Self> {
        let choice = &reply["choices"][0];
        let function = &choice["message"]["tool_calls"][0]["function"];
        let arguments = function["arguments"].as_str().unwrap_or_default();
        let has_arguments =
            serde_json::from_str(arguments).is_ok_and(|json: Value| json.is_object());
        let text = text_of(reply);
        if function["name"] == TOOL && has_arguments {
            Some(Self::Called)
        } else if text.contains(TOOL) && text.contains(['{', '(', '<']) {
            Some(Self::CameAsText)
        } else if choice["finish_reason"] == "length" && text.is_empty() || choice.is_null() {
            None
        } else {
            Some(Self::NoCall)
        }
    }

    /// Judges an error in place of the reply. `None` if it has nothing to do with tools.
    pub fn of_error(message: &str) -> Option<Self> {
        if message.contains("Failed to parse") {
            return Some(Self::CameAsText);
        }
        let marks = ["--jinja", "Unable to generate parser", "Jinja Exception"];
        marks.iter().any(|mark| message.contains(mark)).then_some(Self::Refused)
    }

    /// What has happened, as a clause.
    pub fn description(self) -> &'static str {
        match self {
            Self::Called => "its call came back as a tool call",
            Self::CameAsText => "its call came back as text",
            Self::NoCall => "it answered without calling the tool",
            Self::Refused => "the engine refused the request with tools",
        }
    }
}

/// A chat request that can only be answered with its one tool. As agents do, it leaves the choice
/// to the model: a forced call would hide the fault.
pub fn request(model: &str) -> Value {
    let city = json!({"type": "string", "description": "The city's name"});
    json!({
        "model": model,
        "messages": [{"role": "user", "content": "What is the weather in Paris right now? Use the tool."}],
        "tools": [{"type": "function", "function": {
            "name": TOOL,
            "description": "Get the current weather in a city",
            "parameters": {"type": "object", "properties": {"city": city}, "required": ["city"]},
        }}],
        "temperature": 0,
        "max_tokens": TOKEN_LIMIT,
    })
}

/// The text of a reply, without its reasoning.
pub fn text_of(reply: &Value) -> &str {
    reply["choices"][0]["message"]["content"].as_str().unwrap_or_default().trim()
}

/// The verdict on these weights with this engine and template, if they have been tried.
pub fn stored_verdict(store: &Store, invocation: &Invocation, files: &Files) -> Option<Verdict> {
    store.read(&record_name(invocation, files))
}

/// Keeps a verdict, and returns whether that worked.
pub fn store_verdict(
    store: &Store,
    invocation: &Invocation,
    files: &Files,
    verdict: Verdict,
) -> bool {
    store.cache(&record_name(invocation, files), &verdict)
}

/// The record's file name: a hash of all that decides the verdict. The context's size and the
/// place of the layers do not, so tuning keeps it.
fn record_name(invocation: &Invocation, files: &Files) -> String {
    let mut options = invocation.effective_options();
    options.retain(|flag| SHAPING_OPTIONS.iter().any(|part| flag.key().contains(part)));
    let stamps: Vec<_> = paths::inputs(&options).map(|path| Stamp::of(Path::new(path))).collect();
    let key = (files.weights_id, invocation.engine.build, options.args(), stamps);
    format!("{:016x}.json", fingerprint(&key))
}

#[test]
fn a_reply_is_judged_by_where_the_call_stands() {
    let call =
        |arguments| json!({"tool_calls": [{"function": {"name": TOOL, "arguments": arguments}}]});
    let text = |content: &str| json!({"content": content, "reasoning_content": "get_weather()"});
    for (message, finish_reason, expected) in [
        (call(r#"{"city":"Paris"}"#), "tool_calls", Some(Verdict::Called)),
        (call(r#"{"city":"Pa"#), "length", None),
        (text(r#"<tool_call>[{"name": "get_weather"}]"#), "stop", Some(Verdict::CameAsText)),
        (text("I could use get_weather."), "stop", Some(Verdict::NoCall)),
        (text("It is sunny, sunny, sunny"), "length", Some(Verdict::NoCall)),
        (text(""), "length", None),
    ] {
        let reply = json!({"choices": [{"message": message, "finish_reason": finish_reason}]});
        assert_eq!(Verdict::of_reply(&reply), expected, "{reply}");
    }
    assert_eq!(Verdict::of_reply(&json!("not a reply")), None);
}
