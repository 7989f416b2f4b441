//! Shutting the gateway down: waiting for a signal, draining, and the deadlines after that.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::gateway::handle::Handle;
use crate::platform::service;
use crate::platform::signals::StopSignals;

/// How long the engines get to stop, once the time to drain is up.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the errors that end the last answers get to reach their clients.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long stopping the tool server and removing files may take.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Waits for a signal, closes the listeners, and returns when the time for a shutdown is over. It
/// cancels `out_of_time` when the open answers are to be cut.
pub async fn on_signal(
    mut signals: StopSignals,
    gateway: Handle,
    drain_timeout: Duration,
    close: oneshot::Sender<()>,
    out_of_time: CancellationToken,
) {
    signals.next().await;
    // Where the system will not wait, saving conversations gets the last seconds.
    let longest = signals.time_allowed().unwrap_or(Duration::MAX).saturating_sub(KILL_TIMEOUT);
    let drain_timeout = drain_timeout.min(longest);
    let shown = humantime::format_duration(drain_timeout);
    info!("shutting down: open answers get {shown}, and a second signal cuts them");
    let after_drain = KILL_TIMEOUT + FLUSH_TIMEOUT + CLEANUP_TIMEOUT;
    exit_after(drain_timeout.saturating_add(after_drain));
    service::report_stopping("finishing the open answers");
    gateway.shut_down(drain_timeout);
    let _ = close.send(());
    let _ = timeout(drain_timeout, signals.next()).await;
    // After a second signal, this deadline comes sooner than the one above.
    exit_after(after_drain);
    gateway.shut_down(Duration::ZERO);
    out_of_time.cancel();
    sleep(KILL_TIMEOUT).await;
}

/// Runs `gateway` until its engines have gone and `server` has sent its last bytes, or until
/// `deadline`, the task of [`on_signal`], ends.
pub async fn run(gateway: impl Future, server: JoinHandle<()>, deadline: JoinHandle<()>) {
    let mut deadline = pin!(deadline);
    let has_stopped = tokio::select! {
        _ = gateway => true,
        _ = &mut deadline => false,
    };
    if has_stopped {
        // A reply that is no stream outlives its engine, for as long as its client takes to read.
        tokio::select! {
            _ = server => {}
            _ = deadline => warn!("closing the connections whose clients have not read all"),
        }
    } else {
        warn!("killing the engines that have not stopped");
        let _ = timeout(FLUSH_TIMEOUT, server).await;
    }
    exit_after(CLEANUP_TIMEOUT);
}

/// Starts a watchdog thread that ends the process after `delay`, even if removing a file or writing
/// the log hangs on a dead mount. The engines die with the process.
fn exit_after(delay: Duration) {
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(delay);
        std::process::exit(0);
    });
}
