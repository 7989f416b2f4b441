//! The types that the dialects' files have in common.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::sse;
use crate::api::json_bytes::last_value;

/// Where in a request the engine reads a sampling option.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldPlace {
    TopLevel,
    /// As the budget of Anthropic's `thinking` object.
    Thinking,
    /// Only inside `extra_params`, which older engines ignore.
    ExtraParams,
}

/// The start and the end of a reply, which is where its counts and its reason for stopping are.
pub struct ReplyExcerpt<'a> {
    pub first_chunk: &'a [u8],
    /// The last few chunks, joined.
    pub tail: &'a [u8],
    /// The time since the first chunk.
    pub duration: Duration,
}

impl ReplyExcerpt<'_> {
    /// The last value of `key`.
    pub fn value<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        last_value(self.tail, key).or_else(|| last_value(self.first_chunk, key))
    }

    /// Whether the last value of `key` is the string `word`.
    pub fn says(&self, key: &str, word: &str) -> bool {
        self.value::<String>(key).is_some_and(|value| value == word)
    }

    /// The time that generating took, in a dialect whose stream of named events starts with the
    /// first token. It is 0 for a reply that is not such a stream.
    pub fn generation_ms(&self) -> f64 {
        let is_stream = sse::split(self.first_chunk).any(|event| !sse::name(event).is_empty());
        if is_stream { self.duration.as_secs_f64() * 1000.0 } else { 0.0 }
    }
}
