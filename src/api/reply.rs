//! What the gateway's own replies share: JSON bodies, and the status of an error.

use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::base::diagnostic::shorten;
use crate::base::error::{Error, ErrorKind};

/// A JSON reply. Its content type names the character set, as llama-server's does and axum's does not.
pub fn json(body: &impl Serialize) -> Response {
    ([(CONTENT_TYPE, "application/json; charset=utf-8")], to_json(body)).into_response()
}

/// `value` as JSON text. Only a map whose keys are not strings could fail, and no reply has one.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// The HTTP status of an error, which is the same in every dialect.
pub fn status_of(error: &Error) -> StatusCode {
    match error.kind {
        ErrorKind::Permanent | ErrorKind::AlreadyDone => StatusCode::BAD_REQUEST,
        ErrorKind::Unauthorized => StatusCode::UNAUTHORIZED,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::TooSlow => StatusCode::REQUEST_TIMEOUT,
        ErrorKind::Retryable(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// The error for a path that does not exist, or not with this method. Its first words are llama-server's.
pub fn no_route(method: &Method, uri: &Uri) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("File Not Found: no route for {method} {}", shorten(uri.path())),
        "point clients at /v1; GET /v1/models lists the models",
    )
}

/// Lets a handler return an [`Error`]. The response only carries it out to the layer
/// `finish_response`, which knows the request's dialect and writes the body.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = status_of(&self).into_response();
        response.extensions_mut().insert(self);
        response
    }
}
