//! Anthropic's Messages API, which Claude Code speaks.

use bytes::Bytes;
use serde_json::{Value, json};

use super::llama_server::{EngineError, asks_for_default};
use super::shared::{FieldPlace, ReplyExcerpt};
use super::sse;
use crate::api::reply::status_of;
use crate::api::request::object::Object;
use crate::api::request::route::Route;
use crate::api::types::error::{ErrorBody, ErrorDetails};
use crate::base::error::{Error, ErrorKind};
use crate::base::usage::TokenUsage;
use crate::llama::request_defaults::{REASONING_BUDGET, TEMPLATE_ARGUMENTS, TOKEN_LIMIT};

/// How its paths start, after any `/v1`.
pub const PATH_PREFIX: &str = "/messages";
/// The key of a request's system prompt.
pub const SYSTEM: &str = "system";
/// The key of the object that switches thinking on, and has its budget.
pub const THINKING: &str = "thinking";
/// The type of a message's part that is an image.
pub const IMAGE_PART: &str = "image";
/// A heartbeat is the API's own `ping` event.
pub const HEARTBEAT: &[u8] = b"event: ping\ndata: {\"type\":\"ping\"}\n\n";
/// Text that only the last event of a stream has.
pub const LAST_EVENT: &str = "\"message_stop\"";

/// The sampling options that the engine reads at the top of a request. It drops all others there.
const TOP_LEVEL_FIELDS: [&str; 5] =
    ["temperature", "top_p", "top_k", TEMPLATE_ARGUMENTS, TOKEN_LIMIT];

/// The kind of work of a POST route in this dialect.
pub fn route_of(path: &str) -> Option<Route> {
    match path {
        "/v1/messages" => Some(Route::Chat),
        "/v1/messages/count_tokens" => Some(Route::Template),
        _ => None,
    }
}

/// Where in a request the engine reads the sampling option `field`.
pub fn place_of(field: &str) -> FieldPlace {
    if TOP_LEVEL_FIELDS.contains(&field) {
        FieldPlace::TopLevel
    } else if field == REASONING_BUDGET {
        FieldPlace::Thinking
    } else {
        FieldPlace::ExtraParams
    }
}

/// Whether the engine takes `field` from its command line if a request leaves it out. A request
/// without `max_tokens` gets a fixed limit instead.
pub fn has_command_line_default(field: &str) -> bool {
    field != TOKEN_LIMIT
}

/// Whether a request decides its own budget for thinking. The engine reads a budget only where
/// thinking is `enabled`, and ignores any other type.
pub fn sets_thinking_budget(request: &Object) -> bool {
    let Some(thinking) = request.object(THINKING, &["type", "budget_tokens"]) else {
        return false;
    };
    let budget = thinking.scalar::<f64>("budget_tokens");
    thinking.scalar::<String>("type").as_deref() == Some("enabled")
        && !budget.is_some_and(|budget| asks_for_default(REASONING_BUDGET, budget))
}

/// The value of [`THINKING`] that sets a budget.
pub fn thinking_with(budget: &Value) -> Value {
    json!({"type": "enabled", "budget_tokens": budget})
}

/// The body for an error of the gateway's.
pub fn error_body(error: &Error) -> ErrorBody {
    let type_name = match error.kind {
        ErrorKind::Permanent | ErrorKind::AlreadyDone | ErrorKind::TooSlow => {
            "invalid_request_error"
        }
        ErrorKind::Unauthorized => "authentication_error",
        ErrorKind::Forbidden => "permission_error",
        ErrorKind::NotFound => "not_found_error",
        ErrorKind::TooLarge => "request_too_large",
        ErrorKind::Retryable(_) => "api_error",
    };
    ErrorBody {
        error: ErrorDetails::new(error, status_of(error).as_u16(), type_name),
        tag: Some("error".to_owned()),
    }
}

/// The event for an error of the gateway's. Anthropic's SDK ignores one without an `event:` line.
pub fn error_event(error: &Error) -> Bytes {
    sse::named_event("error", &error_body(error))
}

/// The event for an error of the engine's, with a type that Anthropic's SDK knows.
pub fn engine_error_event(error: EngineError) -> Bytes {
    let EngineError { status, mut object } = error;
    let type_name = if status.is_client_error() { "invalid_request_error" } else { "api_error" };
    object["type"] = type_name.into();
    sse::named_event("error", &json!({"type": "error", "error": object}))
}

/// Whether an event of this name says only that the stream is alive.
pub fn is_notice(event_name: &[u8]) -> bool {
    event_name == b"ping"
}

/// The counts in a reply's `usage` objects. Its `input_tokens` leave out those from the cache.
pub fn usage(reply: &ReplyExcerpt) -> Option<TokenUsage> {
    Some(TokenUsage {
        reused_tokens: reply.value("cache_read_input_tokens")?,
        read_tokens: reply.value("input_tokens")?,
        generated_tokens: reply.value("output_tokens")?,
        generation_ms: reply.generation_ms(),
        ..TokenUsage::default()
    })
}

/// Whether a reply ends in a call of a tool.
pub fn has_tool_call(reply: &ReplyExcerpt) -> bool {
    reply.says("stop_reason", "tool_use")
}
