//! Whether anything listens where a command's server is to.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};

use crate::backend::upstream::base_url::BaseUrl;
use crate::backend::upstream::connect::connect;
use crate::base::error::Error;

/// How long a connection must stay open to show that a server is behind the port.
const SETTLING_TIME: Duration = Duration::from_millis(100);
/// How long a connection within this machine may take. Windows takes seconds to refuse one.
const LOCAL_CONNECT_TIME: Duration = Duration::from_millis(400);
const CLOSING_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Whether a server takes connections. Docker's forwarder takes them before the server behind it
/// does, and closes them at once.
pub async fn has_server(url: &BaseUrl) -> bool {
    let Ok(mut stream) = connect(url).await else {
        return false;
    };
    !matches!(timeout(SETTLING_TIME, stream.read(&mut [0])).await, Ok(Ok(0) | Err(_)))
}

/// Whether connections are refused. A server that is only too busy to take one does not do that.
pub async fn is_closed(url: &BaseUrl) -> bool {
    connect(url).await.is_err_and(|error| error.is_refused)
}

/// Waits until the port of a stopped server is free for the next. Another machine's port may be a
/// proxy's that never closes, so that is not waited for.
pub async fn until_free(url: &BaseUrl) {
    while check_free(url).await.is_err() {
        sleep(CLOSING_POLL_INTERVAL).await;
    }
}

/// Fails if another program of this machine has the port, and so would be taken for the server.
pub async fn check_free(url: &BaseUrl) -> Result<(), Error> {
    if !url.is_loopback() || !matches!(timeout(LOCAL_CONNECT_TIME, connect(url)).await, Ok(Ok(_))) {
        return Ok(());
    }
    Err(Error::retryable(
        format!("cannot start, because another program listens on {}", url.authority()),
        "stop that program, use `${PORT}` for the port, or remove `gateway.command` to use it as a peer",
    ))
}
