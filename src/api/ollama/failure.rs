//! Why a translated request has failed, whether the gateway or the model's server says so.

use std::fmt::{self, Display};

use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use crate::api::dialect::llama_server::is_context_overflow;
use crate::api::dialect::ollama::error_body;
use crate::api::reply::json;
use crate::base::diagnostic::shorten;
use crate::base::error::Error;

/// The most that is read of a server's error.
const LARGEST_ERROR: usize = 1 << 20;

pub enum Failure {
    Gateway(Error),
    Server(ServerError),
}

/// An error with which the model's server has answered.
pub struct ServerError {
    status: StatusCode,
    retry_after: Option<HeaderValue>,
    message: String,
    overflow: Option<Overflow>,
}

/// An input that is too long for the engine.
#[derive(Clone, Copy)]
pub struct Overflow {
    pub tokens: u64,
    /// The most tokens that it takes.
    pub room: u64,
}

impl Failure {
    /// Reads a response whose status is not a success.
    pub async fn in_response(response: Response) -> Self {
        let (mut parts, body) = response.into_parts();
        let body = axum::body::to_bytes(body, LARGEST_ERROR).await.unwrap_or_default();
        let text = || String::from_utf8_lossy(&body).trim().into();
        let reply: Value = serde_json::from_slice(&body).unwrap_or_else(|_| text());
        // A redirect, without its address, would mean nothing to the client.
        let is_error = parts.status.is_client_error() || parts.status.is_server_error();
        let status = if is_error { parts.status } else { StatusCode::BAD_GATEWAY };
        let error = ServerError::read(status, reply.get("error").unwrap_or(&reply));
        Self::Server(ServerError { retry_after: parts.headers.remove(RETRY_AFTER), ..error })
    }

    /// Reads the `error` of an answer or an event.
    pub fn in_error_object(status: StatusCode, error: &Value) -> Self {
        Self::Server(ServerError::read(status, error))
    }

    pub fn overflow(&self) -> Option<Overflow> {
        match self {
            Self::Gateway(_) => None,
            Self::Server(error) => error.overflow,
        }
    }
}

impl ServerError {
    fn read(status: StatusCode, error: &Value) -> Self {
        let message = match (error["message"].as_str(), error.as_str()) {
            (Some(message), _) => message.to_owned(),
            (None, Some(text)) => format!("the server answered {status}: {}", shorten(text)),
            (None, None) => {
                format!("the server answered {status}: {}", shorten(&error.to_string()))
            }
        };
        let Some(overflow) = context_overflow(error).or_else(|| batch_overflow(&message)) else {
            return Self { status, retry_after: None, message, overflow: None };
        };
        let limit = if is_context_overflow(error) {
            "`ctx-size`"
        } else {
            "`ubatch-size` and `batch-size`"
        };
        // The first words are Ollama's, which some clients look for.
        let message = format!(
            "the input length exceeds the context length: it has {} tokens, and {} fit; \
            shorten it, or raise {limit} in the model's section, as `num_ctx` has no effect",
            overflow.tokens, overflow.room
        );
        Self {
            status: StatusCode::BAD_REQUEST,
            retry_after: None,
            message,
            overflow: Some(overflow),
        }
    }
}

fn context_overflow(error: &Value) -> Option<Overflow> {
    if !is_context_overflow(error) {
        return None;
    }
    let room = error["n_ctx"].as_u64()?.checked_sub(1)?;
    Some(Overflow { tokens: error["n_prompt_tokens"].as_u64()?, room })
}

/// An encoder reads its input in one batch. Only the message tells that it did not fit.
fn batch_overflow(message: &str) -> Option<Overflow> {
    let number_after = |words| {
        let (_, rest) = message.split_once(words)?;
        rest.split([' ', ')']).next()?.parse().ok()
    };
    Some(Overflow { tokens: number_after("input (")?, room: number_after("current batch size: ")? })
}

/// The error for an answer that cannot be translated.
pub fn unreadable_answer(problem: impl Display) -> Error {
    let problem = shorten(&problem.to_string());
    Error::retryable(
        format!("the server's answer is not in the form of OpenAI's API: {problem}"),
        "check that the model's server offers that API",
    )
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Gateway(error)
    }
}

impl Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gateway(error) => error.fmt(formatter),
            Self::Server(error) => error.message.fmt(formatter),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Gateway(error) => error.into_response(),
            Self::Server(ServerError { status, retry_after, message, .. }) => {
                let headers = retry_after.map(|wait| [(RETRY_AFTER, wait)]);
                (status, headers, json(&error_body(&message))).into_response()
            }
        }
    }
}
