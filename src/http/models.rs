//! The router's own routes, in the router's shapes.

use std::convert::Infallible;

use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::App;
use super::request::{Head, Query, missing_model};
use super::route::Route;
use crate::catalog::Entry;
use crate::fault::{Fault, FaultKind};
use crate::gateway::{Change, Status};
use crate::secrets;
use crate::store::unix_seconds;
use crate::units::ModelId;

pub fn json(body: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json; charset=utf-8")], body.to_string()).into_response()
}

pub async fn list(app: &App, query: &Query) -> Result<Response, Fault> {
    if query.reload {
        app.gateway.reload().await?;
    }
    let mut entries = app.gateway.catalog().entries().to_vec();
    entries.sort_by_key(|entry| entry.section.id.clone());
    let forecasts = app.gateway.forecasts().await;
    let length = |entry: &Entry| forecasts.get(&entry.section.id)?.context_length;
    let data: Vec<Value> = entries.iter().map(|it| describe(app, it, length(it))).collect();
    let mut list = json!({"object": "list", "data": data});
    if let Some(fault) = app.gateway.rejection() {
        list["stale"] = json!(fault.to_string());
    }
    Ok(json(&list))
}

/// `GET /v1/models/NAME`: one entry of the list.
pub async fn one(app: &App, name: &str) -> Result<Response, Fault> {
    let found = app.gateway.resolve(name).await;
    let entry = found.map_err(|fault| Fault { kind: FaultKind::NotFound, ..fault })?;
    let forecasts = app.gateway.forecasts().await;
    let length = forecasts.get(&entry.section.id).and_then(|it| it.context_length);
    Ok(json(&describe(app, &entry, length)))
}

fn describe(
    app: &App,
    Entry { section, engine, stale, .. }: &Entry,
    context_length: Option<u64>,
) -> Value {
    let status = app.gateway.status(&section.id);
    let mut options = section.options.clone();
    options.remove("hf-token");
    let own = [&engine.path.to_string_lossy(), "--alias", &section.id].map(str::to_owned);
    let args = options.args().into_iter().map(|word| secrets::hide(&word));
    let args: Vec<String> = own.into_iter().chain(args).collect();
    let has_projector = options.text("mmproj").is_some_and(|path| !path.is_empty());
    let input: &[&str] = if has_projector { &["text", "image"] } else { &["text"] };
    let mut entry = json!({
        "id": section.id,
        "aliases": section.aliases,
        "tags": section.tags(),
        "object": "model",
        "context_length": context_length,
        "owned_by": "llamacpp",
        "created": unix_seconds() as u64,
        "status": {"value": status.name(), "args": args, "preset": format!("[{}]\n{}\n", section.id, secrets::hide(&options.ini_lines()))},
        "architecture": {"input_modalities": input, "output_modalities": ["text"]},
    });
    match status {
        Status::Loaded(loaded) => {
            loaded.info.iter().for_each(|(key, value)| entry[key] = value.clone());
            if let Some(reason) = loaded.condition().degraded {
                entry["status"]["degraded"] = json!(reason);
            }
        }
        Status::Unloaded(Some(failure)) => {
            entry["status"]["failed"] = json!(true);
            entry["status"]["exit_code"] = json!(failure.exit_code);
            entry["status"]["error"] = json!(failure.message);
        }
        _ => {}
    }
    if let Some(fault) = stale {
        entry["status"]["stale"] = json!(fault.to_string());
    }
    entry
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
        "cors_proxy_enabled": false,
    }))
}

pub async fn load(app: &App, request: Request) -> Result<Response, Fault> {
    let found = model_named_in(app, request).await?;
    app.gateway.load(&found.map_err(|fault| Fault { kind: FaultKind::NotFound, ..fault })?).await?;
    Ok(json(&json!({"success": true})))
}

pub async fn unload(app: &App, request: Request) -> Result<Response, Fault> {
    let model = model_named_in(app, request).await??;
    app.gateway.unload(&model);
    match app.gateway.status(&model) {
        Status::Unloaded(_) => {
            Err(Fault::lasting("model is not running", "GET /models shows which are"))
        }
        _ => Ok(json(&json!({"success": true}))),
    }
}

/// The outer fault is the body's, and the inner one an unknown name's.
async fn model_named_in(app: &App, request: Request) -> Result<Result<ModelId, Fault>, Fault> {
    let (parts, body) = request.into_parts();
    let name = Head::of(&parts.headers, &app.limits.receive(body).await?, Route::Other)
        .await?
        .model
        .ok_or_else(missing_model)?;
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
        stream::iter(match change {
            Change::Status(process, status) => gateway
                .catalog()
                .sections_of(&process)
                .iter()
                .map(|model| frame(model, &status))
                .collect(),
            Change::Reloaded => vec![json!({"model": "*", "event": "models_reload"})],
        })
    });
    Sse::new(frames.map(|frame| Ok(Event::default().data(frame.to_string()))))
}

/// The router announces a load as `model_status`, and every later state as `status_change`.
fn frame(model: &ModelId, status: &Status) -> Value {
    let mut data = json!({"status": status.name()});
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
