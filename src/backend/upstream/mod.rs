//! HTTP to one server.
//!
//! Each request has a connection of its own. A server may close a connection after a stream
//! without saying so, and closing ours is how it learns that a client has left.

pub mod base_url;
pub mod connect;
pub mod tls;

use std::error::Error as _;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::{Request, Response};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use url::Url;

use super::exchange::{UpstreamBody, exchange};
use super::traffic::Traffic;
use crate::base::error::Error;
use crate::platform::sockets;
use base_url::BaseUrl;
use connect::{ConnectError, connect};

/// How long [`Upstream::get`] waits for its reply.
const GET_TIMEOUT: Duration = Duration::from_secs(2);
/// How long after a broken connection the exit of the process may still be seen.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// In bytes, for the gateway's own requests.
const LARGEST_REPLY: usize = 16 << 20;

/// Where a server listens.
#[derive(Clone, Debug)]
pub enum Address {
    Socket(PathBuf),
    /// A port of 127.0.0.1, where the server or the system has no Unix sockets.
    Loopback(u16),
    /// The `gateway.url` of a peer or a command.
    Url(Arc<BaseUrl>),
}

impl Address {
    pub fn url(url: Url) -> Self {
        Self::Url(Arc::new(BaseUrl::new(url)))
    }
}

/// Why a request has got no response.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("it takes no connections: {0}")]
    Connect(io::Error),
    #[error(transparent)]
    ConnectToUrl(Box<ConnectError>),
    #[error("it closed the connection without an answer")]
    Exchange(#[from] hyper::Error),
}

/// Why a request of the gateway's own has failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The server lacks the route or the feature.
    #[error("the engine says: {0}")]
    Unsupported(String),
    /// The server has answered with another error.
    #[error("the engine says: {0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl CallError {
    /// Whether the server has given no answer at all.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Io(_))
    }
}

impl SendError {
    /// Whether the server provably did not read the request, so that sending it again is safe.
    /// A socket that is closed with unread data resets its peer.
    pub fn is_unread(&self) -> bool {
        let Self::Exchange(error) = self else {
            return true;
        };
        let kind = error
            .source()
            .and_then(|source| source.downcast_ref::<io::Error>())
            .map(io::Error::kind);
        sockets::RESET_MEANS_UNREAD
            && matches!(kind, Some(io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe))
    }

    /// Whether nothing listens at the server's address any more.
    pub fn is_refused(&self) -> bool {
        let gone = [io::ErrorKind::NotFound, io::ErrorKind::ConnectionRefused];
        match self {
            Self::Connect(error) => gone.contains(&error.kind()),
            Self::ConnectToUrl(error) => error.is_refused,
            Self::Exchange(_) => false,
        }
    }
}

/// The way to one server. Clones share its counters.
#[derive(Clone, Debug)]
pub struct Upstream {
    pub address: Address,
    /// The `Authorization` header, for a server that demands a key.
    authorization: Option<HeaderValue>,
    /// Set once the process has ended, to what its open requests should be told.
    ending: watch::Receiver<Option<Error>>,
    /// How long status requests are held back after a request has been cancelled.
    quiet_time: Duration,
    quiet_until: watch::Sender<Instant>,
    pub traffic: Arc<Traffic>,
}

/// Starts the upstream's quiet time when it is dropped, unless it has been disarmed.
struct CancelGuard<'a>(Option<&'a Upstream>);

impl CancelGuard<'_> {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for CancelGuard<'_> {
    fn drop(&mut self) {
        if let Some(upstream) = self.0 {
            upstream.quiet_until.send_replace(Instant::now() + upstream.quiet_time);
        }
    }
}

impl Upstream {
    pub fn new(
        address: Address,
        api_key: Option<&str>,
        ending: watch::Receiver<Option<Error>>,
    ) -> Self {
        let header = |key| {
            let mut value = HeaderValue::try_from(format!("Bearer {key}").into_bytes()).ok()?;
            value.set_sensitive(true);
            Some(value)
        };
        Self {
            address,
            authorization: api_key.and_then(header),
            ending,
            quiet_time: Duration::ZERO,
            quiet_until: watch::Sender::new(Instant::now()),
            traffic: Arc::default(),
        }
    }

    /// Holds status requests back for `quiet_time` whenever a request has been cancelled.
    pub fn with_quiet_time(self, quiet_time: Duration) -> Self {
        Self { quiet_time, ..self }
    }

    /// Sends a request that makes the server work. Dropping the future cancels the work.
    pub async fn ask(&self, request: Request<Bytes>) -> Result<Response<UpstreamBody>, SendError> {
        self.ask_in_pieces(request.map(|body| vec![body])).await
    }

    /// Like [`Self::ask`], for a request whose body is in pieces.
    pub async fn ask_in_pieces(
        &self,
        request: Request<Vec<Bytes>>,
    ) -> Result<Response<UpstreamBody>, SendError> {
        let guard = CancelGuard(Some(self));
        let response = self.send(request).await;
        guard.disarm();
        let mut response = response?;
        self.traffic.note_answer();
        response.body_mut().traffic = Some(self.traffic.clone());
        Ok(response)
    }

    /// Sends a status request, after any quiet time. A server may notice that a client has left
    /// only while it answers nobody else, so polling would keep a cancelled generation going.
    pub async fn send_status(
        &self,
        request: Request<Vec<Bytes>>,
    ) -> Result<Response<UpstreamBody>, SendError> {
        let quiet_until = *self.quiet_until.borrow();
        if quiet_until > Instant::now() {
            tokio::time::sleep_until(quiet_until).await;
        }
        self.send(request).await
    }

    /// Sends a request that the server answers at once. Its response is no sign of work.
    pub async fn send(
        &self,
        mut request: Request<Vec<Bytes>>,
    ) -> Result<Response<UpstreamBody>, SendError> {
        request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let _waiting = self.traffic.start_waiting();
        match &self.address {
            Address::Socket(path) => {
                let stream = sockets::connect(path).await;
                Ok(exchange(stream.map_err(SendError::Connect)?, request).await?)
            }
            Address::Loopback(port) => {
                let stream = sockets::connect_loopback(*port).await;
                Ok(exchange(stream.map_err(SendError::Connect)?, request).await?)
            }
            // Boxed, so that a request to an engine does not carry room for TLS.
            Address::Url(url) => Box::pin(send_to_url(url, request)).await,
        }
    }

    /// Sends a JSON request of the gateway's own: a POST if it has a body, and else a GET.
    pub async fn call(
        &self,
        path: &str,
        body: Option<Value>,
        timeout: Duration,
    ) -> Result<Value, CallError> {
        let exchange = async {
            let request = if body.is_some() { Request::post(path) } else { Request::get(path) };
            let body = body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
            let request = request.header(CONTENT_TYPE, "application/json").body(vec![body]);
            let response =
                self.send(request.map_err(io::Error::other)?).await.map_err(io::Error::other)?;
            let status = response.status();
            let body = Limited::new(response.into_body(), LARGEST_REPLY)
                .collect()
                .await
                .map_err(io::Error::other)?;
            let reply: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
            let message =
                || reply["error"]["message"].as_str().map_or(status.to_string(), str::to_owned);
            match status.as_u16() {
                200..300 => Ok(reply),
                404 | 501 => Err(CallError::Unsupported(message())),
                _ => Err(CallError::Refused(message())),
            }
        };
        tokio::time::timeout(timeout, exchange).await.map_err(io::Error::from)?
    }

    /// The JSON reply to a GET. `None` on any failure.
    pub async fn get(&self, path: &str) -> Option<Value> {
        self.call(path, None, GET_TIMEOUT).await.ok()
    }

    /// Whether the process is known to have ended.
    pub fn has_ended(&self) -> bool {
        self.ending.borrow().is_some()
    }

    /// Why the process ended, or `None` if it lives on. A dying process closes its connections
    /// a moment before its exit is seen.
    pub async fn ending(&self) -> Option<Error> {
        let mut ending = self.ending.clone();
        let wait = tokio::time::timeout(EXIT_TIMEOUT, ending.wait_for(Option::is_some));
        wait.await.ok()?.ok()?.clone()
    }
}

async fn send_to_url(
    url: &BaseUrl,
    mut request: Request<Vec<Bytes>>,
) -> Result<Response<UpstreamBody>, SendError> {
    *request.uri_mut() = url.join(request.uri());
    if let Ok(host) = HeaderValue::from_str(url.authority()) {
        request.headers_mut().insert(HOST, host);
    }
    if let Some(password) = url.basic_authorization() {
        request.headers_mut().entry(AUTHORIZATION).or_insert(password);
    }
    let stream = connect(url).await.map_err(|error| SendError::ConnectToUrl(Box::new(error)))?;
    Ok(exchange(stream, request).await?)
}
