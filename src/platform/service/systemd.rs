//! Running under systemd: reports to it, its sockets and its journal.

use std::io;
use std::time::Duration;

use listenfd::ListenFd;
use sd_notify::NotifyState;
use tokio::net::{TcpListener, UnixListener};
use tracing::warn;

use crate::platform::listen::Listener;

/// Whether a service manager has started this process, and waits for its reports.
pub fn wants_reports() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// Reports that the start is complete, with a line for `systemctl status`.
pub fn report_ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

/// Replaces the line that `systemctl status` shows.
pub fn report_status(status: &str) {
    notify(&[NotifyState::Status(status)]);
}

/// Reports that a reload has begun. [`report_reloaded`] must follow.
pub fn report_reloading() {
    let mut states = vec![NotifyState::Reloading];
    states.extend(NotifyState::monotonic_usec_now().ok());
    notify(&states);
}

/// Reports that a reload has ended, well or not.
pub fn report_reloaded() {
    notify(&[NotifyState::Ready]);
}

/// Reports that the shutdown has begun.
pub fn report_stopping(status: &str) {
    notify(&[NotifyState::Stopping, NotifyState::Status(status)]);
}

/// How long the service manager waits for [`report_alive`] before it restarts this process.
/// `None` if it has no watchdog.
pub fn watchdog_timeout() -> Option<Duration> {
    sd_notify::watchdog_enabled()
}

/// Resets the service manager's watchdog.
pub fn report_alive() {
    notify(&[NotifyState::Watchdog]);
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        warn!("cannot report to systemd: {error}; check NOTIFY_SOCKET");
    }
}

/// Takes the listening sockets that the service manager has opened for this process (socket
/// activation). Call it before any child could inherit them.
pub fn take_listeners() -> io::Result<Vec<Listener>> {
    let mut passed = ListenFd::from_env();
    let mut listeners = Vec::new();
    for index in 0..passed.len() {
        if let Ok(Some(listener)) = passed.take_tcp_listener(index) {
            listener.set_nonblocking(true)?;
            listeners.push(Listener::Left(TcpListener::from_std(listener)?));
        } else if let Some(listener) = passed.take_unix_listener(index)? {
            listener.set_nonblocking(true)?;
            listeners.push(Listener::Right(UnixListener::from_std(listener)?));
        }
    }
    Ok(listeners)
}

/// Whether stderr leads to the journal. `JOURNAL_STREAM` names the journal's socket, and must be
/// compared with stderr because programs whose stderr goes elsewhere inherit it too.
pub fn is_stderr_journal() -> bool {
    let Ok(stderr) = rustix::fs::fstat(io::stderr()) else {
        return false;
    };
    std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stderr.st_dev, stderr.st_ino))
}
