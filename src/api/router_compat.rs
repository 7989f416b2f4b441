//! The routes of llama-server's router that concern no single engine, in the router's own JSON.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::admin::downloads;
use super::app::{App, AppState, BufferedRequest};
use super::reply::json;
use super::request::fields::model_in;
use super::request::query::{Query, missing_model};
use super::request::route::decode_path;
use super::request_log::note_name;
use super::types::models::Accepted;
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::ModelName;
use crate::base::redact;
use crate::blocking;
use crate::catalog::entry::Entry;
use crate::config::Source;
use crate::config::server::ServerKind;
use crate::gateway::downloads::runner::{DownloadEvent, Owner};
use crate::gateway::handle::Handle;
use crate::gateway::status::{Change, Status};
use crate::models::modalities::Modalities;
use crate::planner::forecast::Forecast;
use crate::platform::clock::unix_seconds;

/// `GET /models`: every section, and the unfinished downloads. The list is built on another thread,
/// since it may be long.
pub async fn list(State(app): AppState, query: Query) -> Result<Response, Error> {
    if query.reload {
        app.gateway.reload().await?;
    }
    let forecasts = app.gateway.forecasts().await;
    let render = move || {
        let gateway = &app.gateway;
        // In this order, since a download is forgotten only once the catalog has its model.
        let unfinished = gateway.downloads.all();
        let catalog = gateway.catalog();
        let mut entries = Vec::from_iter(catalog.listed());
        entries.sort_by_key(|entry| entry.section.id.clone());
        let mut data: Vec<Value> =
            entries.iter().map(|entry| describe(gateway, entry, &forecasts)).collect();
        for (name, download) in &unfinished {
            if catalog.get(name).is_none() {
                data.push(downloads::describe(name, download));
            }
        }
        let mut list = json!({"object": "list", "data": data});
        if let Some(error) = gateway.rejection() {
            list["stale"] = json!(error.to_string());
        }
        json(&list)
    };
    Ok(blocking::compute(render).await)
}

/// `GET /models/NAME`: one entry of the list.
pub async fn one_model(State(app): AppState, uri: Uri) -> Result<Response, Error> {
    // Not by axum's `Path`, which refuses a name that is empty or not UTF-8 in words of its own.
    let (_, name) = uri.path().split_once("/models/").unwrap_or_default();
    let name = decode_path(name);
    if app.gateway.catalog().named(&name).is_none()
        && let Some(download) = app.gateway.downloads.get(&name)
    {
        return Ok(json(&downloads::describe(&name, &download)));
    }
    let entry = app.gateway.resolve(&name).await.map_err(as_not_found)?;
    Ok(json(&describe(&app.gateway, &entry, &app.gateway.forecasts().await)))
}

/// Gives an error the status 404, which the router has for an unknown name on some routes.
fn as_not_found(error: Error) -> Error {
    Error { kind: ErrorKind::NotFound, ..error }
}

/// One entry of the list. What a loaded engine says of its model is laid over it.
fn describe(
    gateway: &Handle,
    entry: &Entry,
    forecasts: &HashMap<ModelName, Arc<Forecast>>,
) -> Value {
    let section = &entry.section;
    let is_added_to = gateway.downloads.get(&section.id).is_some_and(|each| each.is_active());
    let status = match gateway.status(&section.id) {
        Status::Unloaded(_) if is_added_to => Status::Downloading,
        status => status,
    };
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
    if let Some(description) = &section.policy.description {
        described["description"] = json!(description);
    }
    if entry.kind() != ServerKind::Llama {
        described["kind"] = json!(entry.kind());
    }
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

/// The `status` object of an entry, with secrets hidden.
fn describe_status(entry: &Entry, status: &Status) -> Value {
    let id = &entry.section.id;
    let mut options = entry.section.options.clone();
    options.remove("hf-token");
    let mut args = entry.shown_args();
    if entry.kind() == ServerKind::Llama {
        args = entry.engine.words();
        args.extend(["--alias".to_owned(), id.to_string()]);
        args.extend(redact::hide_in_arguments(&options.args()));
    }
    let preset = format!("[{id}]\n{}\n", redact::hide(&options.ini_lines()));
    // A chat page would try to load a peer, and wait for that for ever.
    let state = if entry.kind() == ServerKind::Peer { "loaded" } else { router_state(status) };
    let mut described = json!({"value": state, "args": args, "preset": preset});
    match status {
        Status::Loaded(loaded) => {
            if let Some(reason) = loaded.health().degraded {
                described["degraded"] = json!(reason);
            }
        }
        Status::Unloaded(Some(failure)) => {
            described["failed"] = json!(true);
            described["exit_code"] = json!(failure.exit_code);
            described["error"] = json!(failure.error.to_string());
        }
        _ => {}
    }
    if let Some(error) = &entry.stale {
        described["stale"] = json!(error.to_string());
    }
    described
}

/// The router's name for a status. It has one of its own for a process that sleeps.
fn router_state(status: &Status) -> &'static str {
    match status {
        Status::Loaded(loaded) if loaded.is_sleeping() => "sleeping",
        _ => status.name(),
    }
}

/// `GET /props` without a model: the router's own properties.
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

/// `POST /models/load`. It answers once the load has passed its checks, not when it is done.
pub async fn load(State(app): AppState, request: BufferedRequest) -> Result<Response, Error> {
    let name = model_name(request).await?;
    let entry = app.gateway.resolve(&name).await.map_err(as_not_found)?;
    app.gateway.load(&entry.section.id).await?;
    Ok(json(&Accepted { success: true }))
}

/// `POST /models/unload`. It answers at once, and the engine stops after its open requests.
/// A download is paused.
pub async fn unload(State(app): AppState, request: BufferedRequest) -> Result<Response, Error> {
    let name = model_name(request).await?;
    let has_paused = app.gateway.downloads.pause(&name).await;
    if has_paused && app.gateway.catalog().named(&name).is_none() {
        return Ok(json(&Accepted { success: true }));
    }
    let entry = app.gateway.resolve(&name).await?;
    if entry.kind() == ServerKind::Peer {
        let cause = "is a peer, and has no process here";
        let error = Error::new(ErrorKind::AlreadyDone, cause, "unload it where it runs");
        return Err(error.about_model(&entry.section.id));
    }
    app.gateway.unload(&entry.section.id);
    if !has_paused && matches!(app.gateway.status(&entry.section.id), Status::Unloaded(_)) {
        let next_step = "GET /models shows which are";
        return Err(Error::new(ErrorKind::AlreadyDone, "model is not running", next_step));
    }
    Ok(json(&Accepted { success: true }))
}

/// The model that a request names in its body, or else in its query.
async fn model_name(request: BufferedRequest) -> Result<String, Error> {
    let in_body = model_in(&request.parts.headers, &request.body).await?;
    let name = in_body.or(Query::of(&request.parts.uri).model).ok_or_else(missing_model)?;
    note_name(&request.parts, &name);
    Ok(name)
}

/// `GET /models/sse`: an event for each change of a model's status or of a download. A client that
/// has missed events is disconnected, so that it connects again and reads `/models` anew.
pub async fn events(State(app): AppState) -> Response {
    let gateway = app.gateway.clone();
    let sources = (gateway.changes(), gateway.downloads.runner.subscribe(), gateway);
    let batches = stream::unfold(sources, |(changes, mut downloads, gateway)| async move {
        let mut changes = changes?;
        let events = tokio::select! {
            // So that the end of a download comes before the load that follows it.
            biased;
            news = downloads.recv() => download_events(&gateway, news.ok()?),
            change = changes.recv() => events_for(&gateway, change.ok()?),
        };
        Some((stream::iter(events), (Some(changes), downloads, gateway)))
    });
    let events =
        batches.flatten().map(|data| Ok::<_, Infallible>(Event::default().data(data.to_string())));
    Sse::new(events).into_response()
}

/// The events for news of a download. A process's is announced for each section that it runs.
fn download_events(gateway: &Handle, (owner, event): (Owner, DownloadEvent)) -> Vec<Value> {
    match owner {
        Owner::Request(name) => vec![downloads::event(&name, &event)],
        Owner::Process(process) => {
            let sections = gateway.catalog().sections_of(&process);
            sections.iter().map(|model| downloads::event(model, &event)).collect()
        }
    }
}

/// The events for one change. A process's change is announced for each section that it runs.
fn events_for(gateway: &Handle, change: Change) -> Vec<Value> {
    let sections_of = |process| gateway.catalog().sections_of(&process).into_iter();
    match change {
        Change::Status(process, status) => {
            sections_of(process).map(|model| status_event(&model, &status)).collect()
        }
        Change::Progress(process, progress) => {
            let data = json!({"status": "loading", "progress": progress});
            let event = |model| json!({"model": model, "event": "status_change", "data": data});
            sections_of(process).map(event).collect()
        }
        Change::Reloaded => vec![json!({"model": "*", "event": "models_reload"})],
    }
}

/// The event for a new status. The router calls the start of a load `model_status`, and every
/// later change `status_change`.
fn status_event(model: &ModelName, status: &Status) -> Value {
    let mut data = json!({"status": router_state(status)});
    match status {
        Status::Loaded(loaded) => data["info"] = json!(loaded.info),
        Status::Unloaded(failure) => {
            data["exit_code"] = json!(failure.as_ref().map_or(0, |failure| failure.exit_code));
        }
        Status::Downloading | Status::Loading => {
            return json!({"model": model, "event": "model_status", "data": data});
        }
    }
    json!({"model": model, "event": "status_change", "data": data})
}
