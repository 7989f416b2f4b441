//! What Windows goes without: Unix sockets, and a limit on open descriptors.

use std::io;
use std::path::Path;

use reqwest::ClientBuilder;

/// Always `None`, which means that there is no limit.
pub fn raise_descriptor_limit(_wanted: u64) -> Option<u64> {
    None
}

/// Always fails, since no gateway listens on a Unix socket here.
pub fn through_socket(_client: ClientBuilder, _path: &Path) -> io::Result<ClientBuilder> {
    Err(io::ErrorKind::Unsupported.into())
}
