//! `GET /api/tags`, `GET /api/ps` and `POST /api/show`. None of them loads a model.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};

use super::exchange::resolve;
use super::facts::Facts;
use super::options::{FRACTIONS, INTEGERS};
use super::request::Fields;
use super::wire::timestamp;
use crate::api::app::{AppState, BufferedRequest};
use crate::api::reply::json;
use crate::api::request::body::scan;
use crate::api::request_log::RequestLog;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::base::units::Size;
use crate::blocking::{self, BRIEF_TIMEOUT, DISK_TIMEOUT};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::HeaderCache;
use crate::gateway::handle::Handle;
use crate::gateway::names::DEFAULT_TAG;
use crate::gateway::status::Status;
use crate::llama::request_defaults;
use crate::planner::forecast::Forecast;

/// When a model that never idles out is said to expire. Clients show so long a time as "Forever".
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

type Forecasts = HashMap<ModelName, Arc<Forecast>>;

/// `GET /api/tags`: every section that is listed.
pub async fn tags(State(app): AppState, Extension(headers): Extension<HeaderCache>) -> Response {
    let catalog = app.gateway.catalog();
    let entries = catalog.listed().cloned().collect();
    let (models, forecasts) = tokio::join!(read_all(entries, headers), app.gateway.forecasts());
    let render = move || {
        let describe = |facts: &Facts| {
            let context_length = context_length(&app.gateway, &facts.entry, &forecasts);
            let mut model = describe(&catalog, facts, context_length);
            model["modified_at"] = facts.modified_at().into();
            model["capabilities"] = facts.capabilities().into();
            model
        };
        json(&json!({"models": models.iter().map(describe).collect::<Vec<_>>()}))
    };
    blocking::compute(render).await
}

/// `GET /api/ps`: every section whose process is loaded.
pub async fn ps(
    State(app): AppState,
    Extension(headers): Extension<HeaderCache>,
) -> Result<Response, Error> {
    let overview = app.gateway.overview(false).await?;
    let now = SystemTime::now();
    let catalog = app.gateway.catalog();
    let mut entries = catalog.entries().to_vec();
    entries.retain(|entry| {
        overview.time_left.contains_key(&app.gateway.process_of(&entry.section.id))
    });
    let models = read_all(entries, headers).await;
    let render = move || {
        let describe = |facts: &Facts| {
            let process = app.gateway.process_of(&facts.entry.section.id);
            let time_left = overview.time_left.get(&process)?.unwrap_or(FOREVER);
            let occupants = overview.devices.iter().flat_map(|device| &device.models);
            let vram: Size = occupants.filter(|own| own.id == process).map(|own| own.bytes).sum();
            let context_length = context_length(&app.gateway, &facts.entry, &Forecasts::new());
            let mut model = describe(&catalog, facts, context_length);
            // Clients show the GPU's share as `size_vram / size`.
            model["size"] = json!(vram.max(facts.size()));
            model["size_vram"] = json!(vram);
            model["expires_at"] = timestamp(now + time_left).into();
            model["context_length"] = context_length.unwrap_or(0).into();
            Some(model)
        };
        json(&json!({"models": models.iter().filter_map(describe).collect::<Vec<_>>()}))
    };
    Ok(blocking::compute(render).await)
}

/// `POST /api/show`. It answers for a section that cannot load too, since some clients give up on
/// all models if one fails here.
pub async fn show(
    State(app): AppState,
    Extension(headers): Extension<HeaderCache>,
    Extension(request_log): Extension<RequestLog>,
    request: BufferedRequest,
) -> Result<Response, Error> {
    let envelope = scan(&request.body, |body| Fields::of_body(body, &[])?.envelope()).await?;
    let entry = resolve(&app, &envelope.model).await?;
    request_log.set_model(&entry.section.id);
    let (facts, forecasts) =
        tokio::join!(Facts::read(entry, headers, DISK_TIMEOUT), app.gateway.forecasts());
    let render = move || {
        let context_length = context_length(&app.gateway, &facts.entry, &forecasts);
        let parameters = parameters(&facts.entry, context_length);
        let modelfile: String =
            parameters.iter().map(|line| format!("PARAMETER {line}\n")).collect();
        let mut shown = json!({
            "modelfile": format!("FROM {}\n{modelfile}", facts.entry.section.id),
            "parameters": parameters.join("\n"),
            "template": facts.template().unwrap_or_default(),
            "details": facts.details(context_length),
            "model_info": facts.model_info(context_length),
            "capabilities": facts.capabilities(),
            "modified_at": facts.modified_at(),
        });
        if let Some(info) = facts.projector_info() {
            shown["projector_info"] = info.into();
        }
        json(&shown)
    };
    let response = blocking::compute(render).await;
    request_log.set_status(StatusCode::OK);
    Ok(response)
}

/// Reads the facts for a list. Some clients wait only five seconds for one.
async fn read_all(entries: Vec<Arc<Entry>>, headers: HeaderCache) -> Vec<Facts> {
    let mut reads = Vec::new();
    for entry in entries {
        reads.push(Facts::read(entry, headers.clone(), BRIEF_TIMEOUT));
    }
    blocking::all(reads).await
}

/// The fields that both lists have.
fn describe(catalog: &Catalog, facts: &Facts, context_length: Option<u64>) -> Value {
    let name = tagged_name(catalog, &facts.entry.section.id);
    json!({
        "name": name,
        "model": name,
        "size": facts.size(),
        "digest": facts.digest(),
        "details": facts.details(context_length),
    })
}

/// A section's name with a tag, which clients expect, unless that would be another section's.
fn tagged_name(catalog: &Catalog, id: &ModelName) -> String {
    let tagged = format!("{id}{DEFAULT_TAG}");
    let is_taken = catalog.named(&tagged).is_some_and(|other| other.section.id != *id);
    if id.contains(':') || is_taken { id.to_string() } else { tagged }
}

/// The tokens that one request may use: by the engine if it is loaded, and otherwise as forecast.
fn context_length(gateway: &Handle, entry: &Entry, forecasts: &Forecasts) -> Option<u64> {
    let id = &entry.section.id;
    let reported = match gateway.status(id) {
        Status::Loaded(loaded) => loaded.info.get("context_length").and_then(Value::as_u64),
        _ => None,
    };
    reported.or_else(|| forecasts.get(id)?.context_length)
}

/// The section's settings that Ollama has names for, each as `NAME VALUE`.
fn parameters(entry: &Entry, context_length: Option<u64>) -> Vec<String> {
    let (fields, _) = request_defaults::split(&entry.effective_options());
    let names = FRACTIONS.map(|name| (name, name)).into_iter().chain(INTEGERS);
    let sampling = names.filter_map(|(name, field)| Some(format!("{name} {}", fields.get(field)?)));
    context_length.map(|length| format!("num_ctx {length}")).into_iter().chain(sampling).collect()
}
