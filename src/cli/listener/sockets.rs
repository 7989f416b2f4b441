//! Opening the listening sockets, or taking them over from systemd.

use std::fs;
use std::io::{self};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use listenfd::ListenFd;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::base::error::Error;
use crate::state::running_gateways::Address;

const BACKLOG: u32 = 4096;

/// The sockets at which clients connect.
#[derive(Default)]
pub struct Sockets {
    pub listeners: Vec<Either<TcpListener, UnixListener>>,
    /// One for each listener.
    pub addresses: Vec<Address>,
    pub tls: Option<TlsAcceptor>,
    pub files: Vec<SocketFile>,
}

impl Sockets {
    fn add_tcp(&mut self, listener: TcpListener) -> io::Result<SocketAddr> {
        let address = listener.local_addr()?;
        self.addresses.push(Address::Tcp(address));
        self.listeners.push(Either::Left(listener));
        Ok(address)
    }

    fn add_unix(&mut self, listener: UnixListener, path: &Path) {
        self.addresses.push(Address::Unix(path.to_owned()));
        self.listeners.push(Either::Right(listener));
    }
}

/// A guard that removes a socket's file, unless a later gateway has put its own there.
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

/// An inode's number alone may be used again at once.
fn identity(path: &Path) -> Option<(u64, i64, i64)> {
    let about = fs::symlink_metadata(path).ok()?;
    Some((about.ino(), about.mtime(), about.mtime_nsec()))
}

/// The sockets that systemd has opened, if any. Take them before any child could inherit them.
pub fn inherited() -> Result<Option<Sockets>, Error> {
    let sockets = adopt(ListenFd::from_env()).map_err(|error| {
        Error::permanent(
            format!("cannot use a socket that was passed on: {error}"),
            "give warmbunk.socket only ListenStream lines, each with a TCP port or a path",
        )
    })?;
    Ok((!sockets.listeners.is_empty()).then_some(sockets))
}

fn adopt(mut passed: ListenFd) -> io::Result<Sockets> {
    let mut sockets = Sockets::default();
    for index in 0..passed.len() {
        if let Ok(Some(listener)) = passed.take_tcp_listener(index) {
            listener.set_nonblocking(true)?;
            sockets.add_tcp(TcpListener::from_std(listener)?)?;
        } else if let Some(listener) = passed.take_unix_listener(index)? {
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            let path = address.as_pathname().unwrap_or(Path::new("(abstract)"));
            sockets.add_unix(UnixListener::from_std(listener)?, path);
        }
    }
    Ok(sockets)
}

pub async fn bind(addresses: &[Address], reuse_port: bool) -> Result<Sockets, Error> {
    let tcp_count = addresses.iter().filter(|it| matches!(it, Address::Tcp(_))).count();
    let mut sockets = Sockets::default();
    let mut first_port = None;
    for address in addresses {
        match address {
            Address::Tcp(address) => {
                // With `--port 0`, all share the port that the first is given.
                let mut address = *address;
                address.set_port(first_port.unwrap_or(address.port()));
                let bound = bind_tcp(address, reuse_port, tcp_count > 1)
                    .and_then(|listener| sockets.add_tcp(listener))
                    .map_err(|error| explain_tcp(address, &error, first_port.is_some()))?;
                first_port = Some(bound.port());
            }
            Address::Unix(path) => {
                let listener = bind_unix(path).await.map_err(|error| explain_unix(path, &error))?;
                sockets.files.push(SocketFile { path: path.clone(), identity: identity(path) });
                sockets.add_unix(listener, path);
            }
        }
    }
    Ok(sockets)
}

fn bind_tcp(address: SocketAddr, reuse_port: bool, has_others: bool) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(reuse_port)?;
    // Alone, `::` takes IPv4 too, which would collide with a listed IPv4 address.
    if address.is_ipv6() && has_others {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Replaces a socket that nothing listens on, as a killed gateway leaves it, and no other file.
async fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    if let Ok(about) = fs::symlink_metadata(path) {
        if !about.file_type().is_socket() {
            return Err(io::Error::new(
                io::ErrorKind::AlreadyExists,
                "it exists, and is no socket",
            ));
        }
        let attempt = UnixStream::connect(path).await;
        if attempt.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            fs::remove_file(path)?;
        }
    }
    UnixListener::bind(path)
}

fn explain_tcp(address: SocketAddr, error: &io::Error, follows_another: bool) -> Error {
    let port = address.port();
    let next_step = match error.kind() {
        io::ErrorKind::AddrInUse if follows_another => {
            "leave out a host that another covers, as 0.0.0.0 does, or pass another --port".into()
        }
        io::ErrorKind::AddrInUse => format!(
            "stop the program that uses it (`ss -ltnp 'sport = :{port}'` names it), or pass another --port"
        ),
        io::ErrorKind::PermissionDenied => "pass a --port above 1023".into(),
        _ => "pass --host an IP address of this machine, such as 127.0.0.1 or 0.0.0.0".into(),
    };
    Error::permanent(format!("cannot listen on {} port {port}: {error}", address.ip()), next_step)
}

fn explain_unix(path: &Path, error: &io::Error) -> Error {
    let next_step = match error.kind() {
        io::ErrorKind::AddrInUse => "stop the program that uses it, or pass --host another path",
        io::ErrorKind::AlreadyExists => "move that file away, or pass --host another path",
        io::ErrorKind::InvalidInput => "pass --host a path of at most 107 bytes, counted from /",
        _ => "pass --host a path in a folder that exists, and that you can write to",
    };
    Error::permanent(format!("cannot listen on {}: {error}", path.display()), next_step)
}
