//! Listening on Linux and macOS.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use socket2::Socket;
use tokio::net::UnixStream;

/// A socket that listens at a path.
pub type UnixListener = tokio::net::UnixListener;

pub(super) fn allow_reuse(socket: &Socket, reuse_port: bool) -> io::Result<()> {
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(reuse_port)
}

pub(super) async fn bind_path(path: &Path) -> io::Result<(UnixListener, SocketFile)> {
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
    Ok((listener, file))
}

/// The path at which a Unix socket listens, or a placeholder for a socket that has no file.
pub fn path_of(listener: &UnixListener) -> io::Result<PathBuf> {
    let address = listener.local_addr()?;
    Ok(address.as_pathname().unwrap_or(Path::new("(abstract)")).to_owned())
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
