//! A prompt's content in a form that shows how much of its start two prompts share.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::MIN_KEPT_TOKENS;

/// The bytes of text that each hash covers. Stored signatures depend on it.
const BLOCK_LENGTH: usize = 256;

/// The most bytes of ordinary text that make one token, on average.
const MOST_BYTES_PER_TOKEN: u64 = 5;

/// The most bytes of a question that are remembered. No sliding window goes back further.
const LONGEST_QUESTION: usize = 32 << 10;

/// A request's content. It is empty for one whose state is not to be kept.
#[derive(Debug, Default)]
pub struct Prompt {
    pub signature: Arc<Signature>,
    /// Whether it ends with the result of a tool, and not with a message that the user wrote.
    pub is_tool_step: bool,
    /// Whether it holds a reply of the model's, and so is not a session's first.
    pub has_reply: bool,
    /// Where in its text the *question* is: the user's text with which it ends.
    pub question: Option<Range<usize>>,
    text: Bytes,
}

impl Prompt {
    /// The bytes of memory that a prompt takes if its text has this length.
    pub fn memory_for(length: usize) -> usize {
        length + length / BLOCK_LENGTH * size_of::<u64>()
    }

    /// Hashes `text`, which is the strings of the request's prompt, joined.
    pub fn new(text: Bytes) -> Self {
        let chunks = text.chunks_exact(BLOCK_LENGTH);
        let rest = chunks.remainder();
        let mut blocks = Vec::with_capacity(chunks.len());
        let mut hash = 0;
        for block in chunks {
            hash = xxh3_64_with_seed(block, hash);
            blocks.push(hash);
        }
        let signature =
            Signature { blocks, end: xxh3_64_with_seed(rest, hash), length: text.len() };
        Self { signature: Arc::new(signature), text, ..Self::default() }
    }

    /// Whether it could have enough tokens to be saved, at one token for each byte.
    pub fn is_long(&self) -> bool {
        Self::is_long_at(self.text.len())
    }

    /// Whether a prompt [is long](Self::is_long) if its text has this length.
    pub fn is_long_at(length: usize) -> bool {
        length as u64 >= MIN_KEPT_TOKENS
    }

    /// Its question without JSON's escapes. `None` also if that is very long.
    pub fn question_text(&self) -> Option<String> {
        let escaped = self.text.get(self.question.clone()?)?;
        if escaped.len() > LONGEST_QUESTION {
            return None;
        }
        serde_json::from_slice(&[b"\"", escaped, b"\""].concat()).ok()
    }

    /// The length of its *shared start*: all that a session's first prompt has before its question,
    /// such as a system prompt and tools. It is 0 for any later prompt.
    pub fn start_length(&self) -> usize {
        match &self.question {
            Some(question) if !self.has_reply => question.start,
            _ => 0,
        }
    }
}

/// What is remembered of a prompt: no text, but enough to tell how much of it another starts with.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// For each whole block of text, a hash of it and of all before it.
    blocks: Vec<u64>,
    /// A hash of the text after the last whole block, and of all before it.
    end: u64,
    /// The text's length in bytes.
    pub length: usize,
}

impl Signature {
    /// The share of this prompt that is also the start of `other`. It is 1 only if all of it is,
    /// and otherwise counts whole blocks.
    pub fn share_in(&self, other: &Prompt) -> f64 {
        let pairs = self.blocks.iter().zip(&other.signature.blocks);
        let common_blocks = pairs.take_while(|(own, others)| own == others).count();
        let is_whole = common_blocks == self.blocks.len() && self.has_its_end_in(other);
        let common_length = if is_whole { self.length } else { common_blocks * BLOCK_LENGTH };
        common_length as f64 / self.length.max(1) as f64
    }

    /// The bytes at the start of `other` that this prompt has too, counted like [`Self::share_in`].
    pub fn length_shared_with(&self, other: &Prompt) -> usize {
        (self.share_in(other) * self.length as f64).round() as usize
    }

    /// About how many of this prompt's `tokens` are also the start of `other`.
    ///
    /// An image is many bytes and few tokens. So the text before one counts by its own length, and
    /// not only by its share of the whole.
    pub fn tokens_shared_with(&self, other: &Prompt, tokens: u64) -> u64 {
        let by_share = (tokens as f64 * self.share_in(other)) as u64;
        let by_length = self.length_shared_with(other) as u64 / MOST_BYTES_PER_TOKEN;
        by_share.max(by_length.min(tokens))
    }

    /// Whether `other` starts with all of this prompt. An empty one is the start of none.
    pub fn is_start_of(&self, other: &Prompt) -> bool {
        self.share_in(other) == 1.0
    }

    /// Whether this prompt has all of the shared start of `other`, as far as whole blocks show.
    pub fn has_shared_start_of(&self, other: &Prompt) -> bool {
        self.length_shared_with(other) + BLOCK_LENGTH > other.start_length()
    }

    /// Whether `other` has the same text as this prompt has after its last whole block.
    fn has_its_end_in(&self, other: &Prompt) -> bool {
        let rest = other.text.get(self.blocks.len() * BLOCK_LENGTH..self.length);
        let seed = self.blocks.last().copied().unwrap_or(0);
        rest.is_some_and(|rest| xxh3_64_with_seed(rest, seed) == self.end)
    }
}
