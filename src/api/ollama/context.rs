//! The `context` of `/api/generate`: a list of numbers that a client sends back to go on with a
//! conversation.
//!
//! Ollama's are tokens. Here they are the conversation's JSON, three bytes to a number, so they
//! need no tokenizer, suit any server, and bring the conversation back warm as a chat would.

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::messages::Message;
use crate::base::error::Error;

/// The first number, which is above any token and stands for format 1.
const FORMAT_1: u32 = 2_000_000_001;

/// The texts of a conversation, without its images.
pub struct History(Vec<Box<RawValue>>);

#[derive(Serialize)]
struct Turn<'a, T> {
    role: &'a str,
    content: T,
}

impl History {
    pub fn of(messages: &[Message]) -> Self {
        let turns = messages.iter().map(|each| Turn { role: &each.role, content: each.text });
        Self(turns.filter_map(|turn| to_raw_value(&turn).ok()).collect())
    }

    /// The `context` for this conversation and its `answer`.
    pub fn into_context(mut self, answer: &str) -> Vec<u32> {
        self.0.extend(to_raw_value(&Turn { role: "assistant", content: answer }));
        let mut json = serde_json::to_vec(&self.0).unwrap_or_default();
        json.resize(json.len().next_multiple_of(3), b' ');
        let (triples, _) = json.as_chunks();
        let numbers =
            triples.iter().map(|&[high, mid, low]| u32::from_be_bytes([0, high, mid, low]));
        [FORMAT_1].into_iter().chain(numbers).collect()
    }
}

/// The list of messages in a `context`. `None` for an empty one.
pub fn decode(context: &[u32]) -> Result<Option<Box<RawValue>>, Error> {
    let Some((format, numbers)) = context.split_first() else {
        return Ok(None);
    };
    let bytes = numbers.iter().flat_map(|number| number.to_be_bytes().into_iter().skip(1));
    let json = serde_json::from_slice(&bytes.collect::<Vec<u8>>());
    json.ok().filter(|_| *format == FORMAT_1).ok_or_else(|| {
        Error::permanent(
            "`context` is not one that warmbunk has returned",
            "leave it out to start anew, or send the conversation to /api/chat",
        )
    })
}
