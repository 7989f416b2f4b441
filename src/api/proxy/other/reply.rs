//! Another server's reply: what kind it is, whether it is complete, and the two changes to its body.

use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::response::Parts;
use bytes::Bytes;
use serde_json::{Value, json};

use crate::api::dialect::{has_last_event, sse};
use crate::api::json_bytes::{contains, last_value};
use crate::api::request::object::Object;

/// A shorter key, such as `x` or `none`, is a placeholder, and may be part of any message.
const SHORTEST_KEY: usize = 6;

/// A reply in any of the dialects has one of these keys. The last is that of `/completion`.
const REPLY_KEYS: [&str; 3] = ["id", "object", "tokens_predicted"];
/// The keys under which an event of Anthropic's dialect or of Responses holds the reply so far.
const WRAPPERS: [&str; 2] = ["message", "response"];

/// Whether a response is nothing that the gateway reads, such as audio or a page. It passes as it
/// comes, byte for byte, so that a client can play the start of it before the end is made.
pub fn is_opaque(response: &Parts) -> bool {
    let headers = &response.headers;
    let is_json = headers.get(CONTENT_TYPE).is_some_and(|kind| contains(kind.as_bytes(), "/json"));
    let is_read = is_json || sse::is_stream(headers) || response.status.as_u16() >= 400;
    !is_read || headers.get(CONTENT_ENCODING).is_some_and(|name| name != "identity")
}

/// Whether `chunk` has an event that can end a generation, in any of the ways that servers have.
pub fn ends_answer(chunk: &[u8]) -> bool {
    let marks = ["[DONE]", "event: error", "response.incomplete", "response.failed"];
    has_last_event(chunk)
        || marks.iter().any(|mark| contains(chunk, mark))
        || last_value::<String>(chunk, "finish_reason").is_some()
        || last_value::<Value>(chunk, "error").is_some_and(|error| !error.is_null())
        || last_value(chunk, "stop") == Some(true)
}

/// Gives a reply the section's name for the one that the server knows the model by.
///
/// Unlike `Rename`, it reads the JSON, because that name is a real one: a tool's arguments may have
/// it under the key `model` too.
pub struct ReplyName {
    /// Both as JSON strings.
    sent: String,
    section: String,
}

impl ReplyName {
    pub fn new(sent: &str, section: &str) -> Self {
        Self { sent: json!(sent).to_string(), section: json!(section).to_string() }
    }

    /// A chunk of whole events, or a whole reply, with the name replaced. Anything else stays.
    pub fn apply(&self, chunk: Bytes, is_stream: bool) -> Bytes {
        let names: Vec<&str> = if is_stream {
            sse::split(&chunk).filter_map(|event| self.find(sse::data(event))).collect()
        } else {
            Vec::from_iter(self.find(&chunk))
        };
        if names.is_empty() {
            return chunk;
        }
        let mut pieces = Vec::new();
        let mut done = 0;
        for name in names {
            let start = name.as_ptr().addr() - chunk.as_ptr().addr();
            pieces.extend([&chunk[done..start], self.section.as_bytes()]);
            done = start + name.len();
        }
        pieces.push(&chunk[done..]);
        pieces.concat().into()
    }

    /// The slice of `json` that names the model, if that is a reply in one of the dialects.
    fn find<'a>(&self, json: &'a [u8]) -> Option<&'a str> {
        if !contains(json, &self.sent) {
            return None;
        }
        let keys = [&["model"][..], &REPLY_KEYS, &WRAPPERS].concat();
        let outer = Object::read(str::from_utf8(json).ok()?, &keys).ok()?;
        let reply = WRAPPERS.iter().find_map(|key| outer.object(key, &keys)).unwrap_or(outer);
        REPLY_KEYS.iter().find_map(|key| reply.get(key))?;
        reply.get("model").filter(|name| *name == self.sent)
    }
}

/// `chunk` with asterisks in place of `key`.
pub fn hide_key(chunk: Bytes, key: &str) -> Bytes {
    if key.len() < SHORTEST_KEY || !contains(&chunk, key) {
        return chunk;
    }
    String::from_utf8_lossy(&chunk).replace(key, "***").into()
}

#[test]
fn only_the_replys_own_name_is_replaced() {
    let name = ReplyName::new("b", "far");
    let reply = r#"{"id":"1","content":[{"input":{"id":2,"model":"b"}}],"model": "b"}"#;
    assert_eq!(name.apply(reply.into(), false), reply.replace(": \"b\"", ": \"far\""));
    let events = "event: message_start\ndata: {\"message\":{\"id\":1,\"model\":\"b\"}}\n\n\
        : ping\n\ndata: {\"model\":\"b\",\"id\":1}\r\n\r\ndata: [DONE]\n\n";
    assert_eq!(name.apply(events.into(), true), events.replace("\"b\"", "\"far\""));
    for other in [r#"{"id":1,"model":"b-2026"}"#, r#"{"model":"b"}"#, r#"{"id":1,"model":"b","#] {
        assert_eq!(name.apply(other.into(), false), other);
    }
}
