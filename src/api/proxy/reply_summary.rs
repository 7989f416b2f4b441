//! What a reply says of itself, read from the little of it that is kept while it passes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use memchr::memmem;
use serde::de::DeserializeOwned;

use crate::api::dialect::sse;
use crate::base::usage::TokenUsage;
use crate::llama::timings::Timings;

/// A stream ends in its finish reason, its usage and a last word.
const LAST_CHUNKS: usize = 4;

#[derive(Default)]
pub struct ReplySummary {
    first: Option<(Bytes, Instant)>,
    last: VecDeque<Bytes>,
}

impl ReplySummary {
    /// Takes a chunk of the answer. A chunk of nothing but pings and progress events is none.
    pub fn push(&mut self, chunk: &Bytes) {
        if chunk.is_empty() {
            return;
        }
        if self.first.is_none() {
            self.first = Some((chunk.clone(), Instant::now()));
        }
        if self.last.len() == LAST_CHUNKS {
            self.last.pop_front();
        }
        self.last.push_back(chunk.clone());
    }

    pub fn began(&self) -> Option<Instant> {
        self.first.as_ref().map(|(_, moment)| *moment)
    }

    pub fn has_last_event(&self) -> bool {
        let marks = ["data: [DONE]", "\"message_stop\"", "\"response.completed\"", "\"stop\":true"];
        let has =
            |chunk: &Bytes| marks.iter().any(|mark| memmem::find(chunk, mark.as_bytes()).is_some());
        self.last.iter().any(has)
    }

    /// For a reply without timings, such as embeddings.
    pub fn usage(&self) -> Option<TokenUsage> {
        let count = |key| {
            self.last
                .iter()
                .rev()
                .chain(self.first.iter().map(|it| &it.0))
                .find_map(|chunk| last_value(chunk, key))
        };
        Some(TokenUsage {
            read_tokens: count("prompt_tokens")?,
            generated_tokens: count("completion_tokens").unwrap_or(0),
            ..TokenUsage::default()
        })
    }

    /// Its timings, and whether it ends in a tool call.
    pub fn read(&self) -> (Option<TokenUsage>, bool) {
        let Some((first, began)) = &self.first else {
            return (None, false);
        };
        let tail = self.last.iter().map(|chunk| &chunk[..]).collect::<Vec<_>>().concat();
        let says = |key, word: &str| {
            let value = last_value::<String>(&tail, key).or_else(|| last_value(first, key));
            value.is_some_and(|value| value == word)
        };
        let has_called_tool = says("finish_reason", "tool_calls")
            || says("stop_reason", "tool_use")
            || memmem::find(&tail, b"\"call_id\":").is_some();
        (
            last_value::<Timings>(&tail, "timings")
                .map(TokenUsage::from)
                .or_else(|| from_usage(first, &tail, began.elapsed())),
            has_called_tool,
        )
    }
}

/// Anthropic's dialect has no timings, nor Responses on older builds. But their streams start with
/// the first token.
fn from_usage(first: &[u8], tail: &[u8], streamed_for: Duration) -> Option<TokenUsage> {
    let count = |key| last_value::<u64>(tail, key).or_else(|| last_value(first, key));
    let (input, cached) = (count("input_tokens")?, count("cached_tokens"));
    let is_stream = sse::split(first).any(|event| !sse::name(event).is_empty());
    Some(TokenUsage {
        reused_tokens: cached.or_else(|| count("cache_read_input_tokens"))?,
        // Only in Responses does the input include what was cached.
        read_tokens: input.saturating_sub(cached.unwrap_or(0)),
        generated_tokens: count("output_tokens")?,
        generation_ms: if is_stream { streamed_for.as_secs_f64() * 1000.0 } else { 0.0 },
        ..TokenUsage::default()
    })
}

/// Inside a JSON string every quote is escaped, so a model's own text cannot match.
pub fn last_value<T: DeserializeOwned>(json: &[u8], key: &str) -> Option<T> {
    let marker = format!("\"{key}\":");
    let value = &json[memmem::rfind(json, marker.as_bytes())? + marker.len()..];
    T::deserialize(&mut serde_json::Deserializer::from_slice(value)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(chunks: &[&'static str]) -> ReplySummary {
        let mut digest = ReplySummary::default();
        chunks.iter().for_each(|chunk| digest.push(&Bytes::from_static(chunk.as_bytes())));
        digest
    }

    #[test]
    fn timings_are_found_across_chunks_and_not_in_the_answer() {
        let found = digest(&["{\"timi", "ngs\": {\"cache_n\": 7, \"x\": 1}}\n\n", "data: [DONE]"]);
        assert_eq!(found.read().0.unwrap().reused_tokens, 7);
        assert_eq!(digest(&[r#"{"content": "\"timings\": {\"cache_n\": 7}"}"#]).read().0, None);
    }

    #[test]
    fn anthropics_usage_stands_in() {
        let start =
            r#"event: a\ndata: {"cache_read_input_tokens":9,"input_tokens":3,"output_tokens":0}"#;
        let found = digest(&[start, "1", "2", "3", r#"{"output_tokens":5}"#]).read().0.unwrap();
        assert_eq!((found.reused_tokens, found.read_tokens, found.generated_tokens), (9, 3, 5));
    }

    #[test]
    fn a_tool_call_is_known_in_every_dialect() {
        for (reply, has_called_tool) in [
            (r#"{"finish_reason":null} {"finish_reason":"tool_calls"} {"usage":{}}"#, true),
            (r#"{"finish_reason":"stop","content":"\"finish_reason\":\"tool_calls\""}"#, false),
            (r#"{"stop_reason": "tool_use"}"#, true),
            (r#"{"output":[{"type":"function_call","call_id":"x"}]}"#, true),
        ] {
            assert_eq!(digest(&[reply]).read().1, has_called_tool, "{reply}");
        }
    }
}
