//! One client's request, for which one or more translated ones go to its model.

use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::Response;
use bytes::Bytes;
use tokio::time::Instant;
use tracing::warn;

use super::failure::Failure;
use super::request::Envelope;
use crate::api::app::{App, BufferedRequest};
use crate::api::proxy::forward::forward;
use crate::api::proxy::headers::CONVERSATION_ID;
use crate::api::request::budget::{Account, guarded};
use crate::api::request::query::Query;
use crate::api::request_log::RequestLog;
use crate::base::error::{Error, ErrorKind};
use crate::catalog::entry::Entry;
use crate::config::server::ServerKind;
use crate::gateway::keep_alive::KeepAliveGuard;
use crate::gateway::status::Status;
use crate::schedule::messages::KeepAlive;

/// The most that is read of an answer that is not a stream.
const LARGEST_ANSWER: usize = 256 << 20;

/// A request whose section is known. Its `keep_alive` takes effect when this is dropped.
pub struct Exchange {
    app: Arc<App>,
    pub entry: Arc<Entry>,
    /// The client's, as they are sent on.
    parts: Parts,
    account: Account,
    arrival: Instant,
    pub request_log: RequestLog,
    wants_unload: bool,
    _keep_alive: Option<KeepAliveGuard>,
}

/// The section that `name` stands for. Clients know an unknown one by the status 404.
pub async fn resolve(app: &App, name: &str) -> Result<Arc<Entry>, Error> {
    app.gateway.resolve(name).await.map_err(|error| match error.kind {
        ErrorKind::Permanent => Error { kind: ErrorKind::NotFound, ..error },
        _ => error,
    })
}

impl Exchange {
    pub async fn open(
        app: Arc<App>,
        request: BufferedRequest,
        envelope: &Envelope,
        request_log: RequestLog,
    ) -> Result<Self, Error> {
        let BufferedRequest { mut parts, account, arrival, .. } = request;
        let entry = resolve(&app, &envelope.model).await?;
        request_log.set_model(&entry.section.id);
        // The gateway reads the answer itself, so it must be plain, and cannot be resumed.
        for name in [ACCEPT.as_str(), ACCEPT_ENCODING.as_str(), CONVERSATION_ID] {
            parts.headers.remove(name);
        }
        parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let guard = |keep_alive| KeepAliveGuard::new(&app.gateway, &entry.section.id, keep_alive);
        let _keep_alive = envelope.keep_alive.map(guard);
        let wants_unload = envelope.keep_alive == Some(KeepAlive::For(Duration::ZERO));
        Ok(Self { app, entry, parts, account, arrival, request_log, wants_unload, _keep_alive })
    }

    /// Sends a translated request, and returns as soon as a successful response begins.
    pub async fn send(&self, path: &'static str, body: Vec<u8>) -> Result<Response, Failure> {
        let charge = self.account.reserve(body.capacity())?;
        let mut parts = self.parts.clone();
        parts.uri = Uri::from_static(path);
        let request = BufferedRequest {
            parts,
            body: guarded(body, charge),
            account: self.account.clone(),
            arrival: self.arrival,
        };
        self.request_log.reopen();
        let response = forward(&self.app, &Query::default(), request, &self.request_log).await?;
        if !response.status().is_success() {
            return Err(Failure::in_response(response).await);
        }
        Ok(response)
    }

    /// Receives all of a response's body.
    pub async fn receive(&self, response: Response) -> Result<Bytes, Error> {
        let body = axum::body::to_bytes(response.into_body(), LARGEST_ANSWER).await;
        let body = body.map_err(|error| {
            let cause = format!("the server's answer did not arrive whole: {error}");
            Error::retryable(cause, "try again, with less at a time")
        })?;
        let charge = self.account.count(body.len());
        Ok(guarded(body, charge))
    }

    /// Does what a request without content asks for: it waits until the model is loaded, or with
    /// a `keep_alive` of 0 lets it go. Returns Ollama's word for the outcome.
    pub async fn load_or_unload(self) -> Result<&'static str, Error> {
        let gateway = &self.app.gateway;
        let section = &self.entry.section;
        let mut outcome = "load";
        if self.wants_unload {
            if section.policy.pin && matches!(gateway.status(&section.id), Status::Loaded(_)) {
                warn!("{} stays loaded despite keep_alive 0, since it has gateway.pin", section.id);
            } else {
                outcome = "unload";
            }
        } else if self.entry.kind() != ServerKind::Peer {
            gateway.lease(&gateway.process_of(&section.id), true, None).await?;
            self.request_log.mark_sent_to_engine();
        }
        self.request_log.set_status(StatusCode::OK);
        Ok(outcome)
    }

    /// The milliseconds that the request has waited for its model, and that it has taken in all.
    pub fn wait_and_total_ms(&self) -> (f64, f64) {
        let total = self.arrival.elapsed().as_secs_f64() * 1e3;
        (self.request_log.wait_ms().unwrap_or(0.0).min(total), total)
    }
}
