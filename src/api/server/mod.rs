//! The HTTP server: taking connections, and the limits on each.

pub mod connection;
pub mod layers;
pub mod static_files;
pub mod tools;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::{debug, warn};

use super::access::Peer;
use super::app::App;
use crate::platform::hints::OUT_OF_DESCRIPTORS;
use crate::platform::listen::Listener;
use crate::platform::net::{self, Stream};
use connection::Connection;
use layers::HttpService;

const MOST_CONNECTIONS: u64 = 8192;
/// The descriptors that are kept for pipes, models and state.
const SPARE_DESCRIPTORS: u64 = 128;
/// What a connection holds of its headers, and of an answer that its client is slow to read.
const CONNECTION_BUFFER: usize = 24 << 10;
/// How long a client may read nothing. Without it, one whose laptop sleeps would hold its model
/// for ever.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

type MaybeTls = Either<Connection, Box<TlsStream<Connection>>>;

/// Serves clients at `listeners`, and warmbunk's own commands at `control`, which has no TLS and no
/// prefix. Stops listening at `closing`, and returns when the open connections have ended.
pub async fn serve(
    listeners: Vec<Listener>,
    control: Option<TcpListener>,
    app: App,
    closing: impl Future,
) {
    let app = Arc::new(app);
    let limit = most_connections();
    let permits = Arc::new(Semaphore::new(limit as usize));
    let shutdown = CancellationToken::new();
    let start = |listener, service, tls| {
        let header_timeout = app.limits.sender_timeout;
        let server = Arc::new(Server { service, tls, header_timeout, shutdown: shutdown.clone() });
        let accepting = server.accept_all(listener, permits.clone());
        tokio::spawn(shutdown.clone().run_until_cancelled_owned(accepting));
    };
    for listener in listeners {
        let address = net::as_tcp(&listener).and_then(|tcp| tcp.local_addr().ok());
        let service = layers::for_clients(&app, address);
        start(listener, service, app.access.tls.clone());
    }
    if let Some(listener) = control {
        start(Listener::Left(listener), layers::for_commands(&app), None);
    }
    closing.await;
    shutdown.cancel();
    // Each open connection holds a permit.
    let _ = permits.acquire_many(limit).await;
}

/// What the connections of one listener share.
struct Server {
    service: HttpService,
    tls: Option<TlsAcceptor>,
    /// How long a client has for the TLS handshake, and then for each request's headers.
    header_timeout: Duration,
    shutdown: CancellationToken,
}

impl Server {
    async fn accept_all(self: Arc<Self>, listener: Listener, permits: Arc<Semaphore>) {
        let write_timeout = match net::as_tcp(&listener) {
            Some(tcp) => {
                // A timeout of TCP's own also sees what a slow client has acknowledged.
                let _ = net::set_streaming_options(tcp, STALL_TIMEOUT);
                (!net::HAS_STALL_TIMEOUT).then_some(STALL_TIMEOUT)
            }
            None => Some(STALL_TIMEOUT),
        };
        loop {
            let (stream, peer) = accept(&listener).await;
            let Ok(permit) = permits.clone().acquire_owned().await else {
                return;
            };
            let connection = Connection::new(stream, permit, write_timeout);
            tokio::spawn(self.clone().serve_connection(connection, peer));
        }
    }

    async fn serve_connection(self: Arc<Self>, connection: Connection, peer: Peer) {
        let stream = match self.shutdown.run_until_cancelled(self.handshake(connection)).await {
            Some(Ok(stream)) => stream,
            Some(Err(error)) => return debug!("a TLS handshake failed: {error}"),
            None => return,
        };
        let service = service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            self.service.clone().oneshot(request.map(Body::new))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.header_timeout)
            .max_buf_size(CONNECTION_BUFFER)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        let mut connection = pin!(connection);
        let ended = self.shutdown.run_until_cancelled(connection.as_mut()).await;
        if ended.is_none() {
            // The gateway is shutting down. The request that is under way may finish.
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn handshake(&self, connection: Connection) -> io::Result<MaybeTls> {
        let Some(tls) = &self.tls else {
            return Ok(Either::Left(connection));
        };
        // Boxed, so that a plain connection's task does not carry room for the TLS state.
        let stream = timeout(self.header_timeout, Box::pin(tls.accept(connection))).await??;
        Ok(Either::Right(Box::new(stream)))
    }
}

/// How many connections may be open at once. Each may need a second descriptor, to its engine, so
/// this raises the usual limit of 1,024.
fn most_connections() -> u32 {
    let wanted = 2 * MOST_CONNECTIONS + SPARE_DESCRIPTORS;
    let descriptors = net::raise_descriptor_limit(wanted).unwrap_or(wanted);
    (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(8, MOST_CONNECTIONS) as u32
}

/// Waits for the next connection. After an error, such as a lack of descriptors, it tries again.
async fn accept(listener: &Listener) -> (Box<dyn Stream>, Peer) {
    loop {
        match accept_once(listener).await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!("cannot take a connection: {error}; {OUT_OF_DESCRIPTORS}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn accept_once(listener: &Listener) -> io::Result<(Box<dyn Stream>, Peer)> {
    let Some(tcp) = net::as_tcp(listener) else {
        return Ok((net::accept(listener).await?, Peer::ThisMachine));
    };
    let (stream, address) = tcp.accept().await?;
    let is_local = address.ip().to_canonical().is_loopback();
    Ok((Box::new(stream), if is_local { Peer::ThisMachine } else { Peer::Elsewhere }))
}
