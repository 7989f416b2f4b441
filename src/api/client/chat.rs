//! A streamed chat completion, read piece by piece.

use reqwest::{Method, Response};
use serde::Deserialize;
use serde_json::Value;

use super::{GatewayClient, LARGEST_REPLY};
use crate::api::dialect::sse;
use crate::api::types::error::ErrorDetails;
use crate::base::error::Error;
use crate::base::usage::TokenUsage;
use crate::llama::timings::Timings;

/// What one event of the stream adds to the answer.
#[derive(Debug, Default)]
pub struct AnswerPiece {
    pub reasoning: String,
    pub text: String,
    /// Whether the answer ends here because it has used up its tokens or the context.
    pub is_cut_short: bool,
    /// The answer's tokens and times, in its last piece.
    pub usage: Option<TokenUsage>,
}

/// One event's JSON.
#[derive(Deserialize)]
struct Event {
    #[serde(default)]
    choices: Vec<Choice>,
    timings: Option<Timings>,
    error: Option<ErrorDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    delta: Delta,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Delta {
    content: Option<String>,
    reasoning_content: Option<String>,
}

/// An answer that is arriving. Dropping it cancels the request.
pub struct AnswerStream<'a> {
    client: &'a GatewayClient,
    response: Response,
    /// What has arrived and has not been handed out.
    unread: Vec<u8>,
}

impl GatewayClient {
    /// Sends a chat completion, which must ask for a stream.
    pub async fn chat(&self, request: &Value) -> Result<AnswerStream<'_>, Error> {
        let request = self.request(Method::POST, "/v1/chat/completions")?.json(request);
        Ok(AnswerStream { client: self, response: self.send(request).await?, unread: Vec::new() })
    }
}

impl AnswerStream<'_> {
    /// The next piece, or `None` at the answer's proper end.
    pub async fn next(&mut self) -> Result<Option<AnswerPiece>, Error> {
        let event: Event = loop {
            match sse::data(&self.next_event().await?) {
                b"" => {}
                b"[DONE]" => return Ok(None),
                data => {
                    break serde_json::from_slice(data)
                        .map_err(|error| self.client.no_answer(&error))?;
                }
            }
        };
        if let Some(error) = event.error {
            return Err(error.into_error());
        }
        let Choice { delta, finish_reason } = event.choices.into_iter().next().unwrap_or_default();
        Ok(Some(AnswerPiece {
            reasoning: delta.reasoning_content.unwrap_or_default(),
            text: delta.content.unwrap_or_default(),
            is_cut_short: finish_reason.as_deref() == Some("length"),
            usage: event.timings.map(TokenUsage::from),
        }))
    }

    async fn next_event(&mut self) -> Result<Vec<u8>, Error> {
        loop {
            let whole = sse::split(&self.unread).next().filter(|event| sse::ends_event(event));
            if let Some(length) = whole.map(<[u8]>::len) {
                return Ok(self.unread.drain(..length).collect());
            }
            match self.response.chunk().await.map_err(|error| self.client.no_answer(&error))? {
                Some(chunk) if self.unread.len() < LARGEST_REPLY => self.unread.extend(chunk),
                _ => return Err(Error::retryable("the answer has broken off", "see its log")),
            }
        }
    }
}
