//! The files of `--path`. They take the dashboard's place, which moves to `/dashboard`.

use std::path::Path;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::Response;
use tokio::time::timeout;
use tower_http::services::ServeDir;

use crate::api::app::AppState;
use crate::api::dialect::Dialect;
use crate::base::error::Error;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// A layer that answers a GET with a file. Except for the paths that a page needs, the API is
/// asked first, so that a folder on a dead mount cannot hold it up.
pub async fn serve(State(app): AppState, mut request: Request, next: Next) -> Response {
    let Some(folder) = &app.access.static_folder else {
        return next.run(request).await;
    };
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return next.run(request).await;
    }
    if request.uri().path() == "/dashboard" {
        *request.uri_mut() = Uri::from_static("/");
        return next.run(request).await;
    }
    let (parts, body) = request.into_parts();
    let file_request = Request::from_parts(parts.clone(), Body::empty());
    let request = Request::from_parts(parts, body);
    let path = request.uri().path();
    let shadows_dashboard =
        path.starts_with("/assets/") && app.access.check_key(request.headers(), false).is_ok();
    if is_public(path) || shadows_dashboard {
        return match open_file(folder, file_request).await {
            Some(response) => response,
            None => next.run(request).await,
        };
    }
    // The router checks the key before it says 404, so these files need one.
    let response = next.run(request).await;
    if response.status() != StatusCode::NOT_FOUND {
        return response;
    }
    open_file(folder, file_request).await.unwrap_or(response)
}

/// Whether a file needs no key. As in llama-server, those are the files that its chat page has.
fn is_public(path: &str) -> bool {
    matches!(path, "/" | "/index.html" | "/bundle.js" | "/bundle.css") || path.starts_with("/_app/")
}

/// The response with the file that `request` names, or `None` if the folder has no such file.
async fn open_file(folder: &Path, request: Request) -> Option<Response> {
    let Ok(opened) = timeout(OPEN_TIMEOUT, ServeDir::new(folder).try_call(request)).await else {
        let error = Error::retryable("the folder of --path does not answer", "check its mount");
        return Some(Dialect::OpenAi.error_response(&error));
    };
    let response = opened.ok()?;
    (response.status() != StatusCode::NOT_FOUND).then(|| response.map(Body::new))
}
