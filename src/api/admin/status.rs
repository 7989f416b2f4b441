//! `GET /api/status` and `/api/logs`: warmbunk's own view of its models.

use std::collections::HashMap;
use std::sync::Arc;

use axum::response::Response;
use serde_json::{Value, json};

use crate::api::request::Query;
use crate::api::{App, router_compat};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::blocking;
use crate::catalog::entry::Entry;
use crate::gateway::handle::Handle;
use crate::gateway::overview::Overview;
use crate::gateway::status::Status;
use crate::hardware;
use crate::planner::forecast::Forecast;
use crate::state::store::unix_seconds;

pub async fn status(app: &App) -> Result<Response, Error> {
    // In this order, so that each fit is judged by the reading that is shown beside it.
    let overview = app.gateway.overview(true).await?;
    let (forecasts, ram) = tokio::join!(app.gateway.forecasts(), hardware::read_ram());
    let gateway = app.gateway.clone();
    let mut status = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": unix_seconds(),
        "reserved": overview.is_reserved,
        "stale": gateway.rejection().map(|error| error.to_string()),
        "devices": overview.devices,
        "ram": ram.map(|ram| json!({"total": ram.total, "available": ram.available})),
        "waiting": overview.waiting,
        "timeline": overview.timeline.spells,
        "requests": app.history.recent(),
    });
    let render = move || {
        status["models"] = describe_all(&gateway, &forecasts, &overview);
        router_compat::json(&status)
    };
    Ok(blocking::compute(render).await)
}

fn describe_all(
    gateway: &Handle,
    forecasts: &HashMap<ModelName, Arc<Forecast>>,
    overview: &Overview,
) -> Value {
    let catalog = gateway.catalog();
    let mut problems: HashMap<Option<&str>, Vec<&Diagnostic>> = HashMap::new();
    for problem in &catalog.diagnostics {
        problems.entry(problem.section.as_deref()).or_default().push(problem);
    }
    let described = catalog.entries().iter().map(|entry| {
        let forecast = forecasts.get(&entry.section.id).cloned().unwrap_or_default();
        let own = problems.remove(&Some(&*entry.section.id)).unwrap_or_default();
        describe(gateway, entry, &forecast, own, overview)
    });
    described.collect()
}

fn describe(
    gateway: &Handle,
    entry: &Entry,
    forecast: &Forecast,
    problems: Vec<&Diagnostic>,
    overview: &Overview,
) -> Value {
    let id = &entry.section.id;
    let (status, process) = (gateway.status(id), gateway.process_of(id));
    let stale = entry.stale.as_ref().map(|error| {
        Diagnostic::warning(
            format!("its last good version serves: {}", error.summary()),
            &error.next_step,
        )
    });
    let problems: Vec<_> =
        problems.into_iter().chain(&forecast.file_problems).chain(&stale).collect();
    let mut model = json!({
        "id": id,
        "aliases": entry.section.aliases,
        "state": status.name(),
        "open_requests": overview.open_requests.get(&process).unwrap_or(&0),
        "process": process,
        "context_length": forecast.context_length,
        "fit": forecast.fit,
        "diagnostics": problems,
        "tuning": forecast.sweep,
    });
    match status {
        Status::Loaded(loaded) => {
            model["sleeping"] = json!(loaded.is_sleeping());
            let condition = json!(loaded.condition());
            let real_length = loaded.info.get_key_value("context_length");
            for (key, value) in condition.as_object().into_iter().flatten().chain(real_length) {
                model[key] = value.clone();
            }
        }
        Status::Unloaded(Some(failure)) => model["error"] = json!(failure.message),
        _ => {}
    }
    if let Some(tally) = gateway.warm_tally(id) {
        model["warm"] = json!(tally);
    }
    model
}

pub async fn logs(app: &App, query: &Query) -> Result<Response, Error> {
    let (mut lines, next) = app.gateway.recent_output.after(query.after);
    if let Some(name) = &query.model {
        let section = &app.gateway.resolve(name).await?.section;
        let processes = app.gateway.catalog().processes_of(&section.id);
        lines.retain(|line| processes.contains(&line.model));
    }
    Ok(router_compat::json(&json!({"next": next, "lines": lines})))
}
