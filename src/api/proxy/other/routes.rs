//! The requests other than POSTs that a command or a peer gets: any method, for any path.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::ORIGIN;
use axum::http::{Method, StatusCode};
use axum::response::Response;

use crate::api::access::is_from_own_page;
use crate::api::app::{App, BufferedRequest};
use crate::api::dialect::Dialect;
use crate::api::proxy::admission::{ProxiedRequest, admit};
use crate::api::proxy::{forward, websocket};
use crate::api::reply::no_route;
use crate::api::request::query::Query;
use crate::api::request::route::Route;
use crate::api::request_log::RequestLog;
use crate::base::error::Error;
use crate::catalog::entry::Entry;
use crate::config::server::ServerKind;
use crate::gateway::status::Status;

/// The endings of the files that a page which has been left open goes on asking for.
const STATIC_FILES: [&str; 14] = [
    "css", "gif", "ico", "jpeg", "jpg", "js", "json", "map", "mjs", "png", "svg", "txt", "webp",
    "woff2",
];

/// Answers a request that is no POST and has no route here, if its query names a command or a peer.
pub async fn by_query(app: Arc<App>, query: Query, request: Request) -> Result<Response, Error> {
    match forward::other_server(&app, query.model.as_deref()) {
        Some(entry) => pass(app, &entry, query, request).await,
        None => Err(no_route(request.method(), request.uri())),
    }
}

/// Passes a request that is no POST to the server of `entry`, and loads that if need be.
pub async fn pass(
    app: Arc<App>,
    entry: &Arc<Entry>,
    mut query: Query,
    request: Request,
) -> Result<Response, Error> {
    if websocket::is_handshake(&request) {
        return websocket::open(State(app), query, request).await;
    }
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    if is_read && !is_worth_a_load(&request) && entry.kind() == ServerKind::Command {
        if matches!(app.gateway.status(&entry.section.id), Status::Unloaded(_)) {
            let cause = "is not loaded, and neither a static file nor another site's page loads it";
            let error = Error::permanent(cause, "open its own page, or POST /models/load");
            let error = error.about_model(&entry.section.id);
            return Ok(Dialect::OpenAi.refusal_response(StatusCode::CONFLICT, &error));
        }
        query.autoload = Some(false);
    }
    // A page asks for its files by the dozen, and polls.
    let request_log = if is_read && query.is_model_fixed {
        RequestLog::unrecorded(&request)
    } else {
        app.history.requests.start(&request)
    };
    request_log.set_model(&entry.section.id);
    let request = BufferedRequest::receive(&app, request).await;
    let BufferedRequest { parts, body, account, .. } =
        request.inspect_err(|error| request_log.set_error(error))?;
    let request =
        ProxiedRequest { body, ..ProxiedRequest::without_body(Route::Other, parts, account) };
    let name = query.model.as_deref().unwrap_or_default();
    match admit(&app, &query, name, entry, request, &request_log).await {
        Ok(delivery) => delivery.run().await,
        Err(refusal) => Ok(refusal.respond(Dialect::OpenAi, &request_log)),
    }
}

/// Whether a GET may load a server. One for a static file may not, nor one from another site's page.
pub fn is_worth_a_load(request: &Request) -> bool {
    let headers = request.headers();
    // An image on another site's page sends no origin, so it has not been checked.
    let is_checked = is_from_own_page(headers) || headers.contains_key(ORIGIN);
    let ending = request.uri().path().rsplit_once('.').unwrap_or_default().1;
    is_checked && !STATIC_FILES.iter().any(|known| known.eq_ignore_ascii_case(ending))
}
