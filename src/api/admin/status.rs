//! `GET /api/status`: the models, the cards and the latest requests, for the dashboard and `ps`.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;

use crate::api::app::AppState;
use crate::api::reply::json;
use crate::api::types::status::{
    DeviceStatus, FitStatus, MemoryHolder, ModelState, ModelStatus, PlannedUsage, Problem,
    ProblemSeverity, RamStatus, StatusReply, TimelineEntry, WaitStatus, WarmStatus,
};
use crate::base::diagnostic::{Diagnostic, Severity};
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::blocking;
use crate::catalog::entry::Entry;
use crate::gateway::handle::Handle;
use crate::gateway::overview::{Occupancy, Overview, WaitingRequests};
use crate::gateway::status::{Loaded, Status};
use crate::gateway::timeline::ProcessRun;
use crate::hardware;
use crate::planner::forecast::{Fit, Forecast};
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
        waiting: overview.waiting.iter().map(describe_wait).collect(),
        timeline: overview.timeline.runs.iter().map(describe_run).collect(),
        requests: app.history.requests.recent(),
    };
    let render = move || {
        status.models = describe_models(&app.gateway, &forecasts, &overview);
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

fn describe_fit(fit: &Fit) -> FitStatus {
    FitStatus { fits: fit.fits, need: fit.need, available: fit.available }
}

fn describe_models(
    gateway: &Handle,
    forecasts: &HashMap<ModelName, Arc<Forecast>>,
    overview: &Overview,
) -> Vec<ModelStatus> {
    let catalog = gateway.catalog();
    let mut by_section: HashMap<Option<&str>, Vec<&Diagnostic>> = HashMap::new();
    for diagnostic in &catalog.diagnostics {
        by_section.entry(diagnostic.section.as_deref()).or_default().push(diagnostic);
    }
    let described = catalog.entries().iter().map(|entry| {
        let forecast = forecasts.get(&entry.section.id).cloned().unwrap_or_default();
        let diagnostics = by_section.remove(&Some(&*entry.section.id)).unwrap_or_default();
        describe_model(gateway, entry, &forecast, diagnostics, overview)
    });
    described.collect()
}

/// `diagnostics` are the preset's for this section.
fn describe_model(
    gateway: &Handle,
    entry: &Entry,
    forecast: &Forecast,
    diagnostics: Vec<&Diagnostic>,
    overview: &Overview,
) -> ModelStatus {
    let id = &entry.section.id;
    let status = gateway.status(id);
    let process = gateway.process_of(id);
    let stale = entry.stale.as_ref().map(|error| {
        let message = format!("its last good version serves: {}", error.summary());
        Diagnostic::warning(message, &error.next_step)
    });
    let diagnostics = diagnostics.into_iter().chain(&forecast.file_problems).chain(&stale);
    let warm = gateway.warm_stats(id).map(|stats| WarmStatus {
        saves: stats.saves,
        restores: stats.restores,
        tokens_reused: stats.tokens_reused,
        off: stats.off,
    });
    let mut model = ModelStatus {
        id: id.clone(),
        aliases: entry.section.aliases.clone(),
        state: state_of(&status),
        open_requests: overview.open_requests.get(&process).copied().unwrap_or(0),
        process,
        context_length: forecast.context_length,
        fit: forecast.fit.as_ref().map(describe_fit),
        diagnostics: diagnostics.map(describe_problem).collect(),
        tuning: forecast.sweep.clone(),
        warm,
        ..ModelStatus::default()
    };
    if let Some(speed) = gateway.speed_of(&status, forecast) {
        model.generation_tps = Some(speed.generation);
        model.prompt_tps = speed.prompt_tps;
    }
    match status {
        Status::Loaded(loaded) => add_loaded_fields(&mut model, &loaded),
        Status::Unloaded(Some(failure)) => {
            model.error = Some(failure.error.to_string());
            model.cause = Some(failure.error.summary());
            model.next_step = Some(failure.error.next_step);
        }
        _ => {}
    }
    model
}

fn add_loaded_fields(model: &mut ModelStatus, loaded: &Loaded) {
    let health = loaded.health();
    let devices = health.devices.into_iter().map(|usage| PlannedUsage {
        name: usage.name,
        planned: usage.planned,
        actual: usage.actual,
    });
    model.sleeping = Some(loaded.is_sleeping());
    model.degraded = health.degraded;
    model.warnings = Some(health.warnings);
    model.devices = Some(devices.collect());
    // What the engine reports replaces the forecast.
    if let Some(length) = loaded.info.get("context_length") {
        model.context_length = length.as_u64();
    }
}

fn state_of(status: &Status) -> ModelState {
    match status {
        Status::Unloaded(_) => ModelState::Unloaded,
        Status::Downloading => ModelState::Downloading,
        Status::Loading => ModelState::Loading,
        Status::Loaded(_) => ModelState::Loaded,
    }
}

fn describe_problem(diagnostic: &Diagnostic) -> Problem {
    Problem {
        severity: match diagnostic.severity {
            Severity::Error => ProblemSeverity::Error,
            Severity::Warning => ProblemSeverity::Warning,
            Severity::Note => ProblemSeverity::Note,
        },
        line: diagnostic.line(),
        section: diagnostic.section.clone(),
        message: diagnostic.message.clone(),
        hint: diagnostic.hint.clone(),
    }
}
