//! What a request passes on its way to the routes: the prefix, the check of its source, and CORS.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    LOCATION, RETRY_AFTER,
};
use axum::http::{HeaderValue, Method, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use tower_http::cors::CorsLayer;

use super::{static_files, tools};
use crate::api::dialect::Dialect;
use crate::api::{App, answer};
use crate::base::diagnostic::shorten;
use crate::base::error::{Error, ErrorKind};

/// The routes of a listener that `--host` names.
pub fn for_clients(app: &Arc<App>, is_loopback: bool) -> Router {
    // Permissive, because it sees only the origins that `check_source` lets through.
    let cors = CorsLayer::very_permissive()
        .allow_credentials(app.access.cors_credentials)
        .expose_headers([RETRY_AFTER]);
    let mut router = Router::new()
        .fallback(dispatch)
        .layer(cors)
        .layer(from_fn_with_state((app.clone(), is_loopback), check_source));
    if !app.access.api_prefix.is_empty() {
        router = router.layer(from_fn_with_state(app.clone(), strip_prefix));
    }
    router.with_state(app.clone())
}

/// The routes of the control port. It always wants this run's key, so that it opens nothing to
/// those whom a socket's permissions keep out.
pub fn for_commands(app: &Arc<App>) -> Router {
    let guarded = async |State(app): State<Arc<App>>, request: Request| {
        let is_health = request.method() == Method::GET && request.uri().path() == "/health";
        match app.access.check_control_key(request.headers()) {
            Err(error) if !is_health => Dialect::of(request.uri().path()).response(&error),
            _ => answer(State(app), request).await,
        }
    };
    Router::new().fallback(guarded).with_state(app.clone())
}

async fn dispatch(State(app): State<Arc<App>>, request: Request) -> Response {
    if let Some(route) = tools::route_of(&request) {
        return tools::answer(&app, route, request).await;
    }
    if let Some(folder) = &app.access.static_folder
        && matches!(*request.method(), Method::GET | Method::HEAD)
    {
        return static_files::answer(&app, folder, request).await;
    }
    answer(State(app), request).await
}

async fn check_source(
    State((app, is_loopback)): State<(Arc<App>, bool)>,
    request: Request,
    next: Next,
) -> Response {
    let access = &app.access;
    if let Err(error) = access.check_source(&request, is_loopback) {
        if let Some(request_log) = app.receipt_for(&request) {
            request_log.failed(&error);
        }
        return Dialect::of(request.uri().path()).response(&error);
    }
    if request.method() != Method::OPTIONS {
        return next.run(request).await;
    }
    // As typed, like llama-server: `CorsLayer` refuses `*` beside credentials.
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

/// Takes `--api-prefix` off the request's path, and puts it back on a redirect.
async fn strip_prefix(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let prefix = &app.access.api_prefix;
    let uri = request.uri();
    // The dashboard's own addresses are relative.
    if uri.path() == prefix {
        return Redirect::temporary(&format!("{prefix}/")).into_response();
    }
    let Some(inner) = without_prefix(uri, prefix) else {
        return Dialect::of(uri.path()).response(&Error::new(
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
