//! The tower layers that a request passes on its way to the router.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    LOCATION, RETRY_AFTER, SERVER, WWW_AUTHENTICATE,
};
use axum::http::{HeaderValue, Method, Uri};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use tower::ServiceBuilder;
use tower::util::BoxCloneSyncService;
use tower_http::cors::CorsLayer;

use super::{static_files, tools};
use crate::api::app::{App, AppState};
use crate::api::dialect::Dialect;
use crate::api::proxy::chat_page;
use crate::api::{ollama, routes};
use crate::base::diagnostic::shorten;
use crate::base::error::{Error, ErrorKind};

/// The router inside its layers.
pub type HttpService = BoxCloneSyncService<Request, Response, Infallible>;

/// The service of a listener that `--host` names, whose `address` is `None` for a Unix socket. A
/// request passes the layers from the top down.
pub fn for_clients(app: &Arc<App>, address: Option<SocketAddr>) -> HttpService {
    let is_loopback = address.is_some_and(|address| address.ip().is_loopback());
    let is_for_ollama = address.is_some_and(|own| Some(own.port()) == app.access.ollama_port);
    let has_prefix = !app.access.api_prefix.is_empty() && !is_for_ollama;
    let prefix = has_prefix.then(|| from_fn_with_state(app.clone(), strip_prefix));
    // Permissive, because it sees only the origins that `check_origin` lets through.
    let cors = CorsLayer::very_permissive()
        .allow_credentials(app.access.cors_credentials)
        .expose_headers([RETRY_AFTER]);
    let has_files = app.access.static_folder.is_some();
    let files = has_files.then(|| from_fn_with_state(app.clone(), static_files::serve));
    let service = ServiceBuilder::new()
        .option_layer(prefix)
        .layer(from_fn_with_state((app.clone(), is_loopback), check_origin))
        .layer(cors)
        .layer(from_fn_with_state(app.clone(), tools::divert))
        .option_layer(is_for_ollama.then(|| from_fn(ollama::routes::greet)))
        .option_layer(files)
        .layer(from_fn_with_state(app.clone(), finish_response))
        .service(routes::router(app));
    BoxCloneSyncService::new(service)
}

/// The service of the control port, which warmbunk's own commands use.
pub fn for_commands(app: &Arc<App>) -> HttpService {
    let service = ServiceBuilder::new()
        .layer(from_fn_with_state(app.clone(), require_control_key))
        .layer(from_fn_with_state(app.clone(), finish_response))
        .service(routes::router(app));
    BoxCloneSyncService::new(service)
}

/// The layer next to the router. It starts a POST's log, which handlers find in the request's
/// extensions, and turns the error of any handler into a response in the dialect of its path.
async fn finish_response(State(app): AppState, mut request: Request, next: Next) -> Response {
    let dialect = Dialect::of(request.uri().path());
    let is_for_chat_page = chat_page::is_under_prefix(request.uri());
    let request_log = app.history.requests.start_if_post(&request);
    if let Some(request_log) = &request_log {
        request.extensions_mut().insert(request_log.clone());
    }
    let mut response = next.run(request).await;
    if let Some(error) = response.extensions_mut().remove::<Error>() {
        if let Some(request_log) = request_log {
            request_log.set_error(&error);
        }
        response = dialect.error_response(&error);
        if error.kind == ErrorKind::Unauthorized && is_for_chat_page {
            // This makes a browser ask its user for the key.
            let challenge = HeaderValue::from_static("Basic realm=\"any name, and the API key\"");
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
    }
    // Some clients recognise llama-server by this.
    response.headers_mut().entry(SERVER).or_insert(HeaderValue::from_static("llama.cpp"));
    response
}

/// A layer that demands this run's key, even if clients need none. So the control port opens
/// nothing to those whom a Unix socket's permissions keep out.
async fn require_control_key(State(app): AppState, request: Request, next: Next) -> Response {
    let is_health = request.method() == Method::GET && request.uri().path() == "/health";
    if !is_health && let Err(error) = app.access.check_control_key(request.headers()) {
        return Dialect::of(request.uri().path()).error_response(&error);
    }
    next.run(request).await
}

/// A layer that refuses web pages from elsewhere, and completes the answer to a CORS preflight.
async fn check_origin(
    State((app, is_loopback)): State<(Arc<App>, bool)>,
    request: Request,
    next: Next,
) -> Response {
    let access = &app.access;
    if let Err(error) = access.check_origin(&request, is_loopback) {
        if let Some(request_log) = app.history.requests.start_if_post(&request) {
            request_log.set_error(&error);
        }
        return Dialect::of(request.uri().path()).error_response(&error);
    }
    if request.method() != Method::OPTIONS {
        return next.run(request).await;
    }
    // The flags' values are sent as they were typed, as llama-server sends them. `CorsLayer` cannot
    // do that, because it refuses `*` beside credentials.
    let mut preflight = next.run(request).await;
    let headers = preflight.headers_mut();
    if let Some(methods) = &access.cors_methods {
        headers.insert(ACCESS_CONTROL_ALLOW_METHODS, methods.clone());
    }
    if let Some(names) = &access.cors_headers {
        headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    if !access.cors_credentials {
        headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("false"));
    }
    preflight
}

/// A layer that takes `--api-prefix` off the request's path, and puts it back on a redirect.
async fn strip_prefix(State(app): AppState, mut request: Request, next: Next) -> Response {
    let prefix = &app.access.api_prefix;
    let uri = request.uri();
    if uri.path() == prefix {
        // The dashboard's own addresses are relative, so it needs the final slash.
        return Redirect::temporary(&format!("{prefix}/")).into_response();
    }
    let Some(inner) = without_prefix(uri, prefix) else {
        return Dialect::of(uri.path()).error_response(&Error::new(
            ErrorKind::NotFound,
            format!("File Not Found: {} is not under --api-prefix", shorten(uri.path())),
            format!("point clients at {prefix}/v1"),
        ));
    };
    *request.uri_mut() = inner;
    let mut response = next.run(request).await;
    if let Some(location) = response.headers_mut().get_mut(LOCATION)
        && location.as_bytes().starts_with(b"/")
        && let Ok(outer) = HeaderValue::try_from([prefix.as_bytes(), location.as_bytes()].concat())
    {
        *location = outer;
    }
    response
}

fn without_prefix(uri: &Uri, prefix: &str) -> Option<Uri> {
    let rest = uri.path_and_query()?.as_str().strip_prefix(prefix)?;
    if !rest.starts_with('/') {
        return None;
    }
    rest.parse().ok()
}
