//! What differs between the APIs that clients speak, with one file for each.
//!
//! The engine speaks all but Ollama's, so requests and replies pass through as they are. The gateway needs
//! a dialect only to add something of its own, such as an error, a heartbeat or a section's default,
//! and to read a little: the prompt, the token counts, and whether the answer is complete.
//!
//! What the gateway writes depends on the request's [`Dialect`]. What it reads, it looks for in the
//! forms of all dialects, because the engine mixes them and a fork's route may use any.

pub mod anthropic;
pub mod llama_server;
pub mod ollama;
pub mod openai;
pub mod responses;
pub mod shared;
pub mod sse;

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;

use super::json_bytes::contains;
use super::reply::{json, status_of};
use super::request::route::{Route, decode_path, without_version};
use super::types::error::ErrorBody;
use crate::base::error::{Error, ErrorKind};
use crate::base::usage::TokenUsage;
use crate::llama::request_defaults::{REASONING_BUDGET, TOKEN_LIMIT};
use llama_server::EngineError;
use responses::ResponseStream;
use shared::{FieldPlace, ReplyExcerpt};

/// The keys of a request that hold its prompt, in the order in which a template renders them.
/// The stored signatures of conversations depend on this order.
pub const PROMPT_KEYS: [&str; 6] = [
    openai::TOOLS,
    anthropic::SYSTEM,
    responses::INSTRUCTIONS,
    openai::MESSAGES,
    responses::INPUT,
    openai::PROMPT,
];
/// The keys of a chat request that may hold its messages.
pub const MESSAGE_KEYS: [&str; 2] = [openai::MESSAGES, responses::INPUT];
/// The types of a message's part that is an image.
pub const IMAGE_PARTS: [&str; 3] =
    [openai::IMAGE_PART, responses::IMAGE_PART, anthropic::IMAGE_PART];
/// The type of a message's part that is sound.
pub const AUDIO_PART: &str = openai::AUDIO_PART;

/// The keys of a request that bear on a section's default without being its own key.
pub const KEYS_RELATED_TO_DEFAULTS: [&str; 7] = [
    llama_server::EXTRA_PARAMS,
    llama_server::TOKEN_LIMIT,
    llama_server::REASONING_BUDGET,
    llama_server::REASONING_START_TAG,
    openai::TOKEN_LIMIT,
    responses::TOKEN_LIMIT,
    anthropic::THINKING,
];

/// The API that a client speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// OpenAI's chat completions. llama-server's own routes have its errors and its streams too.
    OpenAi,
    /// OpenAI's Responses API.
    Responses,
    /// Anthropic's Messages API.
    Anthropic,
    /// Ollama's API. A request becomes OpenAI's before it goes on, and the answer is translated
    /// back, so here it differs only in the body of an error.
    Ollama,
}

impl Dialect {
    /// The dialect of a request for `path`, whether or not that route exists.
    pub fn of(path: &str) -> Self {
        let path = decode_path(path);
        let unversioned = path.strip_prefix("/v1").or(without_version(&path)).unwrap_or(&path);
        if unversioned.starts_with(anthropic::PATH_PREFIX) {
            Self::Anthropic
        } else if unversioned.starts_with(responses::PATH_PREFIX) {
            Self::Responses
        } else if ollama::is_route(&path) {
            Self::Ollama
        } else {
            Self::OpenAi
        }
    }

    fn error_body(self, error: &Error) -> ErrorBody {
        match self {
            Self::OpenAi | Self::Responses | Self::Ollama => openai::error_body(error),
            Self::Anthropic => anthropic::error_body(error),
        }
    }

    /// The whole response for an error of the gateway's.
    pub fn error_response(self, error: &Error) -> Response {
        let body = match self {
            Self::Ollama => json(&ollama::error_body(error)),
            _ => json(&self.error_body(error)),
        };
        let mut response = (status_of(error), body).into_response();
        let headers = response.headers_mut();
        if let ErrorKind::Retryable(wait) = error.kind {
            headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        } else if error.kind == ErrorKind::Unauthorized {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }

    /// The response for a request that the gateway refuses in the engine's place, with the status
    /// and the type that the engine would have given.
    pub fn refusal_response(self, status: StatusCode, error: &Error) -> Response {
        let mut body = self.error_body(error);
        body.error.code = status.as_u16();
        if let Some(type_name) = llama_server::server_error_type(status) {
            body.error.type_name = type_name.to_owned();
        }
        (status, json(&body)).into_response()
    }

    /// The event for an error of the gateway's, in a stream that has begun.
    pub fn error_event(self, error: &Error) -> Bytes {
        match self {
            Self::OpenAi | Self::Ollama => openai::error_event(error),
            Self::Responses => responses::error_event(error),
            Self::Anthropic => anthropic::error_event(error),
        }
    }

    /// The event for an engine's `reply` that is not a stream, after heartbeats have begun one.
    pub fn engine_error_event(
        self,
        status: StatusCode,
        reply: &[u8],
        is_for_opencode: bool,
    ) -> Bytes {
        let Some(error) = EngineError::read(status, reply) else {
            let cause = format!("the engine answered with no stream ({status})");
            return self.error_event(&Error::retryable(cause, "try again"));
        };
        match self {
            Self::OpenAi | Self::Ollama => openai::engine_error_event(error, is_for_opencode),
            Self::Responses => responses::engine_error_event(error, is_for_opencode),
            Self::Anthropic => anthropic::engine_error_event(error),
        }
    }

    /// Where in a request the engine reads the sampling option `field`.
    pub fn place_of(self, field: &str) -> FieldPlace {
        match self {
            Self::OpenAi | Self::Responses | Self::Ollama => FieldPlace::TopLevel,
            Self::Anthropic => anthropic::place_of(field),
        }
    }

    /// Whether the engine takes `field` from its command line if a request leaves it out.
    pub fn has_command_line_default(self, field: &str) -> bool {
        match self {
            Self::OpenAi | Self::Responses | Self::Ollama => true,
            Self::Anthropic => anthropic::has_command_line_default(field),
        }
    }

    /// Whether newer engines lay [`llama_server::EXTRA_PARAMS`] over a request.
    pub fn reads_extra_params(self) -> bool {
        match self {
            Self::OpenAi | Self::Ollama => false,
            Self::Responses | Self::Anthropic => true,
        }
    }

    /// Starts the state of one stream to a client.
    pub fn client_stream(self) -> ClientStream {
        match self {
            Self::OpenAi | Self::Ollama => ClientStream::OpenAi,
            Self::Responses => ClientStream::Responses(ResponseStream::default()),
            Self::Anthropic => ClientStream::Anthropic,
        }
    }
}

/// One stream to a client, with what its dialect must remember between events.
pub enum ClientStream {
    OpenAi,
    Responses(ResponseStream),
    Anthropic,
}

impl ClientStream {
    /// An event that says nothing but that the stream is alive.
    pub fn heartbeat(&mut self) -> Bytes {
        match self {
            Self::OpenAi => Bytes::from_static(openai::HEARTBEAT),
            Self::Responses(stream) => stream.heartbeat(),
            Self::Anthropic => Bytes::from_static(anthropic::HEARTBEAT),
        }
    }

    /// What the client gets for a chunk of whole events.
    pub fn map_events(&mut self, chunk: Bytes) -> Bytes {
        match self {
            Self::Responses(stream) => stream.map_events(&chunk),
            Self::OpenAi | Self::Anthropic => chunk,
        }
    }
}

/// The kind of work that a POST asks for. `path` must be spelt exactly as the engine registers it.
pub fn route_of(path: &str) -> Route {
    let path = decode_path(path);
    openai::route_of(&path)
        .or_else(|| responses::route_of(&path))
        .or_else(|| anthropic::route_of(&path))
        .or_else(|| llama_server::route_of(&path))
        .unwrap_or(Route::Other)
}

/// The keys under which a request may give `field`, in the engine's order of preference.
pub fn names_of(field: &str) -> Vec<&str> {
    match field {
        TOKEN_LIMIT => {
            vec![llama_server::TOKEN_LIMIT, openai::TOKEN_LIMIT, responses::TOKEN_LIMIT, field]
        }
        REASONING_BUDGET => vec![llama_server::REASONING_BUDGET, field],
        _ => vec![field],
    }
}

/// Whether any event in `chunk` is part of the answer. Pings and reports of progress are not.
pub fn has_output(chunk: &[u8]) -> bool {
    sse::split(chunk).any(|event| {
        let name = sse::name(event);
        let is_notice = sse::is_comment(event)
            || anthropic::is_notice(name)
            || responses::is_notice(name)
            || llama_server::is_progress(event);
        !is_notice
    })
}

/// Whether `chunk` has the event that ends a stream.
pub fn has_last_event(chunk: &[u8]) -> bool {
    let marks = [
        openai::LAST_EVENT,
        anthropic::LAST_EVENT,
        responses::LAST_EVENT,
        llama_server::LAST_EVENT,
    ];
    marks.iter().any(|mark| contains(chunk, mark))
}

/// The tokens and times of a complete answer. Anthropic's dialect has no `timings`, and neither
/// has Responses on older engines, so their own counts stand in.
pub fn usage(reply: &ReplyExcerpt) -> Option<TokenUsage> {
    llama_server::usage(reply)
        .or_else(|| responses::usage(reply))
        .or_else(|| anthropic::usage(reply))
}

/// Whether a complete answer ends in a call of a tool.
pub fn has_tool_call(reply: &ReplyExcerpt) -> bool {
    openai::has_tool_call(reply)
        || anthropic::has_tool_call(reply)
        || responses::has_tool_call(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pings_and_progress_are_no_output_in_any_dialect() {
        let notices = [
            ":\n\n",
            ": keep-alive\r\n\r\n",
            "event: ping\ndata: {\"type\":\"ping\"}\n\n",
            "data: {\"content\":\"\",\"prompt_progress\":{\"total\":9}}\n\n",
            ":\nevent: response.created\ndata: {}\n\nevent:response.in_progress\ndata: {}\n\n",
        ];
        let outputs = [
            "data: {\"content\":\"\\\"prompt_progress\\\":\"}\n\n",
            ":\nevent: message_start\ndata: {}\n\n",
            "data: [DONE]",
        ];
        let all = notices.concat();
        assert!(!has_output(all.as_bytes()));
        for output in outputs {
            assert!(has_output(format!("{all}{output}").as_bytes()), "{output}");
        }
    }
}
