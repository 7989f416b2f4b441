//! A GET that asks an engine about itself, such as `/props?model=NAME`.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;

use super::forward::model_in_query;
use super::headers::{client_response, upstream_request};
use super::other::{self, credentials};
use crate::api::app::AppState;
use crate::api::request::query::Query;
use crate::api::request::route::decode_path;
use crate::base::error::Error;
use crate::config::server::ServerKind;
use crate::gateway::errors;
use crate::gateway::status::Status;

/// Passes the request to the model's engine if that is loaded. It takes no lease, so it loads
/// nothing, delays no swap and resets no TTL. Only `/props` loads a command, as in llama-swap.
pub async fn proxy(
    State(app): AppState,
    query: Query,
    request: Request,
) -> Result<Response, Error> {
    let entry = app.gateway.resolve(model_in_query(&app, &query)?).await?;
    let path = decode_path(request.uri().path());
    if entry.kind() == ServerKind::Peer || (entry.kind() == ServerKind::Command && path == "/props")
    {
        return other::routes::pass(app, &entry, query, request).await;
    }
    // The engine would answer, because warm return has switched the route on for its own use.
    if path == "/slots" && entry.effective_options().switch("slots") == Some(false) {
        return Err(Error::permanent(
            "this model does not show its slots",
            "set `slots = true` in its section, in place of any `no-slots`",
        ));
    }
    let loaded = match app.gateway.status(&entry.section.id) {
        Status::Loaded(loaded) => loaded,
        Status::Downloading | Status::Loading => return Err(errors::loading()),
        Status::Unloaded(_) => return Err(errors::not_loaded()),
    };
    let mut request = upstream_request(&request.into_parts().0, Vec::new());
    credentials::remove_from_request(request.headers_mut());
    let response = loaded.upstream.send_status(request).await.map_err(|_| errors::not_loaded())?;
    Ok(client_response(response).map(Body::new))
}
