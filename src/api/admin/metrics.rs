//! `GET /metrics`, for Prometheus.

use std::sync::atomic::AtomicU64;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use super::request_metrics::{ByModel, ByTwoLabels};
use crate::api::app::App;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::gateway::overview::Overview;
use crate::gateway::status::Status;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers a scrape. All but the metrics of requests are read from the gateway at this moment.
pub async fn metrics(app: &App) -> Result<Response, Error> {
    // A scrape every few seconds must not keep a laptop's card awake.
    let overview = app.gateway.overview(false).await?;
    let mut registry = Registry::with_prefix("warmbunk");
    app.history.requests.metrics.register(&mut registry);
    register_loads(&mut registry, &overview);
    register_states(&mut registry, app);
    register_queues(&mut registry, &overview);
    register_warm_return(&mut registry, &overview, app);
    register_memory(&mut registry, &overview, app);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &registry);
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}

/// Registers an empty metric, and returns it to be filled.
fn add<F: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> F {
    let family = F::default();
    registry.register(name, help, family.clone());
    family
}

fn register_loads(registry: &mut Registry, overview: &Overview) {
    let loads: ByModel<Counter> = add(registry, "loads", "Loads that succeeded");
    let seconds: ByModel<Counter<f64, AtomicU64>> =
        add(registry, "load_seconds", "Time spent in those loads");
    let evictions: ByModel<Counter> =
        add(registry, "evictions", "Stops to make room for another model");
    let failures: ByModel<Counter> = add(registry, "engine_failures", "Failed loads and crashes");
    for (model, totals) in &overview.timeline.totals {
        let labels = [("model", model.to_string())];
        loads.get_or_create(&labels).inc_by(totals.loads);
        seconds.get_or_create(&labels).inc_by(totals.load_seconds);
        evictions.get_or_create(&labels).inc_by(totals.evictions);
        failures.get_or_create(&labels).inc_by(totals.failures);
    }
}

fn register_states(registry: &mut Registry, app: &App) {
    let loaded: ByModel<Gauge> = add(registry, "model_loaded", "Whether the model is loaded");
    let degraded: ByModel<Gauge> = add(registry, "model_degraded", "Whether it runs badly");
    for entry in app.gateway.catalog().entries() {
        let labels = [("model", entry.section.id.to_string())];
        let health = match app.gateway.status(&entry.section.id) {
            Status::Loaded(loaded) => Some(loaded.health()),
            _ => None,
        };
        loaded.get_or_create(&labels).set(health.is_some().into());
        let is_degraded = health.is_some_and(|health| health.degraded.is_some());
        degraded.get_or_create(&labels).set(is_degraded.into());
    }
}

fn register_queues(registry: &mut Registry, overview: &Overview) {
    let open: ByModel<Gauge> = add(registry, "open_requests", "Requests that the engine has now");
    let waiting: ByModel<Gauge> =
        add(registry, "waiting_requests", "Requests that wait for a load");
    let awaited = overview.waiting.iter().map(|wait| &wait.model);
    for process in overview.timeline.totals.keys().chain(awaited) {
        let labels = [("model", process.to_string())];
        let wait = overview.waiting.iter().find(|wait| wait.model == *process);
        waiting.get_or_create(&labels).set(wait.map_or(0, |wait| wait.requests as i64));
        let open_requests = overview.open_requests.get(process).copied().unwrap_or(0);
        open.get_or_create(&labels).set(open_requests as i64);
    }
}

fn register_warm_return(registry: &mut Registry, overview: &Overview, app: &App) {
    let saves: ByModel<Counter> = add(registry, "warm_saves", "Conversations saved");
    let restores: ByModel<Counter> = add(registry, "warm_restores", "Conversations restored");
    let reused: ByModel<Counter> =
        add(registry, "warm_reused_tokens", "Tokens reused after those restores");
    for process in overview.timeline.totals.keys() {
        let labels = [("model", process.to_string())];
        let stats = app.gateway.warm_stats_of_process(process).unwrap_or_default();
        saves.get_or_create(&labels).inc_by(stats.saves);
        restores.get_or_create(&labels).inc_by(stats.restores);
        reused.get_or_create(&labels).inc_by(stats.tokens_reused);
    }
}

fn register_memory(registry: &mut Registry, overview: &Overview, app: &App) {
    let predicted: ByTwoLabels<Gauge> =
        add(registry, "predicted_memory_bytes", "What the plan gave the model of a GPU");
    let actual: ByTwoLabels<Gauge> =
        add(registry, "actual_memory_bytes", "What it has taken of it");
    let bytes = |size: Size| i64::try_from(size.0).unwrap_or(i64::MAX);
    for process in overview.open_requests.keys() {
        let Status::Loaded(loaded) = app.gateway.status_of_process(process) else {
            continue;
        };
        for usage in loaded.health().devices {
            let labels = [("model", process.to_string()), ("device", usage.name)];
            predicted.get_or_create(&labels).set(bytes(usage.planned));
            if let Some(size) = usage.actual {
                actual.get_or_create(&labels).set(bytes(size));
            }
        }
    }
}
