//! `GET /api/status`: the models, the cards and the latest requests, for the dashboard and `ps`.

use axum::extract::State;
use axum::response::Response;

use super::downloads;
use super::model_status::describe_models;
use crate::api::app::AppState;
use crate::api::reply::json;
use crate::api::types::status::{
    DeviceStatus, MemoryHolder, RamStatus, StatusReply, TimelineEntry, WaitStatus,
};
use crate::base::error::Error;
use crate::blocking;
use crate::gateway::overview::{Occupancy, WaitingRequests};
use crate::gateway::timeline::ProcessRun;
use crate::hardware;
use crate::platform::clock::unix_seconds;

/// Answers with a [`StatusReply`]. It is built on another thread, since a preset may have
/// thousands of sections.
pub async fn status(State(app): AppState) -> Result<Response, Error> {
    // The overview comes first, so that each fit is judged by the reading that is shown beside it.
    let overview = app.gateway.overview(true).await?;
    let (forecasts, ram, ()) =
        tokio::join!(app.gateway.forecasts(), hardware::read_ram(), app.gateway.refresh_speeds());
    let mut status = StatusReply {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        now: unix_seconds(),
        reserved: overview.is_reserved,
        stale: app.gateway.rejection().map(|error| error.to_string()),
        devices: overview.devices.iter().map(describe_device).collect(),
        ram: ram.map(|ram| RamStatus { total: ram.total, available: ram.available }),
        models: Vec::new(),
        downloads: Vec::new(),
        waiting: overview.waiting.iter().map(describe_wait).collect(),
        timeline: overview.timeline.runs.iter().map(describe_run).collect(),
        requests: app.history.requests.recent(),
    };
    let render = move || {
        // In this order, since a download is forgotten only once the catalog has its model.
        status.downloads = downloads::requested(&app.gateway);
        status.models = describe_models(&app.gateway, &forecasts, &overview);
        status.downloads.extend(downloads::of_sections(&app.gateway, &status.models));
        json(&status)
    };
    Ok(blocking::compute(render).await)
}

fn describe_device(device: &Occupancy) -> DeviceStatus {
    let holders = device.models.iter();
    DeviceStatus {
        name: device.name.clone(),
        total: device.total,
        free: device.free,
        other: device.other,
        busy_percent: device.busy_percent,
        models: holders
            .map(|held| MemoryHolder { id: held.id.clone(), bytes: held.bytes })
            .collect(),
    }
}

fn describe_wait(wait: &WaitingRequests) -> WaitStatus {
    WaitStatus {
        process: wait.model.clone(),
        requests: wait.requests,
        since: wait.since,
        reason: wait.reason.clone(),
    }
}

fn describe_run(run: &ProcessRun) -> TimelineEntry {
    TimelineEntry {
        process: run.model.clone(),
        start: run.start,
        ready: run.ready,
        end: run.end,
        reason: run.reason.clone(),
    }
}
