//! How Ollama writes streams, times and digests.

use std::convert::Infallible;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use ring::digest::{SHA256, digest};
use serde::Serialize;

use crate::api::reply::to_json;

/// The latest time that is written, in the year 9892. RFC 3339 has four digits for the year.
const LATEST: Duration = Duration::from_secs(250_000_000_000);

/// One line of a stream.
pub fn line(object: &impl Serialize) -> String {
    to_json(object) + "\n"
}

/// A streamed response, each of whose chunks is some whole lines.
pub fn stream(chunks: impl Stream<Item = String> + Send + 'static) -> Response {
    let headers = [
        (CONTENT_TYPE.as_str(), "application/x-ndjson"),
        (CACHE_CONTROL.as_str(), "no-cache"),
        // Otherwise nginx would hold the lines back.
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
}

/// A time in RFC 3339.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.clamp(UNIX_EPOCH, UNIX_EPOCH + LATEST)).to_string()
}

/// A duration in whole nanoseconds.
pub fn nanoseconds(millis: f64) -> u64 {
    (millis * 1e6) as u64
}

/// 64 hex digits that stand for `key`. Clients only show and compare them, so no file is read.
pub fn digest_of(key: &impl Serialize) -> String {
    let hash = digest(&SHA256, to_json(key).as_bytes());
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
