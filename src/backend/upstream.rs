//! HTTP to one child.
//!
//! Each request has a connection of its own. The engine closes a connection after a stream
//! without saying so, and closing ours is how it learns that a client has left.

use std::error::Error as _;
use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::{Request, Response};
use serde_json::Value;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::time::Instant;

use super::exchange::{UpstreamBody, exchange_pieces};
use super::watchdog::Traffic;
use crate::base::error::Error;

#[derive(Clone, Debug)]
pub enum Address {
    Socket(PathBuf),
    /// For an engine that cannot listen on a Unix socket.
    Loopback(u16),
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("it takes no connections: {0}")]
    Connect(io::Error),
    #[error("it closed the connection without an answer")]
    Exchange(#[from] hyper::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the engine says: {0}")]
    Unsupported(String),
    #[error("the engine says: {0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl CallError {
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Io(_))
    }
}

impl SendError {
    /// Whether the engine provably did not read the request, so that sending it again is safe.
    /// A socket that is closed with unread data resets its peer.
    pub fn is_unread(&self) -> bool {
        let Self::Exchange(error) = self else {
            return true;
        };
        let kind = error
            .source()
            .and_then(|source| source.downcast_ref::<io::Error>())
            .map(io::Error::kind);
        matches!(kind, Some(io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe))
    }

    /// Whether nothing listens at the child's address any more.
    pub fn is_refused(&self) -> bool {
        let gone = [io::ErrorKind::NotFound, io::ErrorKind::ConnectionRefused];
        matches!(self, Self::Connect(error) if gone.contains(&error.kind()))
    }
}

/// A little over the second for which the engine must be left alone. See [`Upstream::look`].
const QUIET_TIME: Duration = Duration::from_millis(1200);

#[derive(Clone, Debug)]
pub struct Upstream {
    pub address: Address,
    /// The `Authorization` header, for a child that demands a key.
    authorization: Option<HeaderValue>,
    /// Set once the process has ended, to what its open requests should be told.
    ending: watch::Receiver<Option<Error>>,
    quiet_until: watch::Sender<Instant>,
    pub traffic: Arc<Traffic>,
}

/// Starts a quiet time if it is dropped while it still holds the upstream.
struct Abandonment<'a>(Option<&'a Upstream>);

impl Drop for Abandonment<'_> {
    fn drop(&mut self) {
        if let Some(upstream) = self.0 {
            upstream.quiet_until.send_replace(Instant::now() + QUIET_TIME);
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
            quiet_until: watch::Sender::new(Instant::now()),
            traffic: Arc::default(),
        }
    }

    /// For a request that makes the engine work. Dropping the future calls the work off.
    pub async fn ask(&self, request: Request<Bytes>) -> Result<Response<UpstreamBody>, SendError> {
        self.ask_in_pieces(request.map(|body| vec![body])).await
    }

    /// The same, for a request whose body is in pieces.
    pub async fn ask_in_pieces(
        &self,
        request: Request<Vec<Bytes>>,
    ) -> Result<Response<UpstreamBody>, SendError> {
        let mut abandonment = Abandonment(Some(self));
        let response = self.send(request).await;
        abandonment.0 = None;
        let mut response = response?;
        self.traffic.note_answer();
        response.body_mut().traffic = Some(self.traffic.clone());
        Ok(response)
    }

    /// For a status request. Before its first token, or without streaming, b9222 notices that a
    /// client has left only after a second in which it answered nobody else. So whoever polls
    /// `/slots` would keep an abandoned generation going, and has to wait that second out.
    pub async fn look(
        &self,
        request: Request<Vec<Bytes>>,
    ) -> Result<Response<UpstreamBody>, SendError> {
        let quiet_until = *self.quiet_until.borrow();
        if quiet_until > Instant::now() {
            tokio::time::sleep_until(quiet_until).await;
        }
        self.send(request).await
    }

    /// For a request that the engine answers without a slot.
    pub async fn send(
        &self,
        mut request: Request<Vec<Bytes>>,
    ) -> Result<Response<UpstreamBody>, SendError> {
        request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let _waiting = self.traffic.wait();
        match &self.address {
            Address::Socket(path) => {
                let stream = connect(path).await;
                Ok(exchange_pieces(stream.map_err(SendError::Connect)?, request).await?)
            }
            Address::Loopback(port) => {
                let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await;
                Ok(exchange_pieces(stream.map_err(SendError::Connect)?, request).await?)
            }
        }
    }

    /// A request of the gateway's own: a GET without a body, else a POST.
    pub async fn call(
        &self,
        path: &str,
        body: Option<Value>,
        patience: Duration,
    ) -> Result<Value, CallError> {
        let exchange = async {
            let request = if body.is_some() { Request::post(path) } else { Request::get(path) };
            let body = body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
            let request = request.header(CONTENT_TYPE, "application/json").body(vec![body]);
            let response =
                self.send(request.map_err(io::Error::other)?).await.map_err(io::Error::other)?;
            let status = response.status();
            let body = Limited::new(response.into_body(), 16 << 20)
                .collect()
                .await
                .map_err(io::Error::other)?;
            let reply: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
            let words =
                || reply["error"]["message"].as_str().map_or(status.to_string(), str::to_owned);
            match status.as_u16() {
                200..300 => Ok(reply),
                404 | 501 => Err(CallError::Unsupported(words())),
                _ => Err(CallError::Refused(words())),
            }
        };
        tokio::time::timeout(patience, exchange).await.map_err(io::Error::from)?
    }

    pub async fn get(&self, path: &str) -> Option<Value> {
        self.call(path, None, Duration::from_secs(2)).await.ok()
    }

    pub fn has_ended(&self) -> bool {
        self.ending.borrow().is_some()
    }

    /// Why the process ended, or `None` if it lives on. A dying process closes its connections
    /// a moment before its exit is seen.
    pub async fn ending(&self) -> Option<Error> {
        let mut ending = self.ending.clone();
        let wait = tokio::time::timeout(Duration::from_secs(3), ending.wait_for(Option::is_some));
        wait.await.ok()?.ok()?.clone()
    }
}

/// llama-server's backlog holds five connections, and a Unix socket turns the next away at once.
async fn connect(path: &Path) -> io::Result<UnixStream> {
    let mut pause = Duration::from_millis(1);
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(pause).await
            }
            outcome => return outcome,
        }
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}
