//! Opening the listening sockets, or taking them over from systemd.

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use tokio_rustls::TlsAcceptor;

use crate::base::error::Error;
use crate::platform::listen::{self, BindOptions, LONGEST_SOCKET_PATH, Listener, SocketFile};
use crate::platform::service;
use crate::state::running_gateways::ListenAddress;

/// The sockets at which clients connect.
#[derive(Default)]
pub struct ClientSockets {
    pub listeners: Vec<Listener>,
    /// One for each listener, but for those of `--ollama-port`.
    pub addresses: Vec<ListenAddress>,
    /// `None` for plain HTTP.
    pub tls: Option<TlsAcceptor>,
    /// The guards that remove the files of the Unix sockets.
    pub files: Vec<SocketFile>,
}

impl ClientSockets {
    fn add(&mut self, listener: Listener, address: ListenAddress) {
        self.listeners.push(listener);
        self.addresses.push(address);
    }
}

/// The sockets that systemd has opened, if any. Take them before any child could inherit them.
pub fn inherited() -> Result<Option<ClientSockets>, Error> {
    let sockets = take_from_service_manager().map_err(|error| {
        Error::permanent(
            format!("cannot use a socket that was passed on: {error}"),
            "give warmbunk.socket only ListenStream lines, each with a TCP port or a path",
        )
    })?;
    Ok((!sockets.listeners.is_empty()).then_some(sockets))
}

fn take_from_service_manager() -> io::Result<ClientSockets> {
    let mut sockets = ClientSockets::default();
    for listener in service::take_listeners()? {
        let address = match &listener {
            Listener::Left(tcp) => ListenAddress::Tcp(tcp.local_addr()?),
            Listener::Right(unix) => ListenAddress::Unix(listen::path_of(unix)?),
        };
        sockets.add(listener, address);
    }
    Ok(sockets)
}

/// Listens at each of `addresses`, or fails at the first that cannot be had.
pub async fn bind(addresses: &[ListenAddress], reuse_port: bool) -> Result<ClientSockets, Error> {
    let tcp_count = addresses.iter().filter_map(ListenAddress::tcp).count();
    // `::` would otherwise take IPv4 too, and collide with a listed IPv4 address.
    let options = BindOptions { reuse_port, ipv6_only: tcp_count > 1 };
    let mut sockets = ClientSockets::default();
    let mut first_port = None;
    for address in addresses {
        match address {
            ListenAddress::Tcp(wanted) => {
                // With `--port 0`, all share the port that the first is given.
                let mut wanted = *wanted;
                wanted.set_port(first_port.unwrap_or(wanted.port()));
                let explain = |error| explain_tcp(wanted, &error, first_port.is_some());
                let listener = listen::bind_tcp(wanted, options).map_err(explain)?;
                let bound = listener.local_addr().map_err(explain)?;
                sockets.add(Listener::Left(listener), ListenAddress::Tcp(bound));
                first_port = Some(bound.port());
            }
            ListenAddress::Unix(path) => {
                let (listener, file) =
                    listen::bind_unix(path).await.map_err(|error| explain_unix(path, &error))?;
                sockets.files.push(file);
                sockets.add(listener, address.clone());
            }
        }
    }
    Ok(sockets)
}

/// The error for a port that cannot be had. `follows_another` says whether an earlier host of the
/// list already has the port.
fn explain_tcp(address: SocketAddr, error: &io::Error, follows_another: bool) -> Error {
    let port = address.port();
    let next_step = match error.kind() {
        io::ErrorKind::AddrInUse if follows_another => {
            "leave out a host that another covers, as 0.0.0.0 does, or pass another --port".into()
        }
        io::ErrorKind::AddrInUse => format!(
            "stop the program that uses it (`{}` names it), or pass another --port",
            listen::command_to_find_listener(port)
        ),
        io::ErrorKind::PermissionDenied if port < 1024 => "pass a --port above 1023".into(),
        // Windows reserves ranges of ports, as for Hyper-V.
        io::ErrorKind::PermissionDenied => "pass another --port".into(),
        io::ErrorKind::Unsupported => "leave out --reuse-port".into(),
        _ => "pass --host an IP address of this machine, such as 127.0.0.1 or 0.0.0.0".into(),
    };
    Error::permanent(format!("cannot listen on {} port {port}: {error}", address.ip()), next_step)
}

/// The error for a Unix socket that cannot be made.
fn explain_unix(path: &Path, error: &io::Error) -> Error {
    let next_step = match error.kind() {
        io::ErrorKind::AddrInUse => {
            "stop the program that uses it, or pass --host another path".into()
        }
        io::ErrorKind::AlreadyExists => "move that file away, or pass --host another path".into(),
        io::ErrorKind::Unsupported => "pass --host an IP address, such as 127.0.0.1".into(),
        io::ErrorKind::InvalidInput => {
            format!("pass --host a path of at most {LONGEST_SOCKET_PATH} bytes, counted from /")
        }
        _ => "pass --host a path in a folder that exists, and that you can write to".into(),
    };
    Error::permanent(format!("cannot listen on {}: {error}", path.display()), next_step)
}
