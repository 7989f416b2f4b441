//! The `timings` object of llama-server's replies.

use serde::Deserialize;

use crate::base::usage::TokenUsage;

/// A request's tokens and times, by the engine's names for them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Timings {
    cache_n: u64,
    prompt_n: u64,
    prompt_ms: f64,
    predicted_n: u64,
    predicted_ms: f64,
    draft_n: u64,
    draft_n_accepted: u64,
}

impl From<Timings> for TokenUsage {
    fn from(timings: Timings) -> Self {
        Self {
            reused_tokens: timings.cache_n,
            read_tokens: timings.prompt_n,
            prompt_ms: timings.prompt_ms,
            generated_tokens: timings.predicted_n,
            generation_ms: timings.predicted_ms,
            drafted_tokens: timings.draft_n,
            accepted_tokens: timings.draft_n_accepted,
        }
    }
}
