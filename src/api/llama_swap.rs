//! The routes of llama-swap that scripts rely on, with its replies.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::stream;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;

use super::access::may_be_from_other_page;
use super::app::{App, AppState};
use super::reply::{json, no_route};
use super::request::route::decode_path;
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::ProcessKey;
use crate::blocking;
use crate::catalog::entry::Entry;
use crate::config::server::ServerKind;
use crate::gateway::handle::Handle;
use crate::gateway::status::{Change, Status};

pub const UNLOAD_PATH: &str = "/api/models/unload";
pub const LOG_STREAM_PATH: &str = "/logs/stream";

/// How often a stream of the log looks for new lines.
const LOG_INTERVAL: Duration = Duration::from_millis(250);

/// What is escaped of a model's name in a path.
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');

/// `GET /running`: the models that are loading or loaded.
pub async fn running(State(app): AppState, headers: HeaderMap) -> Response {
    blocking::compute(move || {
        let mut listed = HashSet::new();
        let mut running = Vec::new();
        for entry in app.gateway.catalog().entries() {
            let process = app.gateway.process_of(&entry.section.id);
            let state = match app.gateway.status_of_process(&process) {
                Status::Unloaded(_) => continue,
                Status::Downloading | Status::Loading => "starting",
                Status::Loaded(_) => "ready",
            };
            // To llama-swap, sections that differ only in their filters are one model.
            if listed.insert((process, entry.section.options.args())) {
                running.push(describe(&app, entry, state, &headers));
            }
        }
        json(&json!({"running": running}))
    })
    .await
}

/// One entry of `/running`. An engine has no address of its own, so `proxy` is the gateway's for it.
fn describe(app: &App, entry: &Entry, state: &str, headers: &HeaderMap) -> Value {
    let section = &entry.section;
    let mut words =
        if entry.kind() == ServerKind::Llama { entry.engine.words() } else { Vec::new() };
    words.extend(entry.shown_args());
    let scheme = if app.access.tls.is_some() { "https" } else { "http" };
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    let name = utf8_percent_encode(&section.id, IN_PATH);
    json!({
        "model": section.id,
        "state": state,
        "cmd": shell_words::join(words),
        "proxy": format!("{scheme}://{host}{}/upstream/{name}", app.access.api_prefix),
        "ttl": section.policy.ttl.filter(|_| !section.policy.pin).map_or(0, |ttl| ttl.as_secs()),
        "name": "",
        "description": section.policy.description.as_deref().unwrap_or_default(),
    })
}

/// `GET /unload`. Any page can make a browser send a GET, so one that may have is refused.
pub async fn unload_by_get(
    State(app): AppState,
    headers: HeaderMap,
) -> Result<&'static str, Error> {
    if may_be_from_other_page(&headers) {
        return Err(Error::new(
            ErrorKind::Forbidden,
            "a web page may not unload models with a GET",
            format!("POST to {UNLOAD_PATH}, or use the dashboard"),
        ));
    }
    unload_everything(&app.gateway).await;
    Ok("OK")
}

/// `POST /api/models/unload`.
pub async fn unload_all(State(app): AppState) -> Response {
    unload_everything(&app.gateway).await;
    json(&json!({"msg": "ok"}))
}

/// `POST /api/models/unload/NAME`. It is no error if the model is not loaded.
pub async fn unload_one(State(app): AppState, uri: Uri) -> Result<&'static str, Error> {
    let processes = processes_named(&app.gateway, &uri, UNLOAD_PATH).await?;
    unload_and_wait(&app.gateway, processes).await;
    Ok("OK")
}

/// The processes of the model whose name follows `prefix` in the path.
async fn processes_named(
    gateway: &Handle,
    uri: &Uri,
    prefix: &str,
) -> Result<Vec<ProcessKey>, Error> {
    let name = decode_path(uri.path().get(prefix.len() + 1..).unwrap_or_default());
    let found = gateway.resolve(&name).await;
    let entry = found.map_err(|error| Error { kind: ErrorKind::NotFound, ..error })?;
    Ok(gateway.catalog().processes_of(&entry.section.id))
}

async fn unload_everything(gateway: &Handle) {
    let processes = gateway.catalog().processes().map(|entry| entry.process_key()).collect();
    unload_and_wait(gateway, processes).await;
}

/// Returns once each process has finished its answers and stopped, since a script goes on to use
/// the memory.
async fn unload_and_wait(gateway: &Handle, mut processes: Vec<ProcessKey>) {
    let is_running =
        |process: &ProcessKey| !matches!(gateway.status_of_process(process), Status::Unloaded(_));
    let Some(mut changes) = gateway.changes() else {
        return;
    };
    processes.retain(is_running);
    for process in &processes {
        gateway.unload_process(process.clone());
    }
    while !processes.is_empty() {
        match changes.recv().await {
            // By the event, since another request may have loaded it again already.
            Ok(Change::Status(changed, Status::Unloaded(_) | Status::Loading)) => {
                processes.retain(|process| *process != changed);
            }
            Ok(_) | Err(RecvError::Lagged(_)) => processes.retain(is_running),
            Err(RecvError::Closed) => return,
        }
    }
}

/// `GET /logs`: what the servers have printed lately, as plain text.
pub async fn logs(State(app): AppState) -> Response {
    plain_text(log_text(&app.gateway, None, &mut 0).into())
}

/// `GET /logs/stream[/NAME]`: the same, and then each new line. `?no-history` leaves out the old.
pub async fn log_stream(State(app): AppState, uri: Uri) -> Result<Response, Error> {
    let gateway = app.gateway.clone();
    let processes = match uri.path().strip_prefix(LOG_STREAM_PATH) {
        Some("" | "/upstream") => None,
        _ => Some(processes_named(&gateway, &uri, LOG_STREAM_PATH).await?),
    };
    let mut seen = 0;
    if uri.query().is_some_and(|query| query.contains("no-history")) {
        (_, seen) = gateway.recent_output.after(0);
    }
    let chunks =
        stream::unfold((gateway, processes, seen), |(gateway, processes, mut seen)| async move {
            // There are no changes to follow once the gateway has ended.
            while gateway.changes().is_some() {
                let text = log_text(&gateway, processes.as_deref(), &mut seen);
                if !text.is_empty() {
                    return Some((Ok::<_, Infallible>(text), (gateway, processes, seen)));
                }
                tokio::time::sleep(LOG_INTERVAL).await;
            }
            None
        });
    Ok(plain_text(Body::from_stream(chunks)))
}

/// The lines after the first `seen`, of some processes or else of all. It advances `seen`.
fn log_text(gateway: &Handle, processes: Option<&[ProcessKey]>, seen: &mut u64) -> String {
    let (mut lines, next) = gateway.recent_output.after(*seen);
    *seen = next;
    lines.retain(|line| processes.is_none_or(|wanted| wanted.contains(&line.model)));
    lines.iter().map(|line| format!("[{}] {}\n", line.model, line.text)).collect()
}

fn plain_text(body: Body) -> Response {
    let headers =
        [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, body).into_response()
}

/// `GET /ui`, which leads to the dashboard. With `--path`, the folder's own file is served there.
pub async fn ui(State(app): AppState, headers: HeaderMap, uri: Uri) -> Result<Redirect, Error> {
    if app.access.static_folder.is_some() {
        // The file is looked for after a 404, which must not come without the key.
        app.access.check_key(&headers, false)?;
        return Err(no_route(&Method::GET, &uri));
    }
    Ok(Redirect::temporary("/"))
}
