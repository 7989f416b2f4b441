//! What a reply says of itself, read from the little of it that is kept while it passes.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;

use crate::api::dialect;
use crate::api::dialect::openai;
use crate::api::dialect::shared::ReplyExcerpt;
use crate::api::json_bytes::last_value;
use crate::base::usage::TokenUsage;

/// How many chunks are kept of a reply's end. A stream's finish reason, its usage and its last
/// event may each have their own.
const LAST_CHUNKS: usize = 4;

/// The first chunk of a reply and its last few.
#[derive(Default)]
pub struct ReplySummary {
    /// The first chunk, and when it came.
    first: Option<(Bytes, Instant)>,
    last: VecDeque<Bytes>,
}

/// What a complete answer says of its work and its end.
#[derive(Default)]
pub struct AnswerReport {
    pub usage: Option<TokenUsage>,
    pub has_tool_call: bool,
}

impl ReplySummary {
    /// Adds a chunk of the answer. The caller leaves out those that have only pings and progress.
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

    pub fn first_chunk_at(&self) -> Option<Instant> {
        self.first.as_ref().map(|(_, moment)| *moment)
    }

    pub fn last_chunks(&self) -> impl Iterator<Item = &[u8]> {
        self.last.iter().map(|chunk| &chunk[..])
    }

    /// Whether the event that ends a stream has come.
    pub fn has_last_event(&self) -> bool {
        self.last.iter().any(|chunk| dialect::has_last_event(chunk))
    }

    /// The token counts of a reply that has no timings, such as one with embeddings.
    pub fn untimed_usage(&self) -> Option<TokenUsage> {
        openai::untimed_usage(|key| {
            let first = self.first.iter().map(|(chunk, _)| chunk);
            self.last.iter().rev().chain(first).find_map(|chunk| last_value(chunk, key))
        })
    }

    /// Reads an answer that is complete.
    pub fn report(&self) -> AnswerReport {
        let Some((first_chunk, began)) = &self.first else {
            return AnswerReport::default();
        };
        let tail = self.last_chunks().collect::<Vec<_>>().concat();
        let excerpt = ReplyExcerpt { first_chunk, tail: &tail, duration: began.elapsed() };
        AnswerReport {
            usage: dialect::usage(&excerpt),
            has_tool_call: dialect::has_tool_call(&excerpt),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(chunks: &[&'static str]) -> AnswerReport {
        let mut summary = ReplySummary::default();
        for chunk in chunks {
            summary.push(&Bytes::from_static(chunk.as_bytes()));
        }
        summary.report()
    }

    #[test]
    fn timings_are_found_across_chunks_and_not_in_the_answer() {
        let found = report(&["{\"timi", "ngs\": {\"cache_n\": 7, \"x\": 1}}\n\n", "data: [DONE]"]);
        assert_eq!(found.usage.unwrap().reused_tokens, 7);
        assert_eq!(report(&[r#"{"content": "\"timings\": {\"cache_n\": 7}"}"#]).usage, None);
    }

    #[test]
    fn anthropics_usage_stands_in() {
        let start =
            r#"event: a\ndata: {"cache_read_input_tokens":9,"input_tokens":3,"output_tokens":0}"#;
        let found = report(&[start, "1", "2", "3", r#"{"output_tokens":5}"#]).usage.unwrap();
        assert_eq!((found.reused_tokens, found.read_tokens, found.generated_tokens), (9, 3, 5));
    }

    #[test]
    fn a_tool_call_is_known_in_every_dialect() {
        for (reply, has_tool_call) in [
            (r#"{"finish_reason":null} {"finish_reason":"tool_calls"} {"usage":{}}"#, true),
            (r#"{"finish_reason":"stop","content":"\"finish_reason\":\"tool_calls\""}"#, false),
            (r#"{"stop_reason": "tool_use"}"#, true),
            (r#"{"output":[{"type":"function_call","call_id":"x"}]}"#, true),
        ] {
            assert_eq!(report(&[reply]).has_tool_call, has_tool_call, "{reply}");
        }
    }
}
