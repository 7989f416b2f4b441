//! `/upstream/MODEL/`: one server under a prefix, so that its own page and all its routes work.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, Uri};
use axum::response::{IntoResponse, Redirect, Response};

use super::headers::set_path;
use super::resumable::routes as streams;
use super::resumable::session::{LOOKUP_PATH, STREAM_PATH};
use super::{forward, other, status_get, websocket};
use crate::api::access::is_from_own_page;
use crate::api::app::{AppState, BufferedRequest};
use crate::api::reply::no_route;
use crate::api::request::query::Query;
use crate::api::request::route::decode_path;
use crate::api::request_log::RequestLog;
use crate::base::error::{Error, ErrorKind};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::config::server::ServerKind;

/// What stands before the model's name.
pub const PREFIX: &str = "/upstream/";
/// How many of a path's slashes are tried as the end of the model's name.
const MOST_SLASHES: usize = 8;
/// The routes of an engine that monitors ask for at intervals.
const POLLED_PATHS: [&str; 2] = ["/metrics", "/slots"];

/// Whether `uri` is under [`PREFIX`].
pub fn is_under_prefix(uri: &Uri) -> bool {
    uri.path().starts_with(PREFIX)
}

/// Takes the prefix and the model's name off the path, and answers the rest for that model. The
/// router cannot do this, because only the catalog knows where a name ends.
pub async fn proxy(State(app): AppState, mut request: Request) -> Result<Response, Error> {
    let uri = request.uri().clone();
    let (entry, path) = split(uri.path(), &app.gateway.catalog())?;
    let section = &entry.section.id;
    let is_llama = entry.kind() == ServerKind::Llama;
    if path.is_empty() {
        // The page's own addresses are relative, so it needs the final slash.
        return Ok(Redirect::temporary(&format!("{}/", uri.path())).into_response());
    }
    set_path(request.uri_mut(), path);
    let query = Query { model: Some(section.to_string()), is_model_fixed: true, ..Query::of(&uri) };

    // Every POST has a log, and no other request has.
    if let Some(request_log) = request.extensions().get::<RequestLog>().cloned() {
        let request = BufferedRequest::receive(&app, request).await?;
        if path != LOOKUP_PATH || !is_llama {
            return forward::forward(&app, &query, request, &request_log).await;
        }
        let response = streams::look_up(State(app), request).await;
        request_log.set_status(response.status());
        return Ok(response);
    }
    if !is_llama {
        return other::routes::pass(app, &entry, query, request).await;
    }
    match (request.method().clone(), path) {
        (Method::GET, STREAM_PATH) => streams::resume(State(app), query).await,
        (Method::DELETE, STREAM_PATH) => streams::stop(State(app), query).await,
        (Method::GET, websocket::PATH) if websocket::is_handshake(&request) => {
            websocket::open(State(app), query, request).await
        }
        (Method::GET, _) if loads_engine(&request, &query, &app.gateway.catalog()) => {
            let may_load = query.autoload.unwrap_or(app.autoload);
            let process = app.gateway.process_of(section);
            let _lease = app.gateway.lease(&process, may_load, None).await?;
            status_get::proxy(State(app), query, request).await
        }
        (Method::GET | Method::HEAD, _) => status_get::proxy(State(app), query, request).await,
        (method, _) => Err(no_route(&method, &uri)),
    }
}

/// Whether a GET loads its llama-server. Opening the page does, and no other site can do that with
/// an image. Scripts for llama-swap load with any path, but a monitor's polling is not worth a swap.
fn loads_engine(request: &Request, query: &Query, catalog: &Catalog) -> bool {
    let path = decode_path(request.uri().path());
    let is_asked_for = query.autoload.unwrap_or(catalog.config.loads_on_upstream_get)
        && other::routes::is_worth_a_load(request)
        && !POLLED_PATHS.contains(&&*path);
    is_from_own_page(request.headers()) && (path == "/" || is_asked_for)
}

/// `/comfyui/...`, which is llama-swap's short form for the section `comfyui_auto`.
pub async fn comfyui(app: AppState, mut request: Request) -> Result<Response, Error> {
    let path = request.uri().path().replacen("/comfyui", "/upstream/comfyui_auto", 1);
    set_path(request.uri_mut(), &path);
    proxy(app, request).await
}

/// Splits a path into its section and the engine's path. A name may have slashes of its own,
/// encoded or not, and the longest name that is known counts.
fn split<'a>(path: &'a str, catalog: &Catalog) -> Result<(Arc<Entry>, &'a str), Error> {
    let rest = path.strip_prefix(PREFIX).unwrap_or(path);
    let slashes = rest.match_indices('/').map(|(index, _)| index).take(MOST_SLASHES);
    let name_ends: Vec<usize> = slashes.chain([rest.len()]).collect();
    for &end in name_ends.iter().rev() {
        if let Some(entry) = catalog.named(&decode_path(&rest[..end])) {
            return Ok((entry.clone(), &rest[end..]));
        }
    }
    let shortest_name = rest.split('/').next().unwrap_or_default();
    Err(Error { kind: ErrorKind::NotFound, ..catalog.not_found(&decode_path(shortest_name)) })
}
