//! Listening on Windows, where there are only TCP ports.

use std::io;
use std::path::{Path, PathBuf};

use socket2::Socket;
use tokio::net::TcpStream;

/// A socket that listens at a path. None can exist.
pub enum UnixListener {}

impl UnixListener {
    pub async fn accept(&self) -> io::Result<(TcpStream, ())> {
        match *self {}
    }
}

/// The file of a Unix socket. None can exist.
pub enum SocketFile {}

/// Lingering connections block no port here, and `SO_REUSEADDR` would take one that is in use.
pub(super) fn allow_reuse(_socket: &Socket, reuse_port: bool) -> io::Result<()> {
    if reuse_port {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "Windows cannot share a port"));
    }
    Ok(())
}

pub(super) async fn bind_path(_path: &Path) -> io::Result<(UnixListener, SocketFile)> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "warmbunk uses no Unix sockets on Windows"))
}

/// The path at which a Unix socket listens.
pub fn path_of(listener: &UnixListener) -> io::Result<PathBuf> {
    match *listener {}
}
