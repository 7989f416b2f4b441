//! The routes that resume, find and stop a resumable stream. None of them loads a model.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{CALL_TIMEOUT, Reader, Session, Sessions, holding};
use crate::api::admin::history::RequestLog;
use crate::api::proxy::headers::for_the_client;
use crate::api::proxy::heartbeat::Heartbeat;
use crate::api::proxy::relay::{RequestGuards, Source, is_stream, relay};
use crate::api::request::body::scan;
use crate::api::request::object::Object;
use crate::api::request::{Query, json_text};
use crate::api::{App, router_compat};
use crate::base::error::{Error, ErrorKind};
use crate::base::json_outline::{Outline, each_string};

const STREAM: &str = "/v1/stream";
pub const LOOKUP: &str = "/v1/streams/lookup";
/// An id came in a header, so a longer text is none, even with escapes.
const LONGEST_ID: usize = 64 << 10;

/// Whether a request is for one of these routes.
pub fn serves(request: &Request) -> bool {
    matches!(
        (request.method(), request.uri().path()),
        (&Method::GET | &Method::DELETE, STREAM) | (&Method::POST, LOOKUP)
    )
}

/// Only the POST has a `request_log`.
pub async fn answer(
    app: &App,
    request: Request,
    request_log: Option<&RequestLog>,
) -> Result<Response, Error> {
    if let Some(request_log) = request_log {
        return look_up(app, request)
            .await
            .inspect(|response| request_log.answered(response.status()));
    }
    let query = Query::of(request.uri());
    let id = query.conversation.ok_or_else(|| {
        Error::permanent("Missing conversation id in path", "add ?conv_id=ID to the address")
    })?;
    if request.method() == Method::GET {
        let session = app.history.sessions.get(&id).ok_or_else(not_found)?;
        return resume(app, session, query.from.as_deref()).await;
    }
    let session = app.history.sessions.all().remove(id.as_bytes());
    if let Some(session) = session {
        // In a task, so that a client that does not wait for the reply stops the stream too.
        let _ = tokio::spawn(async move { session.stop().await }).await;
    }
    Ok((StatusCode::NO_CONTENT, [(CONTENT_TYPE, "application/json")]).into_response())
}

fn not_found() -> Error {
    let cause = "File Not Found: the stream is unknown or has expired";
    Error::new(ErrorKind::NotFound, cause, "send the request again")
}

/// Replays a stream from a byte's offset, and follows it to its end.
async fn resume(app: &App, session: Arc<Session>, from: Option<&str>) -> Result<Response, Error> {
    if session.placement.borrow().is_none() && !session.ended.is_cancelled() {
        return Err(Error::retryable("Stream owner model is loading", "retry later"));
    }
    let engine = session.engine().ok_or_else(not_found)?;
    let from: usize = from.map_or(Ok(0), str::parse).map_err(|_| {
        Error::permanent("Invalid 'from' offset", "pass the number of bytes that have come")
    })?;
    // The client counts bytes with the section's name in them, and the engine with its own.
    let skipped = if engine.rename.is_some() { from } else { 0 };
    let address = format!("{}&from={}", session.address(), from - skipped);
    let request = Request::get(address).body(Vec::new()).map_err(|_| not_found())?;
    let guard = RequestGuards { visit: None, lease: engine.lease.upgrade(), request_log: None };
    let response = engine.upstream.send(request).await.map_err(|_| not_found())?;
    let source = Source {
        upstream: engine.upstream,
        dialect: session.dialect,
        rename: engine.rename,
        account: app.limits.account(),
    };
    let response = relay(for_the_client(response), source, guard).await?;
    if !is_stream(response.headers()) {
        return Ok(response);
    }
    let heartbeat = Heartbeat { dialect: session.dialect, start: None, is_for_opencode: false };
    let response = heartbeat.among(response);
    Ok(response.map(|body| holding(skip(body, skipped), Reader::new(session))))
}

/// `body` without its first bytes.
fn skip(body: Body, mut count: usize) -> Body {
    Body::from_stream(body.into_data_stream().map_ok(move |chunk| {
        let skipped = count.min(chunk.len());
        count -= skipped;
        chunk.slice(skipped..)
    }))
}

/// Asks each stream's engine about it. As on the router, what is unknown or malformed is left out.
async fn look_up(app: &App, request: Request) -> Result<Response, Error> {
    let body = app.limits.receive(request.into_body()).await?;
    let sessions = app.history.sessions.clone();
    let named = scan(&body, move |body| sessions_named_in(body, &sessions)).await?;
    let asked = named.unwrap_or_default().into_iter().map(|(id, session)| async move {
        let question = json!({"conversation_ids": [id]});
        let reply = session.engine()?.upstream.call(LOOKUP, Some(question), CALL_TIMEOUT).await;
        reply.ok()?.as_array().cloned()
    });
    let found: Vec<_> = stream::iter(asked).buffered(4).collect().await;
    Ok(router_compat::json(&found.into_iter().flatten().flatten().collect::<Value>()))
}

fn sessions_named_in(body: &[u8], sessions: &Sessions) -> Option<BTreeMap<String, Arc<Session>>> {
    let text = json_text(body)?;
    // It refuses what nests too deeply to be read in bounded memory.
    Outline::of(text).ok()?;
    let ids = Object::read(text, &["conversation_ids"]).ok()?.get("conversation_ids")?;
    let mut named = BTreeMap::new();
    each_string(ids.as_bytes(), |start, end| {
        if end - start <= LONGEST_ID
            && let Ok(id) = serde_json::from_str::<String>(&ids[start - 1..=end])
            && let Some(session) = sessions.get(&id)
        {
            named.insert(id, session);
        }
    });
    Some(named)
}
