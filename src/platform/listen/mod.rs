//! Opening listening sockets, on a TCP port or at a path.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio_util::either::Either;

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

/// The most bytes that the path of a Unix socket may have.
pub const LONGEST_SOCKET_PATH: usize = if cfg!(target_os = "macos") { 103 } else { 107 };

/// How many connections may wait to be accepted.
const BACKLOG: i32 = 4096;

/// A listening socket of either kind.
pub type Listener = Either<TcpListener, UnixListener>;

/// The options of a TCP listener that must be set before it is bound.
#[derive(Clone, Copy, Debug)]
pub struct BindOptions {
    /// Lets other processes listen on the same port.
    pub reuse_port: bool,
    /// Keeps an IPv6 socket from taking IPv4 connections too, as `::` otherwise does.
    pub ipv6_only: bool,
}

/// Listens on a TCP port, even while the connections of an earlier process linger there.
pub fn bind_tcp(address: SocketAddr, options: BindOptions) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    allow_reuse(&socket, options.reuse_port)?;
    // On Windows a socket takes only IPv6 unless it is told otherwise.
    if address.is_ipv6() && (options.ipv6_only || cfg!(windows)) {
        socket.set_only_v6(options.ipv6_only)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Listens on a Unix socket. It replaces a socket that nothing listens on, as a killed process
/// leaves one, but no other file.
pub async fn bind_unix(path: &Path) -> io::Result<(Listener, SocketFile)> {
    let (listener, file) = bind_path(path).await?;
    Ok((Listener::Right(listener), file))
}

/// A shell command that names the program that listens on `port`.
pub fn command_to_find_listener(port: u16) -> String {
    match std::env::consts::OS {
        "windows" => format!("netstat -ano | findstr :{port}"),
        "macos" => format!("lsof -nP -iTCP:{port} -sTCP:LISTEN"),
        _ => format!("ss -ltnp 'sport = :{port}'"),
    }
}
