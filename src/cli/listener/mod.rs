//! The listening side of `warmbunk serve`: its addresses, its certificate and its keys.

pub mod args;
pub mod keys;
pub mod ollama;
pub mod sockets;
pub mod tls;

use std::net::{Ipv4Addr, SocketAddr};

use tokio_rustls::TlsAcceptor;

use super::args::ServeArgs;
use crate::base::error::Error;
use crate::state::running_gateways::ListenAddress;
use sockets::ClientSockets;

/// Whether an entry of `--host` names a Unix socket, by llama-server's rule.
pub fn is_socket_path(host: &str) -> bool {
    host.ends_with(".sock")
}

/// Resolves each entry of a `--host` list to one address, without repeats. A name that has both
/// kinds gets its IPv4 address.
pub async fn addresses(list: &str, port: u16) -> Result<Vec<ListenAddress>, Error> {
    let mut addresses = Vec::new();
    for host in args::hosts(list) {
        let address = address_of(host, port).await?;
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

async fn address_of(host: &str, port: u16) -> Result<ListenAddress, Error> {
    if is_socket_path(host) {
        return Ok(ListenAddress::Unix(std::path::absolute(host).unwrap_or_else(|_| host.into())));
    }
    let found = tokio::net::lookup_host((host, port)).await;
    let best = found.into_iter().flatten().min_by_key(SocketAddr::is_ipv6);
    best.map(ListenAddress::Tcp).ok_or_else(|| {
        Error::permanent(
            format!("the host {host} has no address"),
            "pass --host an IP address such as 127.0.0.1, or a path that ends in .sock",
        )
    })
}

/// The TCP address of a `--host` list that is open to the most people. Loopback if it has none.
pub async fn resolve(list: &str, port: u16) -> Result<SocketAddr, Error> {
    let widest = widest(&addresses(list, port).await?);
    Ok(widest.unwrap_or((Ipv4Addr::LOCALHOST, port).into()))
}

/// The TCP address that is open to the most people: the first beyond loopback, or else the first on
/// loopback.
pub fn widest(addresses: &[ListenAddress]) -> Option<SocketAddr> {
    addresses.iter().filter_map(ListenAddress::tcp).min_by_key(|address| address.ip().is_loopback())
}

/// Reads the certificate, and listens where the flags say.
pub async fn bind(args: &ServeArgs) -> Result<ClientSockets, Error> {
    let tls = check_files(args)?;
    let addresses = addresses(&args.host, args.port).await?;
    Ok(ClientSockets { tls, ..sockets::bind(&addresses, args.reuse_port).await? })
}

/// Checks the files that the listener's flags name. Returns the TLS settings, if there are any.
pub fn check_files(args: &ServeArgs) -> Result<Option<TlsAcceptor>, Error> {
    if let Some(folder) = args.static_folder()
        && !folder.is_dir()
    {
        return Err(Error::permanent(
            format!("{} is not a folder", folder.display()),
            "point --path at a folder of static files, or leave it out",
        ));
    }
    match (args.url.certificate_file(), args.url.key_file()) {
        (None, None) => Ok(None),
        (Some(certificate), Some(key)) => tls::acceptor(certificate, key).map(Some),
        _ => Err(Error::permanent(
            "TLS needs both a certificate and its private key",
            "pass both --ssl-cert-file and --ssl-key-file, which may name one file",
        )),
    }
}

/// The warning that is due if strangers can reach `address` and need no key.
pub fn exposure(address: SocketAddr, keys: &[String]) -> Option<Error> {
    if !keys.is_empty() || address.ip().is_loopback() {
        return None;
    }
    let cause = format!("NO API KEY: anyone who can reach {address} can use and swap your models");
    Some(Error::permanent(cause, "pass --api-key or --api-key-file"))
}
