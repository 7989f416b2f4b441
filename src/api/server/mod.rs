//! Taking connections, and the limits on each.

pub mod connection;
pub mod layers;
pub mod static_files;
pub mod tools;

use std::io::{self};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::App;
use connection::{Connection, Stream};

const MOST_CONNECTIONS: u64 = 8192;
/// For pipes, models and state.
const SPARE_DESCRIPTORS: u64 = 128;
/// What a connection holds of its headers, and of an answer that its client is slow to read.
const CONNECTION_BUFFER: usize = 24 << 10;
/// A client that stops reading, or whose laptop sleeps, would hold its model for ever.
const LONGEST_STALL: Duration = Duration::from_secs(60);

type Listener = Either<TcpListener, UnixListener>;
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
    let start = |listener, router, tls| {
        let timeout = app.limits.sender_timeout;
        let server = Arc::new(Server { router, tls, timeout, shutdown: shutdown.clone() });
        let accepting = server.accept_all(listener, permits.clone());
        tokio::spawn(shutdown.clone().run_until_cancelled_owned(accepting));
    };
    for listener in listeners {
        let router = layers::for_clients(&app, is_loopback(&listener));
        start(listener, router, app.access.tls.clone());
    }
    if let Some(listener) = control {
        start(Either::Left(listener), layers::for_commands(&app), None);
    }
    closing.await;
    shutdown.cancel();
    let _ = permits.acquire_many(limit).await;
}

/// What the connections of one listener share.
struct Server {
    router: Router,
    tls: Option<TlsAcceptor>,
    /// For the TLS handshake, and then for each request's headers.
    timeout: Duration,
    shutdown: CancellationToken,
}

impl Server {
    async fn accept_all(self: Arc<Self>, listener: Listener, permits: Arc<Semaphore>) {
        if let Either::Left(listener) = &listener {
            let _ = tune(listener);
        }
        // TCP has a timeout of its own, which also sees what a slow client has acknowledged.
        let write_timeout = matches!(listener, Either::Right(_)).then_some(LONGEST_STALL);
        loop {
            let stream = accept(&listener).await;
            let Ok(permit) = permits.clone().acquire_owned().await else {
                return;
            };
            let connection = Connection::new(stream, permit, write_timeout);
            tokio::spawn(self.clone().serve_connection(connection));
        }
    }

    async fn serve_connection(self: Arc<Self>, connection: Connection) {
        let stream = match self.shutdown.run_until_cancelled(self.handshake(connection)).await {
            Some(Ok(stream)) => stream,
            Some(Err(error)) => return debug!("a TLS handshake failed: {error}"),
            None => return,
        };
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.timeout)
            .max_buf_size(CONNECTION_BUFFER)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(self.router.clone()))
            .with_upgrades();
        let mut connection = pin!(connection);
        if self.shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn handshake(&self, connection: Connection) -> io::Result<MaybeTls> {
        let Some(tls) = &self.tls else {
            return Ok(Either::Left(connection));
        };
        // Boxed, so that a plain connection's task does not carry room for the TLS state.
        let stream = timeout(self.timeout, Box::pin(tls.accept(connection))).await??;
        Ok(Either::Right(Box::new(stream)))
    }
}

fn is_loopback(listener: &Listener) -> bool {
    let Either::Left(listener) = listener else {
        return false;
    };
    listener.local_addr().is_ok_and(|address| address.ip().is_loopback())
}

/// Each may need a second descriptor, to its engine. The usual limit of 1,024 is raised for that.
fn most_connections() -> u32 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (2 * MOST_CONNECTIONS + SPARE_DESCRIPTORS).min(maximum.unwrap_or(u64::MAX));
    let mut limit = current.unwrap_or(u64::MAX);
    if limit < wanted
        && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
    {
        limit = wanted;
    }
    (limit.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(8, MOST_CONNECTIONS) as u32
}

async fn accept(listener: &Listener) -> Box<dyn Stream> {
    loop {
        let accepted: io::Result<Box<dyn Stream>> = match listener {
            Either::Left(tcp) => tcp.accept().await.map(|(stream, _)| Box::new(stream) as _),
            Either::Right(unix) => unix.accept().await.map(|(stream, _)| Box::new(stream) as _),
        };
        match accepted {
            Ok(stream) => return stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!("cannot take a connection: {error}; check `ulimit -n`");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// On Linux, each connection inherits these from the listener.
fn tune(listener: &TcpListener) -> io::Result<()> {
    // A token must not wait for the one before it to be acknowledged.
    sockopt::set_tcp_nodelay(listener, true)?;
    sockopt::set_tcp_user_timeout(listener, LONGEST_STALL.as_millis() as u32)?;
    sockopt::set_tcp_keepidle(listener, LONGEST_STALL)?;
    Ok(sockopt::set_socket_keepalive(listener, true)?)
}
