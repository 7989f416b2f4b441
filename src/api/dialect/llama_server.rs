//! llama-server's own routes, and what it adds to the requests and replies of every dialect.

use axum::http::StatusCode;
use serde_json::Value;

use super::shared::ReplyExcerpt;
use crate::api::json_bytes::{contains, last_value};
use crate::api::request::object::Object;
use crate::api::request::route::Route;
use crate::base::usage::TokenUsage;
use crate::llama::request_defaults;
use crate::llama::timings::Timings;

/// Its own key for the most tokens to generate.
pub const TOKEN_LIMIT: &str = "n_predict";
/// Its preferred key for the most tokens to think.
pub const REASONING_BUDGET: &str = "reasoning_budget_tokens";
/// The key with which a client sets the tag that starts the thinking.
pub const REASONING_START_TAG: &str = "reasoning_budget_start_tag";
/// An object of sampling options, for the dialects that have no keys for them.
pub const EXTRA_PARAMS: &str = "extra_params";
/// The keys that [`manages_its_slot`] reads.
pub const SLOT_KEYS: [&str; 3] = ["cache_prompt", "id_slot", "lora"];
/// The key that names the file in a request to save or restore a slot.
pub const SLOT_FILE: &str = "filename";
/// Text that only the last event of `/completion` and `/infill` has.
pub const LAST_EVENT: &str = "\"stop\":true";

/// The kind of work of one of llama-server's own POST routes.
pub fn route_of(path: &str) -> Option<Route> {
    match path {
        "/completion" => Some(Route::Completion),
        "/infill" => Some(Route::Infill),
        "/apply-template" => Some(Route::Template),
        "/tokenize" | "/detokenize" => Some(Route::Tokens),
        "/v1/chat/completions/control" => Some(Route::Control),
        "/props" => Some(Route::Props),
        "/lora-adapters" => Some(Route::Adapters),
        "/embedding" => Some(Route::Embeddings),
        "/rerank" | "/reranking" | "/v1/rerank" | "/v1/reranking" => Some(Route::Reranking),
        "/tts" => Some(Route::Speech),
        "/v1/systemone" => Some(Route::Decision),
        _ if path.starts_with("/slots/") => Some(Route::Slots),
        _ => None,
    }
}

/// Whether the client manages the slot itself, or changes what the slot's state means.
pub fn manages_its_slot(request: &Object) -> bool {
    request.get("cache_prompt") == Some("false")
        || request.scalar::<u64>("id_slot").is_some()
        || request.get("lora").is_some_and(|adapters| adapters != "[]")
}

/// Whether the engine takes `number` in a request's `field` to mean the value on its command line.
pub fn asks_for_default(field: &str, number: f64) -> bool {
    match field {
        request_defaults::TOKEN_LIMIT | request_defaults::REASONING_BUDGET => {
            number.trunc() == -1.0
        }
        "dry_base" => (number as f32) < 1.0,
        _ => false,
    }
}

/// Whether an event only reports how much of the prompt has been read.
pub fn is_progress(event: &[u8]) -> bool {
    contains(event, "\"prompt_progress\":")
}

/// The usage in a reply's `timings` object.
pub fn usage(reply: &ReplyExcerpt) -> Option<TokenUsage> {
    last_value::<Timings>(reply.tail, "timings").map(TokenUsage::from)
}

/// The `type` that the engine gives an error whose status is 500 or more.
pub fn server_error_type(status: StatusCode) -> Option<&'static str> {
    if status == StatusCode::NOT_IMPLEMENTED {
        Some("not_supported_error")
    } else if status.is_server_error() {
        Some("server_error")
    } else {
        None
    }
}

/// Whether an engine's `error` object says that the prompt is longer than the context.
pub fn is_context_overflow(error: &Value) -> bool {
    error["type"] == "exceed_context_size_error"
}

/// An error reply of the engine's, with the option named that its advice only describes.
pub fn with_option_named(reply: &[u8]) -> Option<Vec<u8>> {
    const ADVICE: &str = "increase the physical batch size";
    let end = memchr::memmem::find(reply, ADVICE.as_bytes())? + ADVICE.len();
    let option =
        b": set `ubatch-size` and `batch-size` in its section to the input's length or more";
    Some([&reply[..end], option, &reply[end..]].concat())
}

/// An error with which the engine has answered a request.
pub struct EngineError {
    pub status: StatusCode,
    /// The reply's `error` object, which has a `message`. Its other fields are passed on too.
    pub object: Value,
}

impl EngineError {
    /// Reads a reply's body. `None` if it has no error with a message.
    pub fn read(status: StatusCode, reply: &[u8]) -> Option<Self> {
        let named = with_option_named(reply);
        let mut reply: Value = serde_json::from_slice(named.as_deref().unwrap_or(reply)).ok()?;
        let object = reply.get_mut("error")?.take();
        object["message"].is_string().then_some(Self { status, object })
    }
}

#[test]
fn the_advice_to_raise_the_physical_batch_names_its_option() {
    let reply = br#"{"error":{"message":"input is too large to process. increase the physical batch size (current batch size: 512)"}}"#;
    let error = EngineError::read(StatusCode::INTERNAL_SERVER_ERROR, reply).unwrap();
    let message = error.object["message"].as_str().unwrap();
    assert!(message.contains("set `ubatch-size`") && message.ends_with("512)"), "{message}");
    assert_eq!(with_option_named(br#"{"error":{"message":"other"}}"#), None);
}
