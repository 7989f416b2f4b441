//! An error of the gateway's that has a status of its own.

use axum::http::StatusCode;
use axum::response::Response;

use crate::api::dialect::Dialect;
use crate::api::reply::status_of;
use crate::api::request_log::RequestLog;
use crate::base::error::Error;

/// A request that cannot work, with the status that an engine or a proxy would give it.
pub struct Refusal {
    pub status: StatusCode,
    pub error: Error,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { status: status_of(&error), error }
    }
}

impl Refusal {
    /// Logs the refusal, and returns the response for it.
    pub fn respond(self, dialect: Dialect, request_log: &RequestLog) -> Response {
        request_log.set_error(&self.error);
        request_log.set_status(self.status);
        if self.status == status_of(&self.error) {
            return dialect.error_response(&self.error);
        }
        dialect.refusal_response(self.status, &self.error)
    }
}
