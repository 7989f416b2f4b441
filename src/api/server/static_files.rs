//! The files of `--path`, in place of the dashboard, which moves to `/dashboard`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use tokio::time::timeout;
use tower_http::services::ServeDir;

use crate::api::App;
use crate::api::dialect::Dialect;
use crate::base::error::Error;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// Answers a GET. The API comes first, so that a folder on a dead mount cannot hold it up.
pub async fn answer(app: &Arc<App>, folder: &Path, request: Request) -> Response {
    let routes = |request| crate::api::answer(State(app.clone()), request);
    let (mut parts, body) = request.into_parts();
    if parts.uri.path() == "/dashboard" {
        parts.uri = Uri::from_static("/");
        return routes(Request::from_parts(parts, body)).await;
    }
    let for_file = Request::from_parts(parts.clone(), Body::empty());
    let request = Request::from_parts(parts, body);
    let path = request.uri().path();
    let shadows_dashboard =
        path.starts_with("/assets/") && app.access.check_key(request.headers(), false).is_ok();
    if is_public(path) || shadows_dashboard {
        return match file(folder, for_file).await {
            Some(response) => response,
            None => routes(request).await,
        };
    }
    // The routes have checked the key before they say 404.
    let response = routes(request).await;
    if response.status() != StatusCode::NOT_FOUND {
        return response;
    }
    file(folder, for_file).await.unwrap_or(response)
}

/// As in llama-server, only the files that its own chat page would have need no key.
fn is_public(path: &str) -> bool {
    matches!(path, "/" | "/index.html" | "/bundle.js" | "/bundle.css") || path.starts_with("/_app/")
}

/// `None` if the folder has no such file.
async fn file(folder: &Path, request: Request) -> Option<Response> {
    let Ok(opened) = timeout(OPEN_TIMEOUT, ServeDir::new(folder).try_call(request)).await else {
        let error = Error::retryable("the folder of --path does not answer", "check its mount");
        return Some(Dialect::of("/").response(&error));
    };
    let response = opened.ok()?;
    (response.status() != StatusCode::NOT_FOUND).then(|| response.map(Body::new))
}
