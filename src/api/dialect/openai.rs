//! OpenAI's API: chat completions, completions, embeddings and audio.

use axum::http::HeaderMap;
use axum::http::header::USER_AGENT;
use bytes::Bytes;
use serde_json::{Value, json};

use super::llama_server::{EngineError, is_context_overflow};
use super::shared::ReplyExcerpt;
use super::sse;
use crate::api::reply::{status_of, to_json};
use crate::api::request::route::Route;
use crate::api::types::error::{ErrorBody, ErrorDetails};
use crate::base::error::{Error, ErrorKind};
use crate::base::usage::TokenUsage;

// The keys of a request that hold its prompt. Other dialects have taken them over.
pub const TOOLS: &str = "tools";
pub const MESSAGES: &str = "messages";
pub const PROMPT: &str = "prompt";

// The types of the parts of a message that are not text.
pub const IMAGE_PART: &str = "image_url";
pub const AUDIO_PART: &str = "input_audio";

/// The newer key for the most tokens to generate.
pub const TOKEN_LIMIT: &str = "max_completion_tokens";
/// A heartbeat is a comment, which every client skips.
pub const HEARTBEAT: &[u8] = b": keep-alive\n\n";
/// Text that only the last event of a stream has.
pub const LAST_EVENT: &str = "data: [DONE]";
/// The code of the error after which agents compact their context.
pub const CONTEXT_OVERFLOW: &str = "context_length_exceeded";

/// The kind of work of a POST route in this dialect.
pub fn route_of(path: &str) -> Option<Route> {
    match path.strip_prefix("/v1").unwrap_or(path) {
        "/chat/completions" => Some(Route::Chat),
        "/completions" => Some(Route::Completion),
        "/chat/completions/input_tokens" => Some(Route::Template),
        "/embeddings" => Some(Route::Embeddings),
        "/audio/transcriptions" => Some(Route::Transcription),
        "/audio/speech" => Some(Route::Speech),
        _ => None,
    }
}

/// The body for an error of the gateway's, with the types that llama-server uses.
pub fn error_body(error: &Error) -> ErrorBody {
    let type_name = match error.kind {
        ErrorKind::Permanent
        | ErrorKind::AlreadyDone
        | ErrorKind::TooLarge
        | ErrorKind::TooSlow => "invalid_request_error",
        ErrorKind::Unauthorized => "authentication_error",
        ErrorKind::Forbidden => "permission_error",
        ErrorKind::NotFound => "not_found_error",
        ErrorKind::Retryable(_) => "unavailable_error",
    };
    ErrorBody { error: ErrorDetails::new(error, status_of(error).as_u16(), type_name), tag: None }
}

/// The event for an error of the gateway's.
pub fn error_event(error: &Error) -> Bytes {
    sse::unnamed_event(&error_body(error))
}

/// The message for an error of the gateway's on the realtime WebSocket.
pub fn realtime_error(error: &Error) -> String {
    to_json(&ErrorBody { tag: Some("error".to_owned()), ..error_body(error) })
}

/// The event for an error of the engine's.
pub fn engine_error_event(error: EngineError, is_for_opencode: bool) -> Bytes {
    sse::unnamed_event(&json!({"error": engine_error_object(error, is_for_opencode)}))
}

/// An engine's `error` object as a stream carries it. OpenCode compacts its context and goes on
/// only if the message of an overflow is itself the JSON of an error.
pub fn engine_error_object(error: EngineError, is_for_opencode: bool) -> Value {
    let mut object = error.object;
    if is_for_opencode && is_context_overflow(&object) {
        let inner = json!({"code": CONTEXT_OVERFLOW, "message": object["message"]});
        object["message"] = json!({"type": "error", "error": inner}).to_string().into();
    }
    object
}

/// Whether a request with these headers comes from OpenCode.
pub fn is_from_opencode(headers: &HeaderMap) -> bool {
    headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"opencode"))
}

/// The counts in a reply's `usage` object, which has no times. `count` finds the value of a key.
pub fn untimed_usage(count: impl Fn(&str) -> Option<u64>) -> Option<TokenUsage> {
    Some(TokenUsage {
        read_tokens: count("prompt_tokens")?,
        generated_tokens: count("completion_tokens").unwrap_or(0),
        ..TokenUsage::default()
    })
}

/// Whether a reply ends in a call of a tool.
pub fn has_tool_call(reply: &ReplyExcerpt) -> bool {
    reply.says("finish_reason", "tool_calls")
}
