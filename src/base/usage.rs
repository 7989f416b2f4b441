//! The tokens and the time that one request took, whichever server answered in whichever dialect.

/// What a reply says of its own work. A figure that it does not give is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TokenUsage {
    /// The prompt's tokens that came from the cache.
    pub reused_tokens: u64,
    /// The prompt's other tokens, which had to be read.
    pub read_tokens: u64,
    /// The time that reading them took.
    pub prompt_ms: f64,
    pub generated_tokens: u64,
    pub generation_ms: f64,
    /// The tokens that speculative decoding proposed.
    pub drafted_tokens: u64,
    /// Those of them that the model kept.
    pub accepted_tokens: u64,
}
