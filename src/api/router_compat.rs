//! The router's own routes, in the router's shapes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::App;
use super::request::route::Route;
use super::request::{BodyFields, Query, missing_model};
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::ModelName;
use crate::base::redact;
use crate::blocking;
use crate::catalog::entry::Entry;
use crate::config::Source;
use crate::gateway::handle::Handle;
use crate::gateway::status::{Change, Status};
use crate::models::modalities::Modalities;
use crate::planner::forecast::Forecast;
use crate::state::store::unix_seconds;

pub fn json(body: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json; charset=utf-8")], body.to_string()).into_response()
}

pub async fn list(app: &App, query: &Query) -> Result<Response, Error> {
    if query.reload {
        app.gateway.reload().await?;
    }
    let forecasts = app.gateway.forecasts().await;
    let gateway = app.gateway.clone();
    let render = move || {
        let mut entries = gateway.catalog().entries().to_vec();
        entries.sort_by_key(|entry| entry.section.id.clone());
        let data: Vec<Value> =
            entries.iter().map(|it| describe(&gateway, it, &forecasts)).collect();
        let mut list = json!({"object": "list", "data": data});
        if let Some(error) = gateway.rejection() {
            list["stale"] = json!(error.to_string());
        }
        json(&list)
    };
    Ok(blocking::compute(render).await)
}

/// `GET /v1/models/NAME`: one entry of the list.
pub async fn one(app: &App, name: &str) -> Result<Response, Error> {
    let found = app.gateway.resolve(name).await;
    let entry = found.map_err(|error| Error { kind: ErrorKind::NotFound, ..error })?;
    Ok(json(&describe(&app.gateway, &entry, &app.gateway.forecasts().await)))
}

fn describe(
    gateway: &Handle,
    entry: &Entry,
    forecasts: &HashMap<ModelName, Arc<Forecast>>,
) -> Value {
    let section = &entry.section;
    let status = gateway.status(&section.id);
    let forecast = forecasts.get(&section.id).cloned().unwrap_or_default();
    let aliases: Vec<&String> = section.aliases.iter().chain(&section.router_name).collect();
    let mut described = json!({
        "id": section.id,
        "aliases": aliases,
        "tags": section.tags(),
        "object": "model",
        "context_length": forecast.context_length,
        "owned_by": "llamacpp",
        "created": unix_seconds() as u64,
        "status": describe_status(entry, &status),
        "architecture": forecast.modalities.clone().unwrap_or_else(Modalities::text_only),
        "source": section.source,
        "can_remove": section.source == Source::Cache,
    });
    if let Some(sidecars) = &forecast.sidecars {
        described["sidecars"] = json!(sidecars);
    }
    if let Status::Loaded(loaded) = status {
        for (key, value) in &loaded.info {
            described[key] = value.clone();
        }
    }
    described
}

fn describe_status(entry: &Entry, status: &Status) -> Value {
    let id = &entry.section.id;
    let mut options = entry.section.options.clone();
    options.remove("hf-token");
    let mut args = entry.engine.words();
    args.extend(["--alias".to_owned(), id.to_string()]);
    args.extend(redact::hide_in_arguments(&options.args()));
    let preset = format!("[{id}]\n{}\n", redact::hide(&options.ini_lines()));
    let mut described = json!({"value": router_state(status), "args": args, "preset": preset});
    match status {
        Status::Loaded(loaded) => {
            if let Some(reason) = loaded.condition().degraded {
                described["degraded"] = json!(reason);
            }
        }
        Status::Unloaded(Some(failure)) => {
            described["failed"] = json!(true);
            described["exit_code"] = json!(failure.exit_code);
            described["error"] = json!(failure.message);
        }
        _ => {}
    }
    if let Some(error) = &entry.stale {
        described["stale"] = json!(error.to_string());
    }
    described
}

/// The router has a state of its own for a process that sleeps.
fn router_state(status: &Status) -> &'static str {
    match status {
        Status::Loaded(loaded) if loaded.is_sleeping() => "sleeping",
        _ => status.name(),
    }
}

pub fn props(app: &App) -> Response {
    json(&json!({
        "role": "router",
        "max_instances": app.models_max.unwrap_or(0),
        "models_autoload": app.autoload,
        "model_alias": "llama-server",
        "model_path": "none",
        "default_generation_settings": {"params": null, "n_ctx": 0},
        "ui_settings": {},
        "webui_settings": {},
        "build_info": concat!("warmbunk-", env!("CARGO_PKG_VERSION")),
        "cors_proxy_enabled": app.access.cors_proxy_enabled,
    }))
}

pub async fn load(app: &App, request: Request) -> Result<Response, Error> {
    let found = model_named_in(app, request).await?;
    app.gateway.load(&found.map_err(|error| Error { kind: ErrorKind::NotFound, ..error })?).await?;
    Ok(json(&json!({"success": true})))
}

pub async fn unload(app: &App, request: Request) -> Result<Response, Error> {
    let model = model_named_in(app, request).await??;
    app.gateway.unload(&model);
    match app.gateway.status(&model) {
        Status::Unloaded(_) => {
            Err(Error::permanent("model is not running", "GET /models shows which are"))
        }
        _ => Ok(json(&json!({"success": true}))),
    }
}

/// The outer fault is the body's, and the inner one an unknown name's.
async fn model_named_in(app: &App, request: Request) -> Result<Result<ModelName, Error>, Error> {
    let (parts, body) = request.into_parts();
    let head =
        BodyFields::of(&parts.headers, &app.limits.receive(body).await?, Route::Other).await?;
    let name = head.model.or(Query::of(&parts.uri).model).ok_or_else(missing_model)?;
    Ok(app.gateway.resolve(&name).await.map(|entry| entry.section.id.clone()))
}

/// A listener that has missed events is dropped, so that it reconnects and reads `/models` anew.
pub fn events(app: &App) -> Sse<impl Stream<Item = Result<Event, Infallible>> + use<>> {
    let changes = stream::unfold(app.gateway.changes(), |changes| async {
        let mut changes = changes?;
        Some((changes.recv().await.ok()?, Some(changes)))
    });
    let gateway = app.gateway.clone();
    let frames = changes.flat_map(move |change| {
        let sections_of = |process| gateway.catalog().sections_of(&process).into_iter();
        stream::iter(match change {
            Change::Status(process, status) => {
                sections_of(process).map(|model| frame(&model, &status)).collect()
            }
            Change::Progress(process, progress) => {
                let data = json!({"status": "loading", "progress": progress});
                let frame = |model| json!({"model": model, "event": "status_change", "data": data});
                sections_of(process).map(frame).collect()
            }
            Change::Reloaded => vec![json!({"model": "*", "event": "models_reload"})],
        })
    });
    Sse::new(frames.map(|frame| Ok(Event::default().data(frame.to_string()))))
}

/// The router announces a load as `model_status`, and every later state as `status_change`.
fn frame(model: &ModelName, status: &Status) -> Value {
    let mut data = json!({"status": router_state(status)});
    match status {
        Status::Loaded(loaded) => data["info"] = json!(loaded.info),
        Status::Unloaded(failure) => {
            data["exit_code"] = json!(failure.as_ref().map_or(0, |f| f.exit_code))
        }
        Status::Downloading | Status::Loading => {
            return json!({"model": model, "event": "model_status", "data": data});
        }
    }
    json!({"model": model, "event": "status_change", "data": data})
}
