//! How `ps`, `load`, `logs` and `tune` reach a gateway, however its clients do.

use std::io;
use std::net::Ipv4Addr;

use tokio::net::TcpListener;

use crate::cli::listener::sockets::Sockets;
use crate::state::running_gateways::{self, Address, GatewayAddress, Record};

/// Returns the gateway's record for the state folder. The commands speak plain HTTP over TCP, so
/// where clients do not, this also opens a loopback port that takes only the record's key.
pub async fn open(
    sockets: &Sockets,
    api_prefix: &str,
    has_keys: bool,
) -> io::Result<(Record, Option<TcpListener>)> {
    let uses_tls = sockets.tls.is_some();
    let first_port = sockets.addresses.iter().find_map(|address| match address {
        Address::Tcp(address) => Some(*address),
        Address::Unix(_) => None,
    });
    let (address, control) = match first_port {
        Some(address) if !uses_tls && api_prefix.is_empty() => (address, None),
        _ => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            (listener.local_addr()?, Some(listener))
        }
    };
    let key =
        if has_keys || control.is_some() { Some(running_gateways::random_key()?) } else { None };
    let record = Record {
        contact: GatewayAddress { address, key },
        addresses: sockets.addresses.clone(),
        uses_tls,
        api_prefix: api_prefix.to_owned(),
    };
    Ok((record, control))
}
