//! `--ollama-port`: listening where Ollama's clients look by default.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tracing::info;

use super::sockets::ClientSockets;
use crate::base::error::Error;
use crate::cli::args::ServeArgs;
use crate::platform::listen::{self, BindOptions, Listener};
use crate::state::running_gateways::ListenAddress;

/// Adds a listener at `--ollama-port` for each host of `sockets`, or for loopback if all are Unix
/// sockets. Returns the port, or `None` if no further one is asked for.
pub fn add_port(sockets: &mut ClientSockets, args: &ServeArgs) -> Result<Option<u16>, Error> {
    let addresses: Vec<_> = sockets.addresses.iter().filter_map(ListenAddress::tcp).collect();
    let is_new = |port: &u16| addresses.iter().all(|address| address.port() != *port);
    let Some(mut port) = args.ollama_port.filter(is_new) else {
        return Ok(None);
    };
    let mut hosts: Vec<IpAddr> = addresses.iter().map(SocketAddr::ip).collect();
    hosts.sort();
    hosts.dedup();
    if hosts.is_empty() {
        hosts.push(Ipv4Addr::LOCALHOST.into());
    }
    let options = BindOptions { reuse_port: args.reuse_port, ipv6_only: hosts.len() > 1 };
    let scheme = if sockets.tls.is_some() { "https" } else { "http" };
    for host in hosts {
        let wanted = SocketAddr::new(host, port);
        let listener =
            listen::bind_tcp(wanted, options).map_err(|error| explain(wanted, &error))?;
        let bound = listener.local_addr().map_err(|error| explain(wanted, &error))?;
        // With `--ollama-port 0`, all share the port that the first is given.
        port = bound.port();
        sockets.listeners.push(Listener::Left(listener));
        info!("Ollama's clients may use {scheme}://{bound}");
    }
    Ok(Some(port))
}

fn explain(address: SocketAddr, error: &io::Error) -> Error {
    let port = address.port();
    let next_step = if error.kind() == io::ErrorKind::AddrInUse {
        format!(
            "stop Ollama or whatever uses it (`{}` names it), or pass another --ollama-port",
            listen::command_to_find_listener(port)
        )
    } else {
        "pass another --ollama-port".to_owned()
    };
    Error::permanent(format!("cannot listen on {} port {port}: {error}", address.ip()), next_step)
}
