//! The routes that reach an engine.

pub mod backlog;
pub mod capability;
pub mod chat_page;
pub mod chunks;
pub mod delivery;
pub mod headers;
pub mod heartbeat;
pub mod relay;
pub mod rename;
pub mod reply_summary;
pub mod resumable;
pub mod variant;
pub mod websocket;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::USER_AGENT;
use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use tokio::time::Instant;

use super::admin::history::RequestLog;
use super::dialect::Dialect;
use super::request::budget::Account;
use super::request::media::Media;
use super::request::route::{Route, decode_path};
use super::request::{BodyFields, Query, invalid_json, missing_model, missing_model_in_query};
use super::{App, no_route};
use crate::backend::llama::warm::archive::LINK_PREFIX;
use crate::backend::llama::warm::signature::Prompt;
use crate::base::error::Error;
use crate::catalog::entry::Entry;
use crate::gateway::errors;
use crate::gateway::status::Status;
use capability::Refusal;
use delivery::Delivery;
use headers::{CONVERSATION_ID, for_the_client, for_the_engine};
use heartbeat::Heartbeat;

/// A request that has been read, and has no section yet.
pub struct ProxiedRequest {
    pub route: Route,
    pub parts: Parts,
    pub body: Bytes,
    pub prompt: Arc<Prompt>,
    pub media: Media,
    pub account: Account,
}

pub async fn forward(
    app: &App,
    query: &Query,
    request: Request,
    request_log: &RequestLog,
) -> Result<Response, Error> {
    let arrival = Instant::now();
    let (parts, body) = request.into_parts();
    let route = Route::of(parts.uri.path());
    let dialect = Dialect::of(parts.uri.path());
    let account = app.limits.account();
    let body = app.limits.receive_for(&account, body).await?;
    if body.is_empty() && route.needs_body() {
        return Err(invalid_json("it is empty"));
    }
    let head = BodyFields::read(&parts.headers, &body, route, &account).await;

    // A fork or a later build may know the route, but it is not worth a load unless asked to be.
    let may_be_mistyped =
        route == Route::Other && !query.is_model_fixed && query.autoload != Some(true);
    if may_be_mistyped {
        let name = head.as_ref().ok().and_then(|head| model_name(head, query));
        if !is_loaded(app, name).await {
            return Err(unknown_route(&parts));
        }
    }
    let head = head?;
    let name = model_name(&head, query).ok_or_else(missing_model)?;
    let entry = app.gateway.resolve(name).await?;
    request_log.is_for(&entry.section.id);
    if route == Route::Slots {
        check_slot_action(&entry, &head)?;
    }
    let conversation = parts.headers.get(CONVERSATION_ID).filter(|id| !id.is_empty()).cloned();
    let is_for_opencode =
        parts.headers.get(USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"opencode"));
    let call = ProxiedRequest {
        route,
        parts,
        body,
        prompt: head.prompt.clone(),
        media: head.media,
        account,
    };
    let mut delivery = match admit(app, query, name, &entry, call, request_log).await {
        Ok(delivery) => delivery,
        Err(refusal) => return Ok(dialect.refusal(&refusal)),
    };
    delivery.may_load &= !may_be_mistyped;

    let mut heartbeat = Heartbeat { dialect, start: None, is_for_opencode };
    if head.is_stream
        && let Some(id) = conversation
    {
        // No heartbeats: the client resumes at an offset in the engine's own bytes.
        return Ok(heartbeat.among(app.history.sessions.start(id, delivery).await?));
    }
    if head.is_stream && route.generates() {
        heartbeat.start = entry.section.policy.heartbeat_after.map(|after| arrival + after);
    }
    heartbeat.accompany(delivery.run()).await
}

/// Refuses what the section's engine would, unless that is loaded and can say so itself.
/// `name` is what the client has called the section.
pub async fn admit(
    app: &App,
    query: &Query,
    name: &str,
    entry: &Arc<Entry>,
    call: ProxiedRequest,
    request_log: &RequestLog,
) -> Result<Delivery, Refusal> {
    let ProxiedRequest { route, parts, body, prompt, media, account } = call;
    let section = entry.section.id.clone();
    let path = decode_path(parts.uri.path());
    // Only a generation that is running can be controlled.
    let mut is_worth_a_load = route != Route::Control;
    let is_loaded = matches!(app.gateway.status(&section), Status::Loaded(_));
    // The usual request, which must not wait for a look at the model's files.
    let is_usual = is_loaded && route.generates();
    if !is_usual
        && let Some(refusal) = app.history.capabilities.refusal(entry, route, &path, media).await
    {
        if !is_loaded {
            request_log.failed(&refusal.error);
            request_log.answered(refusal.status);
            return Err(refusal);
        }
        is_worth_a_load = false;
    }
    Ok(Delivery {
        gateway: app.gateway.clone(),
        section,
        may_load: is_worth_a_load && query.autoload.unwrap_or(app.autoload),
        avoids_swap: !is_worth_a_load || app.gateway.catalog().means_current(name),
        route,
        dialect: Dialect::of(&path),
        parts,
        prompt,
        body,
        account,
        request_log: request_log.clone(),
        session: None,
    })
}

fn model_name<'a>(head: &'a BodyFields, query: &'a Query) -> Option<&'a str> {
    if query.is_model_fixed {
        return query.model.as_deref();
    }
    head.model.as_deref().or(query.model.as_deref())
}

async fn is_loaded(app: &App, name: Option<&str>) -> bool {
    let Some(name) = name else {
        return false;
    };
    let entry = app.gateway.resolve(name).await;
    entry.is_ok_and(|entry| matches!(app.gateway.status(&entry.section.id), Status::Loaded(_)))
}

fn unknown_route(parts: &Parts) -> Error {
    let next_step = "point clients at /v1, as in /v1/chat/completions; \
        for a route that only a fork or a later engine has, add ?autoload=true";
    Error { next_step: next_step.to_owned(), ..no_route(&parts.method, &parts.uri) }
}

/// Otherwise a client could read and replace the conversations that are kept for others.
fn check_slot_action(entry: &Entry, head: &BodyFields) -> Result<(), Error> {
    if entry.effective_options().text("slot-save-path").is_none_or(str::is_empty) {
        let cause = format!(
            "model '{}' has no slots for clients to save, restore or erase",
            entry.section.id
        );
        return Err(Error::permanent(cause, "set `slot-save-path` in its section"));
    }
    if head.filename.as_ref().is_some_and(|name| name.to_lowercase().starts_with(LINK_PREFIX)) {
        return Err(Error::permanent(
            format!("names that start with {LINK_PREFIX} are the gateway's own"),
            "choose another `filename`",
        ));
    }
    Ok(())
}

/// A status request. It holds no lease, so it loads nothing, delays no swap and resets no TTL.
pub async fn look(app: &App, query: &Query, request: Request) -> Result<Response, Error> {
    let name = query.model.as_ref().ok_or_else(missing_model_in_query)?;
    let entry = app.gateway.resolve(name).await?;
    // The engine would answer, because warm return has switched the route on for its own use.
    if decode_path(request.uri().path()) == "/slots"
        && entry.effective_options().switch("slots") == Some(false)
    {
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
    let request = for_the_engine(&request.into_parts().0, Vec::new());
    let response = loaded.upstream.look(request).await.map_err(|_| errors::not_loaded())?;
    Ok(for_the_client(response).map(Body::new))
}
