//! Clients' connections: accepting them, their TCP options, and the limit on open descriptors.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_util::either::Either;

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;
use super::listen::Listener;

/// Whether TCP itself closes a connection whose peer has stopped reading.
pub const HAS_STALL_TIMEOUT: bool = cfg!(target_os = "linux");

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
/// for `stall_timeout`. See [`HAS_STALL_TIMEOUT`]. Each connection inherits them from its listener.
pub fn set_streaming_options(listener: &TcpListener, stall_timeout: Duration) -> io::Result<()> {
    let socket = SockRef::from(listener);
    // A token must not wait for the one before it to be acknowledged.
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(stall_timeout))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(stall_timeout))
}
