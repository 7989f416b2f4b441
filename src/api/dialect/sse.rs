//! Server-sent events, in which every dialect streams: writing them, and splitting a stream.

use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use bytes::Bytes;
use memchr::memchr_iter;
use serde::Serialize;

use crate::api::reply::to_json;

/// The content type of a stream of events.
pub const MEDIA_TYPE: &str = "text/event-stream";

/// Whether a response with these headers is a stream of events.
pub fn is_stream(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(MEDIA_TYPE.as_bytes()))
}

/// An event that has only a `data:` line.
pub fn unnamed_event(data: &impl Serialize) -> Bytes {
    format!("data: {}\n\n", to_json(data)).into()
}

/// An event with an `event:` line.
pub fn named_event(name: &str, data: &impl Serialize) -> Bytes {
    format!("event: {name}\ndata: {}\n\n", to_json(data)).into()
}

/// The events in `chunk`, each with its blank line. The last may be unfinished.
pub fn split(mut chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if chunk.is_empty() {
            return None;
        }
        let mut line_ends = memchr_iter(b'\n', chunk).map(|at| at + 1);
        let end = line_ends.find(|end| ends_event(&chunk[..*end])).unwrap_or(chunk.len());
        let (event, rest) = chunk.split_at(end);
        chunk = rest;
        Some(event)
    })
}

/// Whether `bytes` end in the blank line that closes an event.
pub fn ends_event(bytes: &[u8]) -> bool {
    bytes.ends_with(b"\n\n") || bytes.ends_with(b"\r\n\r\n")
}

fn lines(event: &[u8]) -> impl Iterator<Item = &[u8]> {
    event.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
}

/// Whether an event has only comments, as the engine's ping has.
pub fn is_comment(event: &[u8]) -> bool {
    let event = event.trim_ascii_start();
    event.is_empty() || (event.starts_with(b":") && lines(event).all(|line| line.starts_with(b":")))
}

/// The value of an event's `event:` line, or nothing.
pub fn name(event: &[u8]) -> &[u8] {
    let first = lines(event).find(|line| !line.starts_with(b":")).unwrap_or_default();
    first.strip_prefix(b"event:").unwrap_or_default().trim_ascii()
}

/// The value of an event's `data:` line, or nothing.
pub fn data(event: &[u8]) -> &[u8] {
    lines(event).find_map(|line| line.strip_prefix(b"data:")).unwrap_or_default().trim_ascii()
}
