//! One request's timings, also from a model that writes what is not UTF-8.
//!
//! The engine answers such text with an error and no timings. A stream ends at the same token, but
//! has given the timings up to it.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::backend::upstream::{CallError, Upstream};
use crate::base::usage::TokenUsage;
use crate::llama::timings::Timings;

/// How long one request may take. It allows for a deep context on a slow machine.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// The error for an engine that does not say how long it took.
pub fn no_timings() -> CallError {
    CallError::Unsupported("its replies have no timings".to_owned())
}

/// A whole reply.
pub struct Reply {
    pub usage: TokenUsage,
    /// Whether most of its text repeats an earlier part of it.
    pub is_loop: bool,
}

/// Times a request without streaming. `None` if the engine has done the work, and then rejected
/// its own text.
pub async fn whole(engine: &Upstream, request: Value) -> Result<Option<Reply>, CallError> {
    match engine.call("/completion", Some(request), REQUEST_TIMEOUT).await {
        Ok(reply) => {
            let is_loop = is_loop(reply["content"].as_str().unwrap_or_default());
            Ok(Some(Reply { usage: timings(reply).ok_or_else(no_timings)?, is_loop }))
        }
        Err(CallError::Refused(message)) if message.starts_with("Failed to parse input") => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Times a streamed request. `None` if it has ended at its first token.
pub async fn streamed(
    engine: &Upstream,
    mut request: Value,
) -> Result<Option<TokenUsage>, CallError> {
    request["stream"] = json!(true);
    request["timings_per_token"] = json!(true);
    let exchange = async {
        let post = Request::post("/completion").header(CONTENT_TYPE, "application/json");
        let post = post.body(Bytes::from(request.to_string())).map_err(io::Error::other)?;
        let body = engine.ask(post).await.map_err(io::Error::other)?.into_body();
        Limited::new(body, 256 << 20).collect().await.map_err(io::Error::other)
    };
    let events =
        tokio::time::timeout(REQUEST_TIMEOUT, exchange).await.map_err(io::Error::from)??;
    Ok(last_timings(&String::from_utf8_lossy(&events.to_bytes())))
}

/// Whether most stretches of a few words in `text` have occurred in it before.
fn is_loop(text: &str) -> bool {
    let stretches = text.as_bytes().windows(32);
    let all = stretches.len();
    2 * stretches.collect::<HashSet<_>>().len() < all
}

fn last_timings(events: &str) -> Option<TokenUsage> {
    let mut data = events.lines().rev().filter_map(|line| line.strip_prefix("data: "));
    data.find_map(|event| timings(serde_json::from_str(event).ok()?))
}

fn timings(mut reply: Value) -> Option<TokenUsage> {
    serde_json::from_value::<Timings>(reply.get_mut("timings")?.take()).ok().map(TokenUsage::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_text_that_repeats_itself_is_a_loop() {
        assert!(is_loop(&format!("Well. {}", "It is a test of the code. ".repeat(15))));
        for text in ["", "short", &include_str!("material.txt")[..600]] {
            assert!(!is_loop(text), "{text}");
        }
    }

    #[test]
    fn a_stream_that_ends_in_an_error_has_the_timings_of_its_last_token() {
        let token = |count: u64| {
            let timings =
                json!({"prompt_n": 9, "prompt_ms": 3.0, "predicted_n": count, "predicted_ms": 8.0});
            format!("data: {}\n\n", json!({"content": "a", "timings": timings}))
        };
        let error = "data: {\"error\":{\"code\":500,\"message\":\"Failed to parse input\"}}\n\n";
        let events = [token(1), token(2), error.to_owned()].concat();
        assert_eq!(last_timings(&events).map(|usage| usage.generated_tokens), Some(2));
        assert!(last_timings(error).is_none());
    }
}
