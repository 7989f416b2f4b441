//! OpenAI's Responses API, which Codex speaks. Outside a stream, its errors are those of [`openai`].

use std::time::SystemTime;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};

use super::llama_server::{EngineError, is_context_overflow};
use super::shared::ReplyExcerpt;
use super::{openai, sse};
use crate::api::json_bytes::{Rename, contains, last_value};
use crate::api::request::route::Route;
use crate::base::error::{Error, ErrorKind};
use crate::base::usage::TokenUsage;

/// How its paths start, after any `/v1`.
pub const PATH_PREFIX: &str = "/responses";
/// The key of a request's system prompt.
pub const INSTRUCTIONS: &str = "instructions";
/// The key of a request's messages.
pub const INPUT: &str = "input";
/// The key for the most tokens to generate.
pub const TOKEN_LIMIT: &str = "max_output_tokens";
/// The type of a message's part that is an image.
pub const IMAGE_PART: &str = "input_image";
/// Text that only the last event of a stream has.
pub const LAST_EVENT: &str = "\"response.completed\"";

const CREATED: &str = "response.created";
const IN_PROGRESS: &str = "response.in_progress";

/// The kind of work of a POST route in this dialect.
pub fn route_of(path: &str) -> Option<Route> {
    match path.strip_prefix("/v1").unwrap_or(path) {
        "/responses" => Some(Route::Chat),
        "/responses/input_tokens" => Some(Route::Template),
        _ => None,
    }
}

/// The event for an error of the gateway's.
pub fn error_event(error: &Error) -> Bytes {
    let is_retryable = matches!(error.kind, ErrorKind::Retryable(_));
    let code = if is_retryable { "server_error" } else { "invalid_request_error" };
    let details = openai::error_body(error).error;
    flat_error_event(code, &details.message, &details)
}

/// The event for an error of the engine's.
pub fn engine_error_event(error: EngineError, is_for_opencode: bool) -> Bytes {
    let code = if is_context_overflow(&error.object) {
        openai::CONTEXT_OVERFLOW
    } else if error.status.is_client_error() {
        "invalid_request_error"
    } else {
        "server_error"
    };
    let object = openai::engine_error_object(error, is_for_opencode);
    flat_error_event(code, &object["message"], &object)
}

/// The API's own error event, which is flat. It has an `error` object too, because OpenAI's SDK
/// raises an exception only for that.
fn flat_error_event(code: &str, message: &impl Serialize, error: &impl Serialize) -> Bytes {
    let data =
        json!({"type": "error", "code": code, "message": message, "param": null, "error": error});
    sse::named_event("error", &data)
}

/// Whether an event of this name says only that the stream is alive.
pub fn is_notice(event_name: &[u8]) -> bool {
    event_name == CREATED.as_bytes() || event_name == IN_PROGRESS.as_bytes()
}

/// The counts in a reply's `usage` object. Its `input_tokens` include those from the cache.
pub fn usage(reply: &ReplyExcerpt) -> Option<TokenUsage> {
    let reused_tokens = reply.value("cached_tokens")?;
    Some(TokenUsage {
        reused_tokens,
        read_tokens: reply.value::<u64>("input_tokens")?.saturating_sub(reused_tokens),
        generated_tokens: reply.value("output_tokens")?,
        generation_ms: reply.generation_ms(),
        ..TokenUsage::default()
    })
}

/// Whether a reply ends in a call of a tool.
pub fn has_tool_call(reply: &ReplyExcerpt) -> bool {
    contains(reply.tail, "\"call_id\":")
}

/// One stream to a client. It makes sure that the response is created once and keeps its id, even
/// if heartbeats came before the engine's first event, and that it fails as Codex expects.
#[derive(Default)]
pub struct ResponseStream {
    /// The id that the client has been given.
    id: Option<String>,
    /// From the engine's id to the client's, if the client got one before the engine chose its own.
    to_client_id: Option<Rename>,
}

impl ResponseStream {
    /// A heartbeat. It is an event, because Codex ignores comments, and the first creates the
    /// response, because OpenAI's SDK accepts nothing before that.
    pub fn heartbeat(&mut self) -> Bytes {
        let name = if self.id.is_none() { CREATED } else { IN_PROGRESS };
        response_event(name, self.response_object("in_progress"))
    }

    /// What the client gets for a chunk of whole events.
    pub fn map_events(&mut self, chunk: &[u8]) -> Bytes {
        let mut mapped = Vec::with_capacity(chunk.len());
        for event in sse::split(chunk) {
            if sse::name(event) == CREATED.as_bytes()
                && let Some(engine_id) = last_value::<String>(event, "id")
            {
                if let Some(client_id) = &self.id {
                    // A heartbeat has created the response already, so this event is left out.
                    self.to_client_id = Some(Rename::new("id", &engine_id, client_id));
                    continue;
                }
                self.id = Some(engine_id);
            }
            mapped.extend_from_slice(event);
            if let Some(failed) = self.failure_after(event) {
                mapped.extend_from_slice(&failed);
            }
        }
        match &self.to_client_id {
            Some(rename) => rename.apply(mapped.into()),
            None => mapped.into(),
        }
    }

    /// The `response.failed` that must follow `event` if that is an error, the engine's or the
    /// gateway's. OpenAI's SDK acts only on the error event, and Codex only on this one.
    fn failure_after(&mut self, event: &[u8]) -> Option<Bytes> {
        if !matches!(sse::name(event), b"error" | b"") {
            return None;
        }
        let data: Value = serde_json::from_slice(sse::data(event)).ok()?;
        let error = data.get("error")?;
        let is_client_error = matches!(error["code"].as_u64(), Some(400..500));
        // Codex compacts its context after the first, gives up after the second, and else retries.
        let code = if is_context_overflow(error) {
            openai::CONTEXT_OVERFLOW
        } else if is_client_error {
            "invalid_prompt"
        } else {
            "server_error"
        };
        let mut response = self.response_object("failed");
        response["error"] = json!({"code": code, "message": error["message"]});
        Some(response_event("response.failed", response))
    }

    /// An empty response with the client's id, which is made up now if there is none yet.
    fn response_object(&mut self, status: &str) -> Value {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let id = self.id.get_or_insert_with(|| format!("resp_{:x}", now.as_nanos()));
        json!({"id": id, "object": "response", "status": status, "output": []})
    }
}

fn response_event(name: &str, response: Value) -> Bytes {
    sse::named_event(name, &json!({"type": name, "response": response}))
}
