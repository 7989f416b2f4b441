//! `/tools` and `/cors-proxy`, which go to the tool server and never to a model.

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::api::App;
use crate::api::dialect::Dialect;
use crate::api::proxy::{chat_page, headers};
use crate::base::error::Error;

const ROUTES: [&str; 2] = ["/tools", "/cors-proxy"];

/// The tool server's route that `request` is for. A model's chat page asks under its own path.
pub fn route_of(request: &Request) -> Option<&'static str> {
    if !matches!(*request.method(), Method::GET | Method::POST) {
        return None;
    }
    let path = percent_decode_str(request.uri().path()).decode_utf8_lossy();
    let under_chat_page = path.strip_prefix(chat_page::PREFIX).unwrap_or_default();
    ROUTES.into_iter().find(|route| path == *route || under_chat_page.ends_with(route))
}

pub async fn answer(app: &App, route: &str, request: Request) -> Response {
    forward(app, route, request).await.unwrap_or_else(|error| Dialect::of(route).response(&error))
}

async fn forward(app: &App, route: &str, request: Request) -> Result<Response, Error> {
    let is_for_chat_page = request.uri().path().starts_with(chat_page::PREFIX);
    app.access.check_key(request.headers(), is_for_chat_page)?;
    let is_enabled =
        if route == "/tools" { app.access.tools_enabled } else { app.access.cors_proxy_enabled };
    let (true, Some(tool_server)) = (is_enabled, &app.access.tool_server) else {
        return Ok(disabled());
    };
    let (mut parts, body) = request.into_parts();
    let body = app.limits.receive(body).await?;
    let query = parts.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    parts.uri = format!("{route}{query}").parse().unwrap_or_default();
    // The request's source has been checked, and the tool server would refuse a listed page.
    parts.headers.remove("sec-fetch-site");

    let upstream = tool_server.borrow().clone()?;
    let response = upstream.ask(headers::for_the_engine(&parts, body)).await.map_err(|error| {
        let cause = format!("the tool server gives no answer: {error}");
        Error::retryable(cause, "see the log, and check what the tool did before you call it again")
    })?;
    Ok(headers::for_the_client(response).map(Body::new))
}

/// llama-server's chat page looks for this type, and for the message's first words.
fn disabled() -> Response {
    let message = "this feature is disabled; start warmbunk with --tools, --mcp-servers-config, \
        --ui-mcp-proxy or --agent";
    let error = json!({"error": {"message": message, "type": "feature_disabled"}});
    (StatusCode::FORBIDDEN, Json(error)).into_response()
}
