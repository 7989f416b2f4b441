//! Clients' connections: accepting them, their TCP options, and the limit on open descriptors.

use std::io;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_util::either::Either;

use super::listen::Listener;

/// A connection that a [`Listener`] has accepted.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Waits for the next connection.
pub async fn accept(listener: &Listener) -> io::Result<Box<dyn Stream>> {
    match listener {
        Either::Left(tcp) => Ok(Box::new(tcp.accept().await?.0)),
        Either::Right(unix) => Ok(Box::new(unix.accept().await?.0)),
    }
}

/// The TCP socket of a listener that has one.
pub fn as_tcp(listener: &Listener) -> Option<&TcpListener> {
    match listener {
        Either::Left(tcp) => Some(tcp),
        Either::Right(_) => None,
    }
}

/// Makes the connections of `listener` send each write at once, and close if their peer stalls
/// for `stall_timeout`. On Linux each connection inherits these options from its listener.
pub fn set_streaming_options(listener: &TcpListener, stall_timeout: Duration) -> io::Result<()> {
    let socket = SockRef::from(listener);
    // A token must not wait for the one before it to be acknowledged.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_user_timeout(Some(stall_timeout))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(stall_timeout))
}

/// Raises this process's limit on open descriptors towards `wanted`, as far as the system allows.
/// Returns the limit that then holds, or `None` if there is none.
pub fn raise_descriptor_limit(wanted: u64) -> Option<u64> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current?;
    let allowed = wanted.min(maximum.unwrap_or(u64::MAX));
    if current >= allowed {
        return Some(current);
    }
    match setrlimit(Resource::Nofile, Rlimit { current: Some(allowed), maximum }) {
        Ok(()) => Some(allowed),
        Err(_) => Some(current),
    }
}
