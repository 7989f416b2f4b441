//! The table of Ollama's routes, and the answers that need no model.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::ACCEPT;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};
use serde_json::json;

use super::{embedding, generation, listing, pull};
use crate::api::app::App;
use crate::api::dialect::ollama::{NOT_OFFERED, error_body};
use crate::api::reply::json;
use crate::api::request_log::RequestLog;
use crate::base::error::{Error, ErrorKind};
use crate::catalog::files::HeaderCache;

/// The release of Ollama whose API this is. Clients turn features on by it.
const VERSION: &str = "0.32.15";

/// Ollama's routes. As in the main table, `any` names the handler for a wrong method.
pub fn router() -> Router<Arc<App>> {
    let get_only = || any(async |method: Method, uri: Uri| wrong_method(&method, &uri, "GET"));
    let post_only = || any(async |method: Method, uri: Uri| wrong_method(&method, &uri, "POST"));
    let mut router = Router::new()
        .route("/api/chat", post_only().post(generation::chat))
        .route("/api/generate", post_only().post(generation::generate))
        .route("/api/embed", post_only().post(embedding::embed))
        .route("/api/embeddings", post_only().post(embedding::embed_one))
        .route("/api/pull", post_only().post(pull::pull))
        .route("/api/show", post_only().post(listing::show))
        .route("/api/tags", get_only().get(listing::tags))
        .route("/api/ps", get_only().get(listing::ps))
        .route("/api/version", get_only().get(version))
        .layer(Extension(HeaderCache::default()));
    for (name, next_step) in NOT_OFFERED {
        let refuse = any(async move |request: Request| not_offered(name, next_step, &request));
        router = router
            .route(&format!("/api/{name}"), refuse.clone())
            .route(&format!("/api/{name}/{{*rest}}"), refuse);
    }
    router
}

/// A layer for `--ollama-port`. It answers `/` with the words by which clients recognise Ollama,
/// and leaves the page to browsers.
pub async fn greet(request: Request, next: Next) -> Response {
    let accepted = request.headers().get(ACCEPT).and_then(|value| value.to_str().ok());
    let is_probe = request.uri().path() == "/"
        && matches!(*request.method(), Method::GET | Method::HEAD)
        && !accepted.is_some_and(|types| types.contains("text/html"));
    if is_probe { "Ollama is running".into_response() } else { next.run(request).await }
}

/// `GET /api/version`.
async fn version() -> Response {
    json(&json!({"version": VERSION}))
}

fn wrong_method(method: &Method, uri: &Uri, right: &str) -> Error {
    let cause = format!("no route for {method} {}", uri.path());
    Error::new(ErrorKind::NotFound, cause, format!("send a {right}"))
}

/// The answer of a route that Ollama has and the gateway does not. Its status is not 404, which
/// clients take for a missing model or blob.
fn not_offered(name: &str, next_step: &str, request: &Request) -> Response {
    let error = Error::permanent(format!("warmbunk does not offer /api/{name}"), next_step);
    if let Some(request_log) = request.extensions().get::<RequestLog>() {
        request_log.set_error(&error);
        request_log.set_status(StatusCode::NOT_IMPLEMENTED);
    }
    (StatusCode::NOT_IMPLEMENTED, json(&error_body(&error))).into_response()
}
