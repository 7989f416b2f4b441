//! Unix sockets for an HTTP client, and the limit on open descriptors, on Linux and macOS.

use std::io;
use std::path::Path;

use reqwest::ClientBuilder;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The highest limit that the system takes, even where it reports no maximum: macOS's `OPEN_MAX`.
const HIGHEST_LIMIT: u64 = if cfg!(target_os = "macos") { 10_240 } else { u64::MAX };

/// Raises this process's limit on open descriptors towards `wanted`, as far as the system allows.
/// Returns the limit that then holds, or `None` if there is none.
pub fn raise_descriptor_limit(wanted: u64) -> Option<u64> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current?;
    let allowed = wanted.min(maximum.unwrap_or(HIGHEST_LIMIT));
    if current >= allowed {
        return Some(current);
    }
    match setrlimit(Resource::Nofile, Rlimit { current: Some(allowed), maximum }) {
        Ok(()) => Some(allowed),
        Err(_) => Some(current),
    }
}

/// Has an HTTP client connect to the Unix socket at `path`.
pub fn through_socket(client: ClientBuilder, path: &Path) -> io::Result<ClientBuilder> {
    Ok(client.unix_socket(path))
}
