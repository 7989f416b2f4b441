//! `/tools` and `/cors-proxy`, which go to the tool server and never to a model.

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::api::app::{App, AppState, BufferedRequest};
use crate::api::dialect::Dialect;
use crate::api::proxy::chat_page;
use crate::api::proxy::headers::{client_response, upstream_request};
use crate::api::request::route::decode_path;
use crate::base::error::Error;

const TOOLS_PATH: &str = "/tools";
const CORS_PROXY_PATH: &str = "/cors-proxy";

/// A layer that sends the tool server's requests there. They are not in the router's table,
/// because that matches paths as they are written, and no spelling of these may reach a model.
pub async fn divert(State(app): AppState, request: Request, next: Next) -> Response {
    let Some(path) = tool_path(&request) else {
        return next.run(request).await;
    };
    let outcome = forward(&app, path, request).await;
    outcome.unwrap_or_else(|error| Dialect::OpenAi.error_response(&error))
}

/// The tool server's path that `request` is for. A model's chat page asks under its own prefix.
fn tool_path(request: &Request) -> Option<&'static str> {
    if !matches!(*request.method(), Method::GET | Method::POST) {
        return None;
    }
    let path = decode_path(request.uri().path());
    let under_chat_page = path.strip_prefix(chat_page::PREFIX).unwrap_or_default();
    let is_asked_for = |known: &&str| path == *known || under_chat_page.ends_with(known);
    [TOOLS_PATH, CORS_PROXY_PATH].into_iter().find(is_asked_for)
}

async fn forward(app: &App, path: &str, request: Request) -> Result<Response, Error> {
    let access = &app.access;
    access.check_key(request.headers(), chat_page::is_under_prefix(request.uri()))?;
    let is_enabled =
        if path == TOOLS_PATH { access.tools_enabled } else { access.cors_proxy_enabled };
    let tool_server = match &access.tool_server {
        Some(tool_server) if is_enabled => tool_server,
        _ => return Ok(disabled()),
    };
    let BufferedRequest { mut parts, body, .. } = BufferedRequest::receive(app, request).await?;
    let query = parts.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    parts.uri = format!("{path}{query}").parse().unwrap_or_default();
    // The request's origin has been checked, and the tool server would refuse a listed page.
    parts.headers.remove("sec-fetch-site");

    let upstream = tool_server.borrow().clone()?;
    let response = upstream.ask(upstream_request(&parts, body)).await.map_err(|error| {
        let cause = format!("the tool server gives no answer: {error}");
        Error::retryable(cause, "see the log, and check what the tool did before you call it again")
    })?;
    Ok(client_response(response).map(Body::new))
}

/// llama-server's reply for a feature that is off. Its chat page looks for this type, and for the
/// message's first words.
fn disabled() -> Response {
    let message = "this feature is disabled; start warmbunk with --tools, --mcp-servers-config, \
        --ui-mcp-proxy or --agent";
    let error = json!({"error": {"message": message, "type": "feature_disabled"}});
    (StatusCode::FORBIDDEN, Json(error)).into_response()
}
