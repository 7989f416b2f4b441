//! An engine's answer as Ollama's objects: some chunks, and a last one with the counts.

use std::mem::take;
use std::time::SystemTime;

use axum::http::StatusCode;
use serde::Serialize;
use tokio::time::Instant;

use super::completion::{Completion, Logprob};
use super::context::History;
use super::failure::{Failure, unreadable_answer};
use super::tool_calls::{ArrivingCalls, WholeCall};
use super::translation::Endpoint;
use super::wire::{nanoseconds, timestamp};
use crate::base::error::Error;
use crate::base::usage::TokenUsage;

/// One answer that is being translated.
pub struct Answer {
    endpoint: Endpoint,
    /// The name as the client has written it.
    model: String,
    /// How many alternatives each token's log probability keeps.
    pub top_logprobs: usize,
    /// The conversation so far, if the last chunk is to have a `context`.
    pub history: Option<History>,
    /// All of the answer's text, if there is a history to add it to.
    text: String,
    unsent: Unsent,
    calls: ArrivingCalls,
    finish_reason: Option<String>,
    timed_usage: Option<TokenUsage>,
    untimed_usage: Option<TokenUsage>,
    /// When the first piece of a stream came.
    first_output: Option<Instant>,
}

/// What has been read and is in no chunk yet.
#[derive(Default)]
struct Unsent {
    content: String,
    thinking: String,
    calls: Vec<WholeCall>,
    logprobs: Vec<Logprob>,
}

/// One line of a stream, or all of a reply.
#[derive(Serialize)]
pub struct Chunk<'a> {
    model: &'a str,
    created_at: String,
    #[serde(flatten)]
    output: Output,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    logprobs: Vec<Logprob>,
    done: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    done_reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<Vec<u32>>,
    #[serde(flatten)]
    counts: Option<Counts>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Output {
    Chat {
        message: Reply,
    },
    Generate {
        response: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        thinking: String,
    },
}

#[derive(Serialize)]
#[serde(tag = "role", rename = "assistant")]
struct Reply {
    content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    thinking: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<WholeCall>,
}

/// An answer's tokens, and its times in nanoseconds.
#[derive(Serialize)]
struct Counts {
    total_duration: u64,
    load_duration: u64,
    prompt_eval_count: u64,
    prompt_eval_duration: u64,
    eval_count: u64,
    eval_duration: u64,
}

impl Answer {
    pub fn new(endpoint: Endpoint, model: String) -> Self {
        Self {
            endpoint,
            model,
            top_logprobs: 0,
            history: None,
            text: String::new(),
            unsent: Unsent::default(),
            calls: ArrivingCalls::default(),
            finish_reason: None,
            timed_usage: None,
            untimed_usage: None,
            first_output: None,
        }
    }

    /// Reads the data of one event of a stream.
    pub fn read_event(&mut self, data: &[u8]) -> Result<(), Failure> {
        if data == b"[DONE]" {
            self.finish_reason.get_or_insert_default();
        } else if self.add(serde_json::from_slice(data).map_err(unreadable_answer)?)? {
            self.first_output.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    /// Reads an answer that is not a stream.
    pub fn read_whole(&mut self, completion: Completion) -> Result<(), Failure> {
        if !self.add(completion)? {
            return Err(unreadable_answer("it has no `choices`").into());
        }
        self.finish_reason.get_or_insert_default();
        Ok(())
    }

    /// Returns whether `completion` has a part for the model's output.
    fn add(&mut self, mut completion: Completion) -> Result<bool, Failure> {
        if let Some(error) = &completion.error {
            return Err(Failure::in_error_object(StatusCode::INTERNAL_SERVER_ERROR, error));
        }
        let addition = completion.take_addition();
        self.timed_usage = completion.timings.map(Into::into).or(self.timed_usage);
        self.untimed_usage = completion.usage.map(Into::into).or(self.untimed_usage);
        let Some(addition) = addition else {
            return Ok(false);
        };
        if self.history.is_some() {
            self.text += &addition.content;
        }
        self.unsent.content += &addition.content;
        self.unsent.thinking += &addition.thinking;
        for mut logprob in addition.logprobs {
            if let Some(alternatives) = &mut logprob.top_logprobs {
                alternatives.truncate(self.top_logprobs);
            }
            logprob.top_logprobs.take_if(|alternatives| alternatives.is_empty());
            self.unsent.logprobs.push(logprob);
        }
        for piece in addition.calls {
            self.calls.add(piece);
        }
        self.finish_reason = addition.finish_reason.or(self.finish_reason.take());
        Ok(true)
    }

    /// Whether the model has begun to answer.
    pub fn has_begun(&self) -> bool {
        self.first_output.is_some()
    }

    /// Whether the next chunk would say anything.
    pub fn has_news(&self) -> bool {
        let Unsent { content, thinking, calls, logprobs } = &self.unsent;
        !(content.is_empty() && thinking.is_empty() && calls.is_empty() && logprobs.is_empty())
    }

    /// Checks that the engine's answer is whole, and releases its calls of tools.
    pub fn complete(&mut self) -> Result<(), Error> {
        if self.finish_reason.is_none() {
            return Err(Error::retryable("the server broke off its answer", "try again"));
        }
        self.unsent.calls = self.calls.take(self.was_cut())?;
        Ok(())
    }

    fn was_cut(&self) -> bool {
        matches!(self.finish_reason.as_deref(), Some("length" | "limit"))
    }

    /// A chunk with what is new. Without news it is a heartbeat.
    pub fn chunk(&mut self) -> Chunk<'_> {
        let Unsent { content, thinking, calls, logprobs } = take(&mut self.unsent);
        let output = match self.endpoint {
            Endpoint::Chat => {
                Output::Chat { message: Reply { content, thinking, tool_calls: calls } }
            }
            Endpoint::Generate => Output::Generate { response: content, thinking },
        };
        Chunk {
            model: &self.model,
            created_at: timestamp(SystemTime::now()),
            output,
            logprobs,
            done: false,
            done_reason: None,
            context: None,
            counts: None,
        }
    }

    /// A chunk that ends the reply, and has no counts.
    pub fn done_chunk(&mut self, reason: &'static str) -> Chunk<'_> {
        Chunk { done: true, done_reason: Some(reason), ..self.chunk() }
    }

    /// The last chunk of an answer. The request has waited `wait_ms` of `total_ms` for its model.
    pub fn last_chunk(&mut self, wait_ms: f64, total_ms: f64) -> Chunk<'_> {
        let usage = self.timed_usage.unwrap_or_else(|| {
            // Only llama-server tells its times, so these are as the gateway has seen them.
            let work_ms = total_ms - wait_ms;
            let streaming_ms = self.first_output.map(|first| first.elapsed().as_secs_f64() * 1e3);
            let generation_ms = streaming_ms.unwrap_or(work_ms);
            let prompt_ms = work_ms - generation_ms;
            TokenUsage { prompt_ms, generation_ms, ..self.untimed_usage.unwrap_or_default() }
        });
        let counts = Counts {
            total_duration: nanoseconds(total_ms),
            load_duration: nanoseconds(wait_ms),
            prompt_eval_count: usage.reused_tokens.saturating_add(usage.read_tokens),
            // Clients divide by these two.
            prompt_eval_duration: nanoseconds(usage.prompt_ms).max(1),
            eval_count: usage.generated_tokens,
            eval_duration: nanoseconds(usage.generation_ms).max(1),
        };
        let context = self.history.take().map(|history| history.into_context(&self.text));
        let reason = if self.was_cut() { "length" } else { "stop" };
        Chunk { context, counts: Some(counts), ..self.done_chunk(reason) }
    }
}
