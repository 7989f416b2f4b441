//! How `ps`, `load`, `logs` and `tune` reach a gateway, however its clients do.

use std::io;
use std::net::Ipv4Addr;

use tokio::net::TcpListener;

use crate::cli::listener::sockets::ClientSockets;
use crate::state::running_gateways::{self, GatewayAddress, GatewayRecord, ListenAddress};

/// Chooses the port for warmbunk's own commands, and returns the gateway's record for the state
/// folder.
///
/// The commands speak plain HTTP over TCP. Where clients do not, this also opens a loopback port
/// that takes only the record's key, and returns its listener.
pub async fn open(
    sockets: &ClientSockets,
    api_prefix: &str,
    has_keys: bool,
) -> io::Result<(GatewayRecord, Option<TcpListener>)> {
    let uses_tls = sockets.tls.is_some();
    let first_port = sockets.addresses.iter().find_map(ListenAddress::tcp);
    let (address, control) = match first_port {
        Some(address) if !uses_tls && api_prefix.is_empty() => (address, None),
        _ => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            (listener.local_addr()?, Some(listener))
        }
    };
    let key =
        if has_keys || control.is_some() { Some(running_gateways::random_key()?) } else { None };
    let record = GatewayRecord {
        control: GatewayAddress { address, key },
        addresses: sockets.addresses.clone(),
        uses_tls,
        api_prefix: api_prefix.to_owned(),
        sources: None,
    };
    Ok((record, control))
}
