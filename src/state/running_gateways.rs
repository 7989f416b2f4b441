//! How another command finds the gateways that run on the same state folder.
//!
//! Each gateway writes a record there, and keeps its file locked for as long as it lives.

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::store::{Store, Stored};
use crate::platform::fs::{as_file_name, is_locked, lock_but_keep_readable};

/// Where warmbunk's own commands reach a gateway: a port that speaks plain HTTP, with no prefix.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayAddress {
    pub address: SocketAddr,
    /// A key for this run only, so that none of the user's is written down.
    pub key: Option<String>,
}

/// One place where a gateway listens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ListenAddress {
    Tcp(SocketAddr),
    /// A Unix socket, by its absolute path.
    Unix(PathBuf),
}

impl ListenAddress {
    /// The host and port. `None` for a Unix socket.
    pub fn tcp(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }

    /// Whether a client that connects to `wanted` arrives here, given the right port.
    fn is_on_host(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::Tcp(own), Self::Tcp(wanted)) => {
                own.ip() == wanted.ip() || (own.ip().is_unspecified() && wanted.ip().is_loopback())
            }
            _ => self == wanted,
        }
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

/// What a running gateway writes down about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayRecord {
    /// Where warmbunk's own commands connect.
    #[serde(flatten)]
    pub control: GatewayAddress,
    /// Where its clients connect.
    #[serde(default)]
    pub addresses: Vec<ListenAddress>,
    #[serde(default)]
    pub uses_tls: bool,
    #[serde(default)]
    pub api_prefix: String,
    /// `None` in the record of an older gateway.
    #[serde(default)]
    pub sources: Option<GatewaySources>,
}

/// What a gateway serves, and with which engine. The paths are absolute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatewaySources {
    pub preset: Option<PathBuf>,
    /// llama-swap's config and its folder of configs, in the preset's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_dir: Option<PathBuf>,
    pub models_dir: Option<PathBuf>,
    pub engine: PathBuf,
}

impl Stored for GatewayRecord {
    const FOLDER: &str = "gateways";
    const FORMAT: u32 = 1;
}

impl GatewayRecord {
    /// Whether it listens on this host and port. `None` stands for any.
    pub fn listens_on(&self, host: Option<&ListenAddress>, port: Option<u16>) -> bool {
        self.addresses.iter().any(|address| {
            let has_port = match address {
                ListenAddress::Tcp(own) => port.is_none_or(|port| port == own.port()),
                ListenAddress::Unix(_) => port.is_none() || host.is_some(),
            };
            has_port && host.is_none_or(|host| address.is_on_host(host))
        })
    }
}

/// A guard that keeps a gateway's record locked, and removes it when dropped. If the gateway is
/// killed, the system releases the lock, and so others can tell that the record is stale.
pub struct Registration {
    path: PathBuf,
    _lock: File,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Makes a key that cannot be guessed: 128 random bits, in hexadecimal.
pub fn random_key() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Writes a gateway's record, and locks it.
pub fn register(store: &Store, record: &GatewayRecord) -> io::Result<Registration> {
    // Listing the records removes those that killed gateways have left.
    records(store);
    let folder = store.folder::<GatewayRecord>()?;
    let address = as_file_name(&record.control.address.to_string());
    let mut name = format!("{address}.json");
    // With `--reuse-port`, two gateways have one address.
    if folder.join(&name).exists() {
        name = format!("{address}-{}.json", std::process::id());
    }
    let path = folder.join(&name);
    store.cache(&name, record);
    let lock = File::open(&path)?;
    lock_but_keep_readable(&lock)?;
    Ok(Registration { path, _lock: lock })
}

/// Opens the file that `tune` and `bench` keep locked for as long as they run.
pub fn measuring_file(store: &Store) -> io::Result<File> {
    // For reading too, since a pipe in its place would otherwise wait for a reader.
    let path = store.folder::<GatewayRecord>()?.join("measuring");
    File::options().read(true).append(true).create(true).open(path)
}

/// How to reach each gateway that is running.
pub fn running(store: &Store) -> Vec<GatewayAddress> {
    records(store).into_iter().map(|record| record.control).collect()
}

/// The records of the gateways that are running. Those of the others are removed.
pub fn records(store: &Store) -> Vec<GatewayRecord> {
    let entries =
        store.folder::<GatewayRecord>().and_then(fs::read_dir).into_iter().flatten().flatten();
    let read = |entry: fs::DirEntry| {
        let mut record: GatewayRecord = store.read(entry.file_name().to_str()?)?;
        if !is_locked(&File::open(entry.path()).ok()?) {
            let _ = fs::remove_file(entry.path());
            return None;
        }
        // An older gateway writes no list, and has one address.
        if record.addresses.is_empty() {
            record.addresses.push(ListenAddress::Tcp(record.control.address));
        }
        Some(record)
    };
    entries.filter_map(read).collect()
}
