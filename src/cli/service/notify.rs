//! Telling systemd that the gateway is ready, that it still works, and what it has loaded.

use tokio::sync::broadcast::error::RecvError;

use crate::gateway::handle::Handle;
use crate::gateway::status::Status;
use crate::platform::service;
use crate::state::running_gateways::ListenAddress;

/// The most models that the status line names.
const MOST_NAMED: usize = 8;

/// Reports the end of the start, and spawns the tasks that keep reporting. Without systemd it does
/// nothing.
pub fn ready(gateway: &Handle, addresses: &[ListenAddress]) {
    if !service::wants_reports() {
        return;
    }
    let addresses = addresses.iter().map(ListenAddress::to_string).collect::<Vec<_>>().join(", ");
    service::report_ready(&status_line(gateway, &addresses));
    tokio::spawn(feed_watchdog(gateway.clone()));
    tokio::spawn(follow_status(gateway.clone(), addresses));
}

/// Resets systemd's watchdog whenever the scheduler's loop has answered a ping. So a process that
/// lives, but whose loop is stuck, is restarted.
async fn feed_watchdog(gateway: Handle) {
    let Some(timeout) = service::watchdog_timeout() else {
        return;
    };
    while gateway.ping().await.is_ok() {
        service::report_alive();
        tokio::time::sleep(timeout / 3).await;
    }
}

/// Sends a new status line whenever a model's status changes.
async fn follow_status(gateway: Handle, addresses: String) {
    let Some(mut changes) = gateway.changes() else {
        return;
    };
    while !matches!(changes.recv().await, Err(RecvError::Closed)) {
        service::report_status(&status_line(&gateway, &addresses));
    }
}

/// The line for `systemctl status`, such as `3 models on 127.0.0.1:8080; coder loaded`.
fn status_line(gateway: &Handle, addresses: &str) -> String {
    let catalog = gateway.catalog();
    let active =
        catalog.entries().iter().filter_map(|entry| match gateway.status(&entry.section.id) {
            Status::Unloaded(_) => None,
            status => Some(format!("{} {}", entry.section.id, status.name())),
        });
    let active: Vec<String> = active.take(MOST_NAMED).collect();
    let summary = if active.is_empty() { "none loaded".to_owned() } else { active.join(", ") };
    format!("{} models on {addresses}; {summary}", catalog.entries().len())
}
