//! `GET /metrics`, for Prometheus.

use std::sync::atomic::AtomicU64;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use super::history::RequestRecord;
use crate::api::App;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::gateway::overview::Overview;
use crate::gateway::status::Status;

type ByModel<M> = Family<[(&'static str, String); 1], M>;
type ByTwo<M> = Family<[(&'static str, String); 2], M>;

pub struct RequestMetrics {
    requests: ByTwo<Counter>,
    /// Of the prompt, reused, and generated.
    tokens: [ByModel<Counter>; 3],
    /// The wait, the first token, and the whole.
    times: [ByModel<Histogram>; 3],
}

impl Default for RequestMetrics {
    fn default() -> Self {
        let seconds: fn() -> Histogram =
            || Histogram::new([0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0]);
        Self {
            requests: Family::default(),
            tokens: Default::default(),
            times: std::array::from_fn(|_| Family::new_with_constructor(seconds)),
        }
    }
}

impl RequestMetrics {
    /// Only sections' names become labels, so no client can make up series.
    pub fn count(&self, row: &RequestRecord) {
        let model = row.model.clone();
        self.requests
            .get_or_create(&[("model", model.to_string()), ("status", row.status.to_string())])
            .inc();
        let labels = [("model", model.to_string())];
        for (family, tokens) in
            self.tokens.iter().zip([row.prompt_tokens, row.reused_tokens, row.generated_tokens])
        {
            tokens.map(|tokens| family.get_or_create(&labels).inc_by(tokens));
        }
        for (family, ms) in
            self.times.iter().zip([row.wait_ms, row.first_token_ms, Some(row.total_ms)])
        {
            ms.inspect(|ms| family.get_or_create(&labels).observe(ms / 1000.0));
        }
    }

    fn register(&self, registry: &mut Registry) {
        let ([prompt, reused, generated], [wait, first_token, total]) =
            (self.tokens.clone(), self.times.clone());
        registry.register(
            "requests",
            "Requests by outcome; 499 if the client left",
            self.requests.clone(),
        );
        registry.register("prompt_tokens", "Tokens of prompts, reused ones too", prompt);
        registry.register("reused_tokens", "Tokens of prompts that were not read again", reused);
        registry.register("generated_tokens", "Tokens of answers", generated);
        registry.register("wait_seconds", "From arrival until the engine had the request", wait);
        registry.register("first_token_seconds", "From arrival to the first token", first_token);
        registry.register("request_seconds", "From arrival to the end of the answer", total);
    }
}

pub async fn metrics(app: &App) -> Result<Response, Error> {
    // A scrape every few seconds must not keep a laptop's card awake.
    let overview = app.gateway.overview(false).await?;
    let (mut registry, mut text) = (Registry::with_prefix("warmbunk"), String::new());
    app.history.metrics.register(&mut registry);
    register_loads(&mut registry, &overview);
    register_models(&mut registry, &overview, app);
    register_memory(&mut registry, &overview, app);
    let _ = encode(&mut text, &registry);
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response())
}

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

fn register_models(registry: &mut Registry, overview: &Overview, app: &App) {
    let loaded: ByModel<Gauge> = add(registry, "model_loaded", "Whether the model is loaded");
    let degraded: ByModel<Gauge> = add(registry, "model_degraded", "Whether it runs badly");
    let open: ByModel<Gauge> = add(registry, "open_requests", "Requests that the engine has now");
    let waiting: ByModel<Gauge> =
        add(registry, "waiting_requests", "Requests that wait for a load");
    let saves: ByModel<Counter> = add(registry, "warm_saves", "Conversations saved");
    let restores: ByModel<Counter> = add(registry, "warm_restores", "Conversations restored");
    let restored: ByModel<Counter> =
        add(registry, "warm_reused_tokens", "Tokens reused after those restores");
    for entry in app.gateway.catalog().entries() {
        let (section, labels) = (&entry.section.id, [("model", entry.section.id.to_string())]);
        let condition = match app.gateway.status(section) {
            Status::Loaded(loaded) => Some(loaded.condition()),
            _ => None,
        };
        loaded.get_or_create(&labels).set(condition.is_some().into());
        degraded
            .get_or_create(&labels)
            .set(condition.is_some_and(|it| it.degraded.is_some()).into());
    }
    for process in
        overview.timeline.totals.keys().chain(overview.waiting.iter().map(|it| &it.model))
    {
        let labels = [("model", process.to_string())];
        let waiters = overview.waiting.iter().find(|it| it.model == *process);
        waiting.get_or_create(&labels).set(waiters.map_or(0, |it| it.requests as i64));
        open.get_or_create(&labels)
            .set(overview.open_requests.get(process).map_or(0, |count| *count as i64));
    }
    for process in overview.timeline.totals.keys() {
        let (labels, tally) = (
            [("model", process.to_string())],
            app.gateway.warm_stats_of_process(process).unwrap_or_default(),
        );
        saves.get_or_create(&labels).inc_by(tally.saves);
        restores.get_or_create(&labels).inc_by(tally.restores);
        restored.get_or_create(&labels).inc_by(tally.tokens_reused);
    }
}

fn register_memory(registry: &mut Registry, overview: &Overview, app: &App) {
    let predicted: ByTwo<Gauge> =
        add(registry, "predicted_memory_bytes", "What the plan gave the model of a GPU");
    let actual: ByTwo<Gauge> = add(registry, "actual_memory_bytes", "What it has taken of it");
    let bytes = |size: Size| i64::try_from(size.0).unwrap_or(i64::MAX);
    for process in overview.open_requests.keys() {
        let Status::Loaded(loaded) = app.gateway.status_of_process(process) else {
            continue;
        };
        for share in loaded.condition().devices {
            let labels = [("model", process.to_string()), ("device", share.name)];
            predicted.get_or_create(&labels).set(bytes(share.planned));
            share.actual.map(|size| actual.get_or_create(&labels).set(bytes(size)));
        }
    }
}
