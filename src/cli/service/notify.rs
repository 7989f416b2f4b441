//! Telling systemd how the gateway is. Without systemd, none of this does anything.

use sd_notify::NotifyState;
use tokio::sync::broadcast::error::RecvError;
use tracing::warn;

use crate::gateway::handle::Handle;
use crate::gateway::status::Status;
use crate::state::running_gateways::Address;

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        warn!("cannot report to systemd: {error}; check NOTIFY_SOCKET");
    }
}

pub fn ready(gateway: &Handle, addresses: &[Address]) {
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        let address = addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(", ");
        tell(&[NotifyState::Ready, NotifyState::Status(&status_line(gateway, &address))]);
        tokio::spawn(feed_watchdog(gateway.clone()));
        tokio::spawn(follow_status(gateway.clone(), address));
    }
}

pub async fn reloading(reload: impl Future) {
    let now = NotifyState::monotonic_usec_now().ok();
    tell(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
    reload.await;
    tell(&[NotifyState::Ready]);
}

pub fn stopping() {
    tell(&[NotifyState::Stopping, NotifyState::Status("finishing the open answers")]);
}

/// Only on an answer from the scheduler's loop, so a process that merely lives is restarted.
async fn feed_watchdog(gateway: Handle) -> Option<()> {
    let limit = sd_notify::watchdog_enabled()?;
    loop {
        gateway.ping().await.ok()?;
        tell(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}

async fn follow_status(gateway: Handle, address: String) -> Option<()> {
    let mut changes = gateway.changes()?;
    while !matches!(changes.recv().await, Err(RecvError::Closed)) {
        tell(&[NotifyState::Status(&status_line(&gateway, &address))]);
    }
    None
}

fn status_line(gateway: &Handle, address: &str) -> String {
    let catalog = gateway.catalog();
    let active =
        catalog.entries().iter().filter_map(|entry| match gateway.status(&entry.section.id) {
            Status::Unloaded(_) => None,
            status => Some(format!("{} {}", entry.section.id, status.name())),
        });
    let active = active.take(8).reduce(|first, next| format!("{first}, {next}"));
    format!(
        "{} models on {address}; {}",
        catalog.entries().len(),
        active.as_deref().unwrap_or("none loaded")
    )
}
