//! The smaller routes that tell of the gateway: its room, its warm conversations, and its shutdown.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::broadcast::error::RecvError;

use crate::api::app::AppState;
use crate::api::reply::json;
use crate::base::error::Error;

/// `GET /api/room`: the memory that a load would find now, which `plan` judges a fit by.
pub async fn room(State(app): AppState) -> Result<Response, Error> {
    Ok(json(&app.gateway.overview(true).await?.room))
}

/// `GET /api/conversations`: the conversations that are warm, and the time that this has saved.
pub async fn conversations(State(app): AppState) -> Result<Response, Error> {
    Ok(json(&json!({"models": app.gateway.warm_models().await?})))
}

/// `GET /api/draining`: sends one line when a shutdown begins, and ends when the engines have gone.
///
/// A gateway that drains takes no new connection, so only one that is open already can tell of it.
pub async fn draining(State(app): AppState) -> Response {
    let begun = app.gateway.until_shutdown();
    let begun = stream::once(begun).map(|()| "draining\n");
    let ended = stream::once(async move {
        if let Some(mut changes) = app.gateway.changes() {
            while !matches!(changes.recv().await, Err(RecvError::Closed)) {}
        }
        "stopped\n"
    });
    Response::new(Body::from_stream(begun.chain(ended).map(Ok::<_, Infallible>)))
}
