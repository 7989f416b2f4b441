//! The listening side of `warmbunk serve`: its port and its keys.

use std::io::{self, ErrorKind};

use std::time::Duration;

use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};

use super::args::ServeArgs;
use crate::fault::Fault;

/// Ignoring one of these would serve something other than what was asked for.
const UNSUPPORTED_VARIABLES: [&str; 4] = [
    "LLAMA_ARG_SSL_KEY_FILE",
    "LLAMA_ARG_SSL_CERT_FILE",
    "LLAMA_ARG_API_PREFIX",
    "LLAMA_ARG_STATIC_PATH",
];

pub fn refuse_unsupported_variables() -> Result<(), Fault> {
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    match UNSUPPORTED_VARIABLES.into_iter().find(is_set) {
        Some(name) => Err(Fault::lasting(
            format!("warmbunk does not support {name}"),
            "unset it; a reverse proxy in front can add TLS, a path prefix or static files",
        )),
        None => Ok(()),
    }
}

pub async fn bind(args: &ServeArgs) -> Result<TcpListener, Fault> {
    let (host, port) = (args.host.trim_matches(['[', ']']), args.port);
    let explain = |error: io::Error| {
        let next_step = match error.kind() {
            ErrorKind::AddrInUse => {
                format!(
                    "stop the program that uses it (`ss -ltnp 'sport = :{port}'` names it), or pass another --port"
                )
            }
            ErrorKind::PermissionDenied => "pass a --port above 1023".to_owned(),
            _ => "pass --host one IP address of this machine, such as 127.0.0.1 or 0.0.0.0"
                .to_owned(),
        };
        Fault::lasting(format!("cannot listen on {host} port {port}: {error}"), next_step)
    };
    TcpListener::bind((host, port)).await.map_err(explain)
}

pub fn tune(connection: &TcpStream) -> io::Result<()> {
    const LONGEST_STALL: Duration = Duration::from_secs(60);
    // A token must not wait for the one before it to be acknowledged.
    connection.set_nodelay(true)?;
    // A client that stops reading, or whose laptop sleeps, would hold its model for ever.
    sockopt::set_tcp_user_timeout(connection, LONGEST_STALL.as_millis() as u32)?;
    sockopt::set_tcp_keepidle(connection, LONGEST_STALL)?;
    Ok(sockopt::set_socket_keepalive(connection, true)?)
}

pub fn api_keys(args: &ServeArgs) -> Result<Vec<String>, Fault> {
    let cleaned = |key: &str| Some(key.trim().to_owned()).filter(|key| !key.is_empty());
    let mut keys: Vec<String> = args.api_key.iter().filter_map(|key| cleaned(key)).collect();
    if let Some(path) = &args.api_key_file {
        let unusable = |cause: String| {
            Fault::lasting(cause, "point --api-key-file at a file with one key a line")
        };
        let text = std::fs::read_to_string(path)
            .map_err(|error| unusable(format!("cannot read {}: {error}", path.display())))?;
        let lines = text.trim_start_matches('\u{feff}').lines().filter_map(cleaned);
        keys.extend(lines.filter(|line| !line.starts_with('#')));
        // Serving everyone is not what the owner of an empty key file wants.
        if keys.is_empty() {
            return Err(unusable(format!("{} holds no key", path.display())));
        }
    }
    Ok(keys)
}
