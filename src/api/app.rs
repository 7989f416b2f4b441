//! The state that all routes share.

use std::sync::Arc;

use axum::extract::{FromRequest, Request, State};
use axum::http::request::Parts;
use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::access::Access;
use super::proxy::capability::Capabilities;
use super::proxy::resumable::registry::Sessions;
use super::request::body::Limits;
use super::request::budget::Account;
use super::request_log::RequestHistory;
use crate::base::error::Error;
use crate::gateway::handle::Handle;

/// The gateway, and the settings and state of its API.
pub struct App {
    pub gateway: Handle,
    pub access: Access,
    pub limits: Limits,
    pub history: History,
    /// Whether a request loads its model, unless its query says otherwise.
    pub autoload: bool,
    /// From `--models-max`. `None` for no limit.
    pub models_max: Option<usize>,
    /// Cancelled when the time to drain is up. It cuts the answers of peers, which no process ends.
    pub out_of_time: CancellationToken,
}

/// What the API remembers of earlier requests.
#[derive(Default)]
pub struct History {
    pub requests: Arc<RequestHistory>,
    /// The resumable streams.
    pub sessions: Sessions,
    pub capabilities: Capabilities,
}

/// The extractor through which a handler gets the [`App`].
pub type AppState = State<Arc<App>>;

/// An extractor for a request whose whole body has been received, within the [`Limits`].
pub struct BufferedRequest {
    pub parts: Parts,
    pub body: Bytes,
    /// The request's part of `--max-buffered`, which the body has been charged to.
    pub account: Account,
    /// When its headers had come.
    pub arrival: Instant,
}

impl BufferedRequest {
    /// Receives the body of `request`.
    pub async fn receive(app: &App, request: Request) -> Result<Self, Error> {
        let arrival = Instant::now();
        let (parts, body) = request.into_parts();
        let account = app.limits.account();
        let body = app.limits.receive(&account, body).await?;
        Ok(Self { parts, body, account, arrival })
    }
}

impl FromRequest<Arc<App>> for BufferedRequest {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Error> {
        Self::receive(app, request).await
    }
}
