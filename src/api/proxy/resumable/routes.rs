//! The routes that resume, find and stop a resumable stream. None of them loads a model.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::registry::Sessions;
use super::session::{ReaderGuard, Session};
use crate::api::app::{AppState, BufferedRequest};
use crate::api::dialect::sse;
use crate::api::proxy::headers::client_response;
use crate::api::proxy::heartbeat::Heartbeat;
use crate::api::proxy::relay::{RelaySettings, RequestGuards, relay};
use crate::api::reply::json;
use crate::api::request::body::scan;
use crate::api::request::fields::for_each_string_in;
use crate::api::request::query::Query;
use crate::base::error::{Error, ErrorKind};

/// The longest text that can be an id, escapes included. Each id has come in a header.
const LONGEST_ID: usize = 64 << 10;
/// How many engines a lookup asks at a time.
const PARALLEL_LOOKUPS: usize = 4;

/// `GET /v1/stream`: replays a stream from the offset in `?from=`, and follows it to its end.
pub async fn resume(State(app): AppState, query: Query) -> Result<Response, Error> {
    let session = app.history.sessions.get(stream_id(&query)?).ok_or_else(not_found)?;
    if session.is_waiting() {
        return Err(Error::retryable("Stream owner model is loading", "retry later"));
    }
    let host = session.running_host().ok_or_else(not_found)?;
    let from: usize = query.from.as_deref().map_or(Ok(0), str::parse).map_err(|_| {
        Error::permanent("Invalid 'from' offset", "pass the number of bytes that have come")
    })?;
    // The client counts bytes with the section's name in them, and the engine with its own. If
    // those differ, the engine replays everything, and the gateway skips after it has renamed.
    let skipped = if host.rename.is_some() { from } else { 0 };
    let address = format!("{}&from={}", session.address(), from - skipped);
    let request = Request::get(address).body(Vec::new()).map_err(|_| not_found())?;
    let guards = RequestGuards { slot: None, lease: host.lease.upgrade(), request_log: None };
    let response = host.upstream.send(request).await.map_err(|_| not_found())?;
    let settings = RelaySettings {
        upstream: host.upstream,
        dialect: session.dialect,
        rename: host.rename,
        other: None,
        account: app.limits.account(),
    };
    let response = relay(client_response(response), settings, guards).await?;
    if !sse::is_stream(response.headers()) {
        return Ok(response);
    }
    let heartbeat = Heartbeat { dialect: session.dialect, first_due: None, is_for_opencode: false };
    let response = heartbeat.wrap_response(response);
    Ok(response.map(|body| ReaderGuard::new(session).attach_to(skip(body, skipped))))
}

/// `DELETE /v1/stream`: stops a stream and forgets it. One that is unknown counts as stopped.
pub async fn stop(State(app): AppState, query: Query) -> Result<Response, Error> {
    if let Some(session) = app.history.sessions.remove(stream_id(&query)?) {
        // In a task, so that a client that does not wait for the reply stops the stream too.
        let _ = tokio::spawn(async move { session.stop().await }).await;
    }
    Ok((StatusCode::NO_CONTENT, [(CONTENT_TYPE, "application/json")]).into_response())
}

/// `POST /v1/streams/lookup`: asks each stream's engine about it. As on llama-server's router,
/// what is unknown or malformed is left out.
pub async fn look_up(State(app): AppState, request: BufferedRequest) -> Response {
    let sessions = app.history.sessions.clone();
    let named = scan(&request.body, move |body| sessions_named_in(body, &sessions)).await;
    let lookups = named.into_iter().map(|(id, session)| async move { session.describe(&id).await });
    let replies: Vec<_> = stream::iter(lookups).buffered(PARALLEL_LOOKUPS).collect().await;
    json(&replies.into_iter().flatten().flatten().collect::<Vec<Value>>())
}

fn sessions_named_in(body: &[u8], sessions: &Sessions) -> BTreeMap<String, Arc<Session>> {
    let mut named = BTreeMap::new();
    for_each_string_in(body, "conversation_ids", LONGEST_ID, |id| {
        if let Some(session) = sessions.get(&id) {
            named.insert(id, session);
        }
    });
    named
}

fn stream_id(query: &Query) -> Result<&str, Error> {
    query.conversation.as_deref().ok_or_else(|| {
        Error::permanent("Missing conversation id in path", "add ?conv_id=ID to the address")
    })
}

fn not_found() -> Error {
    let cause = "File Not Found: the stream is unknown or has expired";
    Error::new(ErrorKind::NotFound, cause, "send the request again")
}

/// `body` without its first `count` bytes.
fn skip(body: Body, mut count: usize) -> Body {
    Body::from_stream(body.into_data_stream().map_ok(move |chunk| {
        let skipped = count.min(chunk.len());
        count -= skipped;
        chunk.slice(skipped..)
    }))
}
