//! The routes that clients see.

pub mod access;
pub mod admin;
pub mod client;
pub mod dashboard;
pub mod dialect;
pub mod proxy;
pub mod request;
pub mod router_compat;
pub mod server;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{SERVER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, Uri};
use axum::response::{IntoResponse, Response};

use crate::base::diagnostic::shorten;
use crate::base::error::{Error, ErrorKind};
use crate::gateway::handle::Handle;
use access::Access;
use admin::history::{History, RequestLog};
use admin::{metrics, reservation, status};
use dialect::Dialect;
use proxy::resumable::routes;
use proxy::{chat_page, websocket};
use request::Query;
use request::body::Limits;
use request::route::decode_path;

pub struct App {
    pub gateway: Handle,
    pub access: Access,
    pub limits: Limits,
    pub history: Arc<History>,
    pub autoload: bool,
    pub models_max: Option<usize>,
}

impl App {
    /// Only a POST gets one: clients poll with GETs.
    fn receipt_for(&self, request: &Request) -> Option<RequestLog> {
        (request.method() == Method::POST).then(|| self.history.open(request))
    }
}

/// Every fault becomes a response here, in the dialect of its route.
async fn answer(State(app): State<Arc<App>>, request: Request) -> Response {
    let (uri, request_log) = (request.uri().clone(), app.receipt_for(&request));
    let mut response = route(&app, request, request_log.as_ref()).await.unwrap_or_else(|error| {
        request_log.inspect(|request_log| request_log.failed(&error));
        let mut response = Dialect::of(uri.path()).response(&error);
        if error.kind == ErrorKind::Unauthorized && uri.path().starts_with(chat_page::PREFIX) {
            let challenge = HeaderValue::from_static("Basic realm=\"any name, and the API key\"");
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    });
    // Some clients recognise llama-server by this.
    response.headers_mut().entry(SERVER).or_insert(HeaderValue::from_static("llama.cpp"));
    response
}

async fn route(
    app: &App,
    request: Request,
    request_log: Option<&RequestLog>,
) -> Result<Response, Error> {
    let uri = request.uri().clone();
    let (path, query) = (uri.path(), Query::of(&uri));
    let is_get = matches!(*request.method(), Method::GET | Method::HEAD);
    if let Some(public) = is_get.then(|| public(path)).flatten() {
        return Ok(public);
    }
    let is_for_chat_page = path.starts_with(chat_page::PREFIX);
    app.access.check_key(request.headers(), is_for_chat_page)?;
    if routes::serves(&request) {
        return routes::answer(app, request, request_log).await;
    }
    if websocket::serves(&request) {
        return websocket::answer(app, &query, request).await;
    }
    match request_log {
        _ if is_for_chat_page => chat_page::answer(app, request, request_log).await,
        Some(request_log) => post(app, path, &query, request, request_log).await,
        None if is_get => get(app, path, &query, request).await,
        None => Err(no_route(request.method(), request.uri())),
    }
}

/// What needs no key.
fn public(path: &str) -> Option<Response> {
    match path {
        "/health" | "/v1/health" => Some(
            ([(SERVER, "warmbunk")], router_compat::json(&serde_json::json!({"status": "ok"})))
                .into_response(),
        ),
        _ => dashboard::file(path),
    }
}

async fn get(app: &App, path: &str, query: &Query, request: Request) -> Result<Response, Error> {
    match path {
        "/models" | "/v1/models" => router_compat::list(app, query).await,
        "/models/sse" => Ok(router_compat::events(app).into_response()),
        "/api/status" => status::status(app).await,
        "/api/logs" => status::logs(app, query).await,
        "/props" if query.model.is_none() => Ok(router_compat::props(app)),
        "/metrics" if query.model.is_none() => metrics::metrics(app).await,
        "/props" | "/slots" | "/metrics" | "/lora-adapters" => {
            proxy::look(app, query, request).await
        }
        _ => match path.strip_prefix("/v1").unwrap_or(path).strip_prefix("/models/") {
            Some(name) => router_compat::one(app, &decode_path(name)).await,
            None => Err(no_route(request.method(), request.uri())),
        },
    }
}

async fn post(
    app: &App,
    path: &str,
    query: &Query,
    request: Request,
    request_log: &RequestLog,
) -> Result<Response, Error> {
    let response = match path {
        "/api/reservation" => reservation::reserve(app).await,
        "/models/load" => router_compat::load(app, request).await,
        "/models/unload" => router_compat::unload(app, request).await,
        _ if is_reserved(path) => Err(no_route(request.method(), request.uri())),
        _ => return proxy::forward(app, query, request, request_log).await,
    };
    response.inspect(|response| request_log.answered(response.status()))
}

fn no_route(method: &Method, uri: &Uri) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("File Not Found: no route for {method} {}", shorten(uri.path())),
        "point clients at /v1; GET /v1/models lists the models",
    )
}

/// No engine serves these, so they are not worth a swap. Ollama's clients use `/api/`.
fn is_reserved(path: &str) -> bool {
    matches!(path, "/" | "/models" | "/v1/models")
        || path.starts_with("/models/")
        || path.starts_with("/api/")
}
