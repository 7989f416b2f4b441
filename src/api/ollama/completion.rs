//! An engine's answer, or one event of it: a chat completion, a completion, or that of `/infill`.
//!
//! Every field is optional, since servers differ in what they leave out and what they make `null`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::usage::TokenUsage;
use crate::llama::timings::Timings;

#[derive(Deserialize)]
pub struct Completion {
    choices: Option<Vec<Choice>>,
    pub usage: Option<Usage>,
    pub timings: Option<Timings>,
    pub error: Option<Value>,
    // These are `/infill`'s.
    content: Option<String>,
    stop_type: Option<String>,
    completion_probabilities: Option<Vec<Logprob>>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Output>,
    message: Option<Output>,
    text: Option<String>,
    logprobs: Option<Logprobs>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Output {
    content: Option<String>,
    reasoning_content: Option<String>,
    /// vLLM's and OpenRouter's name for the same.
    reasoning: Option<String>,
    tool_calls: Option<Vec<CallPiece>>,
}

/// A call of a tool, or a part of one.
#[derive(Deserialize)]
pub struct CallPiece {
    pub index: Option<usize>,
    pub id: Option<String>,
    pub function: Option<FunctionPiece>,
}

#[derive(Default, Deserialize)]
pub struct FunctionPiece {
    pub name: Option<String>,
    pub arguments: Option<String>,
}

#[derive(Deserialize)]
struct Logprobs {
    content: Option<Vec<Logprob>>,
}

/// A token's log probability, which Ollama writes as OpenAI does.
#[derive(Deserialize, Serialize)]
pub struct Logprob {
    token: String,
    logprob: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<Vec<u8>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_logprobs: Option<Vec<Logprob>>,
}

/// OpenAI's counts of tokens.
#[derive(Deserialize)]
pub struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

impl From<Usage> for TokenUsage {
    fn from(usage: Usage) -> Self {
        Self {
            read_tokens: usage.prompt_tokens.unwrap_or(0),
            generated_tokens: usage.completion_tokens.unwrap_or(0),
            ..Self::default()
        }
    }
}

/// What a [`Completion`] adds to the answer, whichever route it is from.
pub struct Addition {
    pub content: String,
    pub thinking: String,
    pub calls: Vec<CallPiece>,
    pub logprobs: Vec<Logprob>,
    /// Why the answer ends, if it does.
    pub finish_reason: Option<String>,
}

impl Completion {
    /// Takes out what the model has written. `None` if there is no such part.
    pub fn take_addition(&mut self) -> Option<Addition> {
        let Some(choice) = self.choices.take().into_iter().flatten().next() else {
            return Some(Addition {
                content: self.content.take()?,
                thinking: String::new(),
                calls: Vec::new(),
                logprobs: self.completion_probabilities.take().unwrap_or_default(),
                finish_reason: self.stop_type.take(),
            });
        };
        let output = choice.delta.or(choice.message).unwrap_or_default();
        Some(Addition {
            content: output.content.or(choice.text).unwrap_or_default(),
            thinking: output.reasoning_content.or(output.reasoning).unwrap_or_default(),
            calls: output.tool_calls.unwrap_or_default(),
            logprobs: choice.logprobs.and_then(|logprobs| logprobs.content).unwrap_or_default(),
            finish_reason: choice.finish_reason.filter(|reason| !reason.is_empty()),
        })
    }
}
