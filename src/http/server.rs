//! Taking connections, and the limits on each.

mod connection;

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::connection::Connection;
use super::{App, access, answer};

const MOST_CONNECTIONS: u64 = 8192;
/// For pipes, models and state.
const SPARE_DESCRIPTORS: u64 = 128;
/// What a connection holds of its headers, and of an answer that its client is slow to read.
const CONNECTION_BUFFER: usize = 24 << 10;

/// Stops listening at `closing`, and returns when the open connections have ended.
pub async fn serve(listener: TcpListener, app: App, closing: impl Future) {
    let _ = tune(&listener);
    let mut protocol = http1::Builder::new();
    protocol
        .timer(TokioTimer::new())
        .header_read_timeout(app.limits.sender_timeout)
        .max_buf_size(CONNECTION_BUFFER);
    let service = TowerToHyperService::new(router(app));
    let limit = most_connections();
    let permits = Arc::new(Semaphore::new(limit));
    let shutdown = CancellationToken::new();
    let mut closing = pin!(closing);
    loop {
        let next = async { (permits.clone().acquire_owned().await, accept(&listener).await) };
        let (Ok(permit), stream) = (tokio::select! {
            next = next => next,
            _ = &mut closing => break,
        }) else {
            break;
        };
        let io = TokioIo::new(Connection::new(stream, permit));
        let connection = protocol.serve_connection(io, service.clone()).with_upgrades();
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            let mut connection = pin!(connection);
            if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    shutdown.cancel();
    let _ = permits.acquire_many(limit as u32).await;
}

fn router(app: App) -> Router {
    let app = Arc::new(app);
    let gate = axum::middleware::from_fn_with_state(app.clone(), access::keep_out_other_pages);
    Router::new().fallback(answer).layer(access::cors()).layer(gate).with_state(app)
}

/// Each may need a second descriptor, to its engine. The usual limit of 1,024 is raised for that.
fn most_connections() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (2 * MOST_CONNECTIONS + SPARE_DESCRIPTORS).min(maximum.unwrap_or(u64::MAX));
    let mut limit = current.unwrap_or(u64::MAX);
    if limit < wanted
        && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
    {
        limit = wanted;
    }
    (limit.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(8, MOST_CONNECTIONS) as usize
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!("cannot take a connection: {error}; check `ulimit -n`");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// On Linux, each connection inherits these from the listener.
fn tune(listener: &TcpListener) -> io::Result<()> {
    const LONGEST_STALL: Duration = Duration::from_secs(60);
    // A token must not wait for the one before it to be acknowledged.
    sockopt::set_tcp_nodelay(listener, true)?;
    // A client that stops reading, or whose laptop sleeps, would hold its model for ever.
    sockopt::set_tcp_user_timeout(listener, LONGEST_STALL.as_millis() as u32)?;
    sockopt::set_tcp_keepidle(listener, LONGEST_STALL)?;
    Ok(sockopt::set_socket_keepalive(listener, true)?)
}
