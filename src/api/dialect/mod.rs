//! A fault, in the form that each family of clients understands.

pub mod responses;
pub mod sse;

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use serde_json::{Value, json};

use super::proxy::capability::Refusal;
use super::request::route::decode_path;
use crate::base::error::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// Chat completions, and llama-server's own routes.
    OpenAi,
    Responses,
    Anthropic,
}

impl Dialect {
    pub fn of(path: &str) -> Self {
        let path = decode_path(path);
        let route = path.strip_prefix("/v1").unwrap_or(&path);
        if route.starts_with("/messages") {
            Self::Anthropic
        } else if route.starts_with("/responses") {
            Self::Responses
        } else {
            Self::OpenAi
        }
    }

    pub fn response(self, error: &Error) -> Response {
        let mut response = crate::api::router_compat::json(&self.body(error));
        *response.status_mut() = status_of(error);
        let headers = response.headers_mut();
        match error.kind {
            ErrorKind::Retryable(wait) => {
                headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into())
            }
            ErrorKind::Unauthorized => {
                headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => None,
        };
        response
    }

    /// With the status and the type that the engine would have given.
    pub fn refusal(self, refusal: &Refusal) -> Response {
        let mut body = self.body(&refusal.error);
        body["error"]["code"] = json!(refusal.status.as_u16());
        if refusal.status == StatusCode::NOT_IMPLEMENTED {
            body["error"]["type"] = json!("not_supported_error");
        } else if refusal.status.is_server_error() {
            body["error"]["type"] = json!("server_error");
        }
        let mut response = crate::api::router_compat::json(&body);
        *response.status_mut() = refusal.status;
        response
    }

    /// For a stream that has begun. Anthropic's SDK ignores an error that has no `event:` line.
    pub fn event(self, error: &Error) -> Bytes {
        let is_passing = matches!(error.kind, ErrorKind::Retryable(_));
        self.frame(
            self.body(error),
            if is_passing { "server_error" } else { "invalid_request_error" },
        )
    }

    /// For an error that the engine gave after the stream had begun without it.
    pub fn engine_error_event(
        self,
        status: StatusCode,
        reply: &[u8],
        is_for_opencode: bool,
    ) -> Bytes {
        let mut error = serde_json::from_slice::<Value>(reply).unwrap_or_default()["error"].clone();
        let Some(message) = error["message"].as_str().map(str::to_owned) else {
            return self.event(&Error::retryable(
                format!("the engine answered with no stream ({status})"),
                "try again",
            ));
        };
        let code = match error["type"] == "exceed_context_size_error" {
            true => "context_length_exceeded",
            false if status.is_client_error() => "invalid_request_error",
            false => "server_error",
        };
        if self == Self::Anthropic {
            error["type"] =
                json!(if status.is_client_error() { "invalid_request_error" } else { "api_error" });
            return self.frame(json!({"type": "error", "error": error}), code);
        }
        // In a stream, only this form makes OpenCode compact its context and go on.
        if is_for_opencode && code == "context_length_exceeded" {
            error["message"] = json!(
                json!({"type": "error", "error": {"code": code, "message": message}}).to_string()
            );
        }
        self.frame(json!({"error": error}), code)
    }

    fn frame(self, mut body: Value, code: &str) -> Bytes {
        if self == Self::Responses {
            // The API's own error event is flat, but OpenAI's SDK raises only on `error`.
            body["type"] = json!("error");
            body["code"] = json!(code);
            body["message"] = body["error"]["message"].clone();
            body["param"] = Value::Null;
        }
        let name = if self == Self::OpenAi { "" } else { "event: error\n" };
        format!("{name}data: {body}\n\n").into()
    }

    pub fn body(self, problem: &Error) -> Value {
        let (status, openai_type, anthropic_type) = classify(problem.kind);
        let error =
            |kind| json!({"code": status.as_u16(), "message": problem.to_string(), "type": kind});
        match self {
            Self::Anthropic => json!({"type": "error", "error": error(anthropic_type)}),
            Self::OpenAi | Self::Responses => json!({"error": error(openai_type)}),
        }
    }
}

pub fn status_of(error: &Error) -> StatusCode {
    classify(error.kind).0
}

/// The status, and the error's type as llama-server and as Anthropic name it.
fn classify(kind: ErrorKind) -> (StatusCode, &'static str, &'static str) {
    let same = |status, name| (status, name, name);
    match kind {
        ErrorKind::Permanent | ErrorKind::AlreadyDone => {
            same(StatusCode::BAD_REQUEST, "invalid_request_error")
        }
        ErrorKind::Unauthorized => same(StatusCode::UNAUTHORIZED, "authentication_error"),
        ErrorKind::Forbidden => same(StatusCode::FORBIDDEN, "permission_error"),
        ErrorKind::NotFound => same(StatusCode::NOT_FOUND, "not_found_error"),
        ErrorKind::TooLarge => {
            (StatusCode::PAYLOAD_TOO_LARGE, "invalid_request_error", "request_too_large")
        }
        ErrorKind::TooSlow => same(StatusCode::REQUEST_TIMEOUT, "invalid_request_error"),
        ErrorKind::Retryable(_) => {
            (StatusCode::SERVICE_UNAVAILABLE, "unavailable_error", "api_error")
        }
    }
}
