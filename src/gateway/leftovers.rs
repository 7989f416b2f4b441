//! Stopping the servers that a killed gateway has left running.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::blocking::{self, BRIEF_TIMEOUT, DISK_TIMEOUT};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::state::started_servers::{self, HeldRecord, LANE, StartedServer};
use crate::state::store::Store;

/// How long the guardians of a killed gateway are waited for.
const GUARDIAN_TIMEOUT: Duration = Duration::from_secs(30);
const GUARDIAN_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Runs the `gateway.stop` of each section of `catalog` whose server has been abandoned. A record
/// that matches no section stays, for a gateway with another preset.
pub async fn stop_abandoned_servers(catalog: &Catalog, store: &Store) {
    if catalog.entries().iter().all(|entry| entry.section.policy.server.stop.is_none()) {
        return;
    }
    let _ = timeout(GUARDIAN_TIMEOUT, until_guardians_end(store)).await;
    let owned = store.clone();
    let take = move || started_servers::take_abandoned(&owned);
    let mut stops = Vec::new();
    for (held, record) in blocking::run(LANE, BRIEF_TIMEOUT, take).await.unwrap_or_default() {
        let port = record.port.unwrap_or_default();
        let is_its = |entry: &&Arc<Entry>| entry.server_record(port).as_ref() == Some(&record);
        if let Some(entry) = catalog.entries().iter().find(is_its) {
            stops.push(stop(entry.clone(), held, record, store.clone()));
        }
    }
    join_all(stops).await;
}

/// Waits for the stop commands that run now, since they might hit a server that is started next.
async fn until_guardians_end(store: &Store) {
    loop {
        let store = store.clone();
        let is_any_at_work = move || started_servers::is_any_being_stopped(&store);
        if blocking::run(LANE, BRIEF_TIMEOUT, is_any_at_work).await != Some(true) {
            return;
        }
        sleep(GUARDIAN_POLL_INTERVAL).await;
    }
}

async fn stop(entry: Arc<Entry>, held: HeldRecord, record: StartedServer, store: Store) {
    let (model, lane) = (entry.section.id.clone(), entry.lane());
    let port = record.port.unwrap_or_default();
    let find = move || entry.stop_command(port, &store);
    if let Some(Ok(Some(stop))) = blocking::run(lane, DISK_TIMEOUT, find).await {
        info!("stopping {model}, which an earlier gateway has left running");
        stop.run(&model, port, None).await;
        blocking::run(LANE, BRIEF_TIMEOUT, move || held.remove()).await;
    }
}
