//! Opening a connection to a URL: the lookup of its name, a proxy, TCP and TLS, under one deadline.
//!
//! Connections are not pooled. On an idle one, a server that has gone looks like one that thinks,
//! and a request that meets its closing may or may not have been read.

use std::error::Error as StdError;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tower::{ServiceExt, service_fn};

use super::base_url::BaseUrl;
use super::tls;
use crate::base::error::Error;
use crate::blocking;
use crate::platform::net::Stream;

/// How long opening a connection may take in all. TCP tries three times in it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// How much of that the lookup of a name may take.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(3500);
/// A silent connection is probed at this interval, so that one to a machine that has lost its
/// power or its network ends after [`KEEPALIVE_PROBES`] more.
const KEEPALIVE: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 5;

const CHECK_ADDRESS: &str = "check that it runs and can be reached, or correct `gateway.url`";

/// Why there is no connection.
#[derive(Debug, thiserror::Error)]
#[error("{}", error.cause)]
pub struct ConnectError {
    /// Its cause is said of the server: `it refuses connections`.
    pub error: Error,
    /// Whether the machine has said that nothing listens at the port.
    pub is_refused: bool,
}

impl From<Error> for ConnectError {
    fn from(error: Error) -> Self {
        Self { error, is_refused: false }
    }
}

/// Opens a connection to `url`.
pub async fn connect(url: &BaseUrl) -> Result<Box<dyn Stream>, ConnectError> {
    let connector = if url.is_tls() { Some(tls::connector().await?) } else { None };
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    let too_late = |step: &str| {
        let seconds = CONNECT_TIMEOUT.as_secs();
        Error::retryable(format!("it has not {step} within {seconds} s"), CHECK_ADDRESS)
    };
    let tcp = timeout_at(deadline, connect_tcp(url)).await;
    let tcp = tcp.map_err(|_| too_late("taken the connection"))??;
    let Some(connector) = connector else {
        return Ok(Box::new(tcp));
    };
    let tls = timeout_at(deadline, tls::handshake(connector, url.host(), tcp)).await;
    Ok(Box::new(tls.map_err(|_| too_late("finished the TLS handshake"))??))
}

async fn connect_tcp(url: &BaseUrl) -> Result<TcpStream, ConnectError> {
    let origin: Uri = url.to_string().parse().map_err(|error| explain(&error))?;
    let mut connector = HttpConnector::new_with_resolver(service_fn(look_up));
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    connector.set_keepalive_retries(Some(KEEPALIVE_PROBES));

    // Plain HTTP is for the home network, and a proxy could read its key.
    let may_use_proxy = url.is_tls() && !url.is_loopback();
    let proxy = if may_use_proxy { Matcher::from_env().intercept(&origin) } else { None };
    let Some(proxy) = proxy else {
        let connected = connector.oneshot(origin).await;
        return Ok(connected.map_err(|error| explain(&error))?.into_inner());
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
    if let Some(authorization) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(authorization.clone());
    }
    let connected = tunnel.oneshot(origin).await.map_err(|error| {
        let cause = format!("the proxy does not connect to it: {}", innermost(&error));
        Error::retryable(cause, "check HTTPS_PROXY, or name the host in NO_PROXY")
    })?;
    Ok(connected.into_inner())
}

/// The addresses of a host. A name server that is down keeps one thread for each name.
async fn look_up(name: Name) -> Result<std::vec::IntoIter<SocketAddr>, Error> {
    let lane = format!("lookup {name}");
    let found = blocking::run(lane, LOOKUP_TIMEOUT, move || (name.as_str(), 0).to_socket_addrs());
    let cause = match found.await {
        Some(Ok(addresses)) => return Ok(addresses),
        Some(Err(error)) => format!("its name cannot be resolved ({error})"),
        None => "its name cannot be resolved (the name server does not answer)".to_owned(),
    };
    Err(Error::retryable(cause, "check the name in `gateway.url`, or write the address there"))
}

fn explain(error: &(dyn StdError + 'static)) -> ConnectError {
    let error = innermost(error);
    if let Some(explained) = error.downcast_ref::<Error>() {
        return explained.clone().into();
    }
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    let is_refused = kind == Some(io::ErrorKind::ConnectionRefused);
    let cause = if is_refused {
        "it refuses connections".to_owned()
    } else {
        format!("it takes no connections ({error})")
    };
    ConnectError { error: Error::retryable(cause, CHECK_ADDRESS), is_refused }
}

fn innermost<'a>(mut error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

#[tokio::test]
async fn a_name_that_cannot_be_resolved_is_explained() {
    // No name server is asked for this one.
    let error = look_up("no\0name".parse().unwrap()).await.unwrap_err();
    let explained = explain(&error);
    assert!(explained.to_string().starts_with("its name cannot be resolved ("), "{explained}");
    assert!(explained.error.next_step.contains("gateway.url") && !explained.is_refused);
}
