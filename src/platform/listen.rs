//! Opening listening sockets, on a TCP port or at a path.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio_util::either::Either;

/// The most bytes that the path of a Unix socket may have.
pub const LONGEST_SOCKET_PATH: usize = 107;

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
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(options.reuse_port)?;
    if address.is_ipv6() && options.ipv6_only {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Listens on a Unix socket. It replaces a socket that nothing listens on, as a killed process
/// leaves one, but no other file.
pub async fn bind_unix(path: &Path) -> io::Result<(Listener, SocketFile)> {
    if let Ok(metadata) = fs::symlink_metadata(path) {
        if !metadata.file_type().is_socket() {
            let cause = "it exists, and is no socket";
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, cause));
        }
        let attempt = UnixStream::connect(path).await;
        if attempt.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            fs::remove_file(path)?;
        }
    }
    let listener = UnixListener::bind(path)?;
    let file = SocketFile { path: path.to_owned(), identity: identity(path) };
    Ok((Listener::Right(listener), file))
}

/// The path at which a Unix socket listens, or a placeholder for a socket that has no file.
pub fn path_of(listener: &UnixListener) -> io::Result<PathBuf> {
    let address = listener.local_addr()?;
    Ok(address.as_pathname().unwrap_or(Path::new("(abstract)")).to_owned())
}

/// A shell command that names the program that listens on `port`.
pub fn command_to_find_listener(port: u16) -> String {
    format!("ss -ltnp 'sport = :{port}'")
}

/// A guard that removes a Unix socket's file, unless a later process has put its own there.
pub struct SocketFile {
    path: PathBuf,
    identity: Option<(u64, i64, i64)>,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path) == self.identity {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// A file's inode and modification time. The inode alone may be used again at once.
fn identity(path: &Path) -> Option<(u64, i64, i64)> {
    let metadata = fs::symlink_metadata(path).ok()?;
    Some((metadata.ino(), metadata.mtime(), metadata.mtime_nsec()))
}
