//! The children's ports of 127.0.0.1. On Windows they use no Unix sockets.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::windows::io::AsRawSocket;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::{TcpSocket, TcpStream};
use windows::Win32::Networking::WinSock::{
    SIO_TCP_INITIAL_RTO, SOCKET, TCP_INITIAL_RTO_NO_SYN_RETRANSMISSIONS,
    TCP_INITIAL_RTO_PARAMETERS, WSAIoctl,
};

use super::backlog;
use crate::base::ids::InstanceId;

/// The children's ports. The system hands out only higher ones, so it gives none of these to
/// another program between the choice of a port and the child's start.
const PORTS: Range<u32> = 20_000..32_000;

/// Counts through [`PORTS`], so that no two children get the same. Each gateway starts elsewhere.
static NEXT_PORT: LazyLock<AtomicU32> =
    LazyLock::new(|| AtomicU32::new(getrandom::u32().unwrap_or_default()));

/// A port of 127.0.0.1 for a child. Those that are in use or reserved are passed over.
pub fn free_port() -> io::Result<u16> {
    let next = |_| PORTS.start + NEXT_PORT.fetch_add(1, Ordering::Relaxed) % PORTS.len() as u32;
    let mut ports = PORTS.map(next).map(|port| port as u16);
    let free = ports.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
    free.ok_or_else(|| io::Error::other("no port of 127.0.0.1 is free"))
}

/// Connects to a child's port of 127.0.0.1, and waits while its backlog is full.
pub async fn connect_loopback(port: u16) -> io::Result<TcpStream> {
    let connect = || async move {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        fail_at_first_refusal(&socket);
        socket.connect((Ipv4Addr::LOCALHOST, port).into()).await
    };
    backlog::wait_for_room(connect).await
}

/// Windows would try again each half second, which would add as much to every load. Versions before
/// 10 (1709) ignore this.
#[allow(unsafe_code)]
fn fail_at_first_refusal(socket: &TcpSocket) {
    let options = TCP_INITIAL_RTO_PARAMETERS {
        // This value leaves the round-trip time as it is.
        Rtt: u16::MAX,
        MaxSynRetransmissions: TCP_INITIAL_RTO_NO_SYN_RETRANSMISSIONS as u8,
    };
    let (input, size) = (Some((&raw const options).cast()), size_of_val(&options) as u32);
    let socket = SOCKET(socket.as_raw_socket() as usize);
    // SAFETY: the socket is open, and `input` has `size` bytes.
    unsafe { WSAIoctl(socket, SIO_TCP_INITIAL_RTO, input, size, None, 0, &mut 0, None, None) };
}

/// Always fails, since no child has a socket.
pub async fn connect(_path: &Path) -> io::Result<TcpStream> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The folder for sockets, of which there is none.
#[derive(Clone, Debug)]
pub struct Sockets;

impl Sockets {
    pub fn create() -> io::Result<Self> {
        Ok(Self)
    }

    /// The path of a child's socket. `None` on a system without Unix sockets.
    pub fn path_for(&self, _instance: InstanceId) -> Option<PathBuf> {
        None
    }

    pub async fn repair(&self) {}
}

#[test]
fn a_port_that_is_in_use_or_was_just_chosen_is_passed_over() {
    let first = free_port().unwrap();
    let _taken = TcpListener::bind((Ipv4Addr::LOCALHOST, first + 1));
    assert!(![first, first + 1].contains(&free_port().unwrap()));
}
