//! `POST` and `DELETE /models`, and how downloads show in `/models` and its events. The JSON is
//! that of llama-server's router.

use std::collections::HashSet;

use axum::extract::{Request, State};
use axum::response::Response;
use serde_json::{Value, json};

use crate::api::app::{AppState, BufferedRequest};
use crate::api::reply::json;
use crate::api::request::fields::invalid_json;
use crate::api::request::object::json_text;
use crate::api::request::query::Query;
use crate::api::request_log::note_name;
use crate::api::types::models::{Accepted, DownloadOrder};
use crate::api::types::status::{DownloadStatus, ModelState, ModelStatus};
use crate::base::diagnostic::shorten;
use crate::base::error::{Error, ErrorKind};
use crate::config::Source;
use crate::gateway::downloads::orders;
use crate::gateway::downloads::requested::RequestedDownload;
use crate::gateway::downloads::runner::{DownloadEvent, Owner};
use crate::gateway::downloads::wanted::WantedModel;
use crate::gateway::handle::Handle;
use crate::models::hf_cache::Companion;
use crate::models::modalities::Modalities;
use crate::platform::clock::unix_seconds;

/// The most bytes that an order may have. It is parsed on the thread of the streams.
const LARGEST_ORDER: usize = 16 << 10;

/// `POST /models`. It answers once the files are found, before they are fetched.
pub async fn add(State(app): AppState, request: Request) -> Result<Response, Error> {
    app.access.check_may_change_downloads(&request)?;
    let BufferedRequest { parts, body, .. } = BufferedRequest::receive(&app, request).await?;
    if body.len() > LARGEST_ORDER {
        let next_step = "send only `model` and `sidecars`";
        return Err(Error::new(ErrorKind::TooLarge, "the request is over 16 KiB", next_step));
    }
    let text = json_text(&body).ok_or_else(|| invalid_json("it is not UTF-8"))?;
    let order: DownloadOrder = serde_json::from_str(text).map_err(invalid_json)?;
    let name = required_name(order.model)?;
    note_name(&parts, &name);
    let mut sidecars = Vec::new();
    for kind in order.sidecars.unwrap_or_else(|| vec![Companion::Projector.name().to_owned()]) {
        let kind = sidecar(&kind)?;
        if !sidecars.contains(&kind) {
            sidecars.push(kind);
        }
    }
    orders::add(&app.gateway, WantedModel::new(&name, sidecars)?).await?;
    Ok(json(&Accepted { success: true }))
}

/// `DELETE /models?model=NAME`, and with `&sidecar=KIND` for only that file.
pub async fn remove(
    State(app): AppState,
    query: Query,
    request: Request,
) -> Result<Response, Error> {
    app.access.check_may_change_downloads(&request)?;
    let name = required_name(query.model)?;
    let parameters = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let kind = parameters.filter(|(key, _)| key == "sidecar").last();
    let kind = kind.map(|(_, kind)| sidecar(&kind)).transpose()?;
    Ok(json(&Accepted { success: orders::remove(&app.gateway, name, kind).await? }))
}

fn required_name(name: Option<String>) -> Result<String, Error> {
    let name = name.as_deref().unwrap_or_default().trim();
    if name.is_empty() {
        return Err(Error::permanent(
            "model must be a non-empty string",
            "give USER/REPO:QUANT as `model`: in the body of a POST, or the query of a DELETE",
        ));
    }
    Ok(name.to_owned())
}

fn sidecar(name: &str) -> Result<Companion, Error> {
    Companion::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
        Error::permanent(
            format!("unknown sidecar '{}'", shorten(name)),
            format!("choose among {}", Companion::ALL.map(Companion::name).join(", ")),
        )
    })
}

/// The entry in `/models` of a download that has not finished.
pub fn describe(name: &str, download: &RequestedDownload) -> Value {
    let state = if download.is_active() { "downloading" } else { "incomplete" };
    let mut status = json!({"value": state, "args": []});
    if let Some(error) = &download.error {
        status["error"] = json!(error.to_string());
    }
    json!({
        "id": name,
        "aliases": [],
        "tags": [],
        "object": "model",
        "owned_by": "llamacpp",
        "created": unix_seconds() as u64,
        "status": status,
        "architecture": Modalities::text_only(),
        "source": Source::Cache,
        "can_remove": true,
        "sidecars": download.record.sidecars,
    })
}

/// The downloads of `POST /models`, for the status.
pub fn requested(gateway: &Handle) -> Vec<DownloadStatus> {
    let describe = |(name, download): (String, RequestedDownload)| DownloadStatus {
        active: download.is_active(),
        can_cancel: gateway.catalog().named(&name).is_none(),
        sidecars: download.record.sidecars,
        error: download.error.map(|error| error.to_string()),
        ..progress(gateway, &Owner::Request(name.clone()), name)
    };
    gateway.downloads.all().into_iter().map(describe).collect()
}

/// The downloads that those of `models` wait for, one for each process.
pub fn of_sections(gateway: &Handle, models: &[ModelStatus]) -> Vec<DownloadStatus> {
    let mut seen = HashSet::new();
    let waiting = models.iter().filter(|model| model.state == ModelState::Downloading);
    let describe = |model: &ModelStatus| DownloadStatus {
        active: true,
        ..progress(gateway, &Owner::Process(model.process.clone()), model.id.to_string())
    };
    waiting.filter(|model| seen.insert(model.process.clone())).map(describe).collect()
}

fn progress(gateway: &Handle, owner: &Owner, model: String) -> DownloadStatus {
    let (done, total) = gateway.downloads.runner.progress_of(owner).unzip();
    DownloadStatus { model, done, total, ..DownloadStatus::default() }
}

/// The event in `/models/sse` for what has happened to the download of `model`.
pub fn event(model: &str, event: &DownloadEvent) -> Value {
    let (name, data) = match event {
        DownloadEvent::Started => ("model_status", Some(json!({"status": "downloading"}))),
        DownloadEvent::Progress(files) => ("download_progress", Some(json!({"progress": files}))),
        DownloadEvent::Finished => ("download_finished", None),
        DownloadEvent::Paused => ("download_failed", Some(json!({"stopped": true}))),
        DownloadEvent::Failed(error) => {
            ("download_failed", Some(json!({"error": error.to_string()})))
        }
        DownloadEvent::Removed => ("model_remove", None),
    };
    let mut event = json!({"model": model, "event": name});
    if let Some(data) = data {
        event["data"] = data;
    }
    event
}
