//! A prompt's content in a form that shows how much of its start two prompts share.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::MIN_KEPT_TOKENS;
use crate::base::json_outline::{Outline, each_string};

/// The bytes of text that each hash covers. Stored signatures depend on it.
const BLOCK_LENGTH: usize = 256;

/// Keys whose values clients change from turn to turn without changing the prompt.
const IGNORED_KEYS: [&str; 4] = ["type", "ttl", "scope", "status"];
/// The start of a string that does not count. Claude Code starts its system prompt with such a
/// line, which differs in each request.
const IGNORED_TEXT: &str = "x-anthropic-billing-header:";

/// A request's content. It is empty for one whose state is not to be kept.
#[derive(Debug, Default)]
pub struct Prompt {
    pub signature: Arc<Signature>,
    text: Bytes,
}

impl Prompt {
    /// Calls `found` with each piece of a prompt's text. `parts` are JSON values in `outline`, in
    /// the order in which a template renders them.
    pub fn find_text(parts: &[&str], outline: &Outline, mut found: impl FnMut(&str)) {
        for json in parts {
            find_content(json, outline, &mut found);
        }
    }

    /// The bytes of memory that a prompt takes if its text has this length.
    pub fn memory_for(length: usize) -> usize {
        length + length / BLOCK_LENGTH * size_of::<u64>()
    }

    /// Hashes `text`, which is the pieces of [`Self::find_text`], joined.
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
        Self { signature: Arc::new(signature), text }
    }

    /// Whether it could have enough tokens to be saved, at one token for each byte.
    pub fn is_long(&self) -> bool {
        self.text.len() as u64 >= MIN_KEPT_TOKENS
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

    /// Whether `other` starts with all of this prompt. An empty one is the start of none.
    pub fn is_start_of(&self, other: &Prompt) -> bool {
        self.share_in(other) == 1.0
    }

    /// Whether `other` has the same text as this prompt has after its last whole block.
    fn has_its_end_in(&self, other: &Prompt) -> bool {
        let rest = other.text.get(self.blocks.len() * BLOCK_LENGTH..self.length);
        let seed = self.blocks.last().copied().unwrap_or(0);
        rest.is_some_and(|rest| xxh3_64_with_seed(rest, seed) == self.end)
    }
}

/// Calls `found` with the text in one JSON value.
///
/// Only the strings that are values count, so that neither the layout matters, nor whether a text
/// is wrapped in a list of parts. A list of tokens has no strings, and counts with its digits and
/// commas.
fn find_content(json: &str, outline: &Outline, found: &mut impl FnMut(&str)) {
    if !json.contains('"') {
        json.split(|letter: char| !letter.is_ascii_digit() && letter != ',').for_each(found);
        return;
    }
    let mut key = "";
    each_string(json.as_bytes(), |start, end| {
        let string = outline.original(&json[start..end]);
        if json[end + 1..].trim_ascii_start().starts_with(':') {
            key = string;
        } else if !IGNORED_KEYS.contains(&key) && !string.starts_with(IGNORED_TEXT) {
            found(string);
        }
    });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn of(messages: &Value) -> Prompt {
        let json = messages.to_string();
        let outline = Outline::of(&json).unwrap();
        let mut text = String::new();
        Prompt::find_text(&[&outline.text], &outline, |piece| text += piece);
        Prompt::new(text.into())
    }

    #[test]
    fn a_next_turn_starts_with_the_last_however_its_text_is_wrapped() {
        let text = "a \"quoted\": line\\".repeat(200);
        let marked =
            json!([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]);
        let first = of(&json!(["x-anthropic-billing-header: cch=1", {"content": marked}]));
        let next =
            of(&json!(["x-anthropic-billing-header: cch=2", {"content": text}, {"content": text}]));
        assert_eq!(first.signature.share_in(&next), 1.0);
        assert!((0.45..=0.5).contains(&next.signature.share_in(&first)));
        assert_eq!(first.signature.share_in(&of(&json!([{"content": format!("b{text}")}]))), 0.0);
    }

    #[test]
    fn another_last_word_is_not_a_next_turn() {
        let ask = |question: &str| of(&json!(["x".repeat(600), question]));
        let shares = ["Why? And then?", "How?", "Why"]
            .map(|next| ask("Why?").signature.share_in(&ask(next)));
        assert_eq!(shares, [1.0, 512.0 / 604.0, 512.0 / 604.0]);
    }

    #[test]
    fn a_list_of_tokens_has_one_too() {
        let tokens = |count| of(&json!((0..count).collect::<Vec<u32>>()));
        assert!(tokens(2000).is_long() && tokens(2000).signature.share_in(&tokens(3000)) == 1.0);
    }

    #[test]
    fn the_stored_hashes_stay_what_they_are() {
        let stored = r#"{"blocks":[15118679849337335497],"end":14243079154977499138,"length":300}"#;
        assert_eq!(serde_json::to_string(&of(&json!("x".repeat(300))).signature).unwrap(), stored);
    }
}
