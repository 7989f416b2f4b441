//! Waiting while a child's backlog is full. It may hold only five connections, and the next one is
//! turned away at once.

use std::io;
use std::time::Duration;

/// For how long a refused connection is tried again. Only Linux tells a full backlog from a server
/// that has gone.
const REFUSAL_TIMEOUT: Duration =
    if cfg!(target_os = "linux") { Duration::ZERO } else { Duration::from_millis(500) };

/// Calls `connect` until it succeeds, or fails for another reason than a full backlog.
pub async fn wait_for_room<S, F>(connect: impl Fn() -> F) -> io::Result<S>
where
    F: Future<Output = io::Result<S>>,
{
    let mut pause = Duration::from_millis(1);
    let mut waited = Duration::ZERO;
    loop {
        match connect().await {
            Err(error) if may_be_full(&error, waited) => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
        waited += pause;
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

fn may_be_full(error: &io::Error, waited: Duration) -> bool {
    match error.kind() {
        io::ErrorKind::WouldBlock => true,
        io::ErrorKind::ConnectionRefused => waited < REFUSAL_TIMEOUT,
        _ => false,
    }
}
