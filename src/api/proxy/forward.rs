//! A POST on its way to an engine: reading it, finding its section, and refusing it early.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;

use super::capability::Refusal;
use super::delivery::Delivery;
use super::headers::CONVERSATION_ID;
use super::heartbeat::Heartbeat;
use crate::api::app::{App, BufferedRequest};
use crate::api::dialect::{self, Dialect, openai};
use crate::api::reply::no_route;
use crate::api::request::budget::Account;
use crate::api::request::fields::{BodyFields, invalid_json};
use crate::api::request::media::Media;
use crate::api::request::query::{Query, missing_model};
use crate::api::request::route::{Route, decode_path};
use crate::api::request_log::RequestLog;
use crate::backend::llama::warm::signature::Prompt;
use crate::backend::llama::warm::slots::LINK_PREFIX;
use crate::base::error::Error;
use crate::catalog::entry::Entry;
use crate::gateway::status::Status;

/// A request that has been read, and has no section yet.
pub struct ProxiedRequest {
    pub route: Route,
    pub parts: Parts,
    pub body: Bytes,
    pub prompt: Arc<Prompt>,
    pub media: Media,
    pub account: Account,
}

/// Sends a POST to the model that it names, and returns the engine's answer.
pub async fn forward(
    app: &App,
    query: &Query,
    request: BufferedRequest,
    request_log: &RequestLog,
) -> Result<Response, Error> {
    let BufferedRequest { parts, body, account, arrival } = request;
    let route = dialect::route_of(parts.uri.path());
    let dialect = Dialect::of(parts.uri.path());
    if body.is_empty() && route.needs_body() {
        return Err(invalid_json("it is empty"));
    }
    let fields = BodyFields::read(&parts.headers, &body, route, &account).await;

    // A route that the gateway does not know may be a fork's or a later build's, or else a typo.
    // It reaches a model that is loaded, but it causes no load unless the client insists.
    let may_be_mistyped =
        route == Route::Other && !query.is_model_fixed && query.autoload != Some(true);
    if may_be_mistyped {
        let name = fields.as_ref().ok().and_then(|fields| model_name(app, fields, query));
        if !is_loaded(app, name).await {
            return Err(unknown_route(&parts));
        }
    }
    let fields = fields?;
    let name = model_name(app, &fields, query).ok_or_else(missing_model)?;
    let entry = app.gateway.resolve(name).await?;
    request_log.set_model(&entry.section.id);
    if route == Route::Slots {
        check_slot_action(&entry, &fields)?;
    }
    let conversation = parts.headers.get(CONVERSATION_ID).filter(|id| !id.is_empty()).cloned();
    let is_for_opencode = openai::is_from_opencode(&parts.headers);
    let prompt = fields.prompt.clone();
    let request = ProxiedRequest { route, parts, body, prompt, media: fields.media, account };
    let mut delivery = match admit(app, query, name, &entry, request, request_log).await {
        Ok(delivery) => delivery,
        Err(refusal) => return Ok(dialect.refusal_response(refusal.status, &refusal.error)),
    };
    if may_be_mistyped {
        delivery.may_load = false;
    }

    let mut heartbeat = Heartbeat { dialect, first_due: None, is_for_opencode };
    if fields.is_stream
        && let Some(id) = conversation
    {
        // No heartbeats: the client resumes at an offset in the engine's own bytes.
        let response = app.history.sessions.start(id, delivery).await?;
        return Ok(heartbeat.wrap_response(response));
    }
    if fields.is_stream && route.generates() {
        heartbeat.first_due = entry.section.policy.heartbeat_after.map(|delay| arrival + delay);
    }
    heartbeat.wrap(delivery.run()).await
}

/// Decides how a request is to be delivered. It refuses what the section's engine would refuse,
/// unless that is loaded and can say so itself. `name` is what the client has called the section.
pub async fn admit(
    app: &App,
    query: &Query,
    name: &str,
    entry: &Arc<Entry>,
    request: ProxiedRequest,
    request_log: &RequestLog,
) -> Result<Delivery, Refusal> {
    let ProxiedRequest { route, parts, body, prompt, media, account } = request;
    let section = entry.section.id.clone();
    let path = decode_path(parts.uri.path());
    // Only a generation that is running can be controlled.
    let mut is_worth_a_load = route != Route::Control;
    let is_loaded = matches!(app.gateway.status(&section), Status::Loaded(_));
    // The usual request is not checked, so that it never waits for a read of the model's files.
    let is_usual = is_loaded && route.generates();
    if !is_usual
        && let Some(refusal) = app.history.capabilities.refusal(entry, route, &path, media).await
    {
        if !is_loaded {
            request_log.set_error(&refusal.error);
            request_log.set_status(refusal.status);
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

/// The name in the path, or else in the body, or else in the query.
fn model_name<'a>(app: &App, fields: &'a BodyFields, query: &'a Query) -> Option<&'a str> {
    if query.is_model_fixed {
        return query.model.as_deref();
    }
    fields.model.as_deref().or_else(|| model_in_query(app, query).ok())
}

/// The name in the query. The model of `-m` or `-hf` needs none, since it answers to any.
pub fn model_in_query<'a>(app: &App, query: &'a Query) -> Result<&'a str, Error> {
    if query.model.is_none() && app.gateway.catalog().single_model().is_some() {
        return Ok("");
    }
    query.required_model()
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

/// Refuses a save, restore or erase of a slot that would reach warm return's files. Otherwise a
/// client could read and replace the conversations that are kept for others.
fn check_slot_action(entry: &Entry, fields: &BodyFields) -> Result<(), Error> {
    if entry.effective_options().text("slot-save-path").is_none_or(str::is_empty) {
        let cause = format!(
            "model '{}' has no slots for clients to save, restore or erase",
            entry.section.id
        );
        return Err(Error::permanent(cause, "set `slot-save-path` in its section"));
    }
    if fields.filename.as_ref().is_some_and(|name| name.to_lowercase().starts_with(LINK_PREFIX)) {
        return Err(Error::permanent(
            format!("names that start with {LINK_PREFIX} are the gateway's own"),
            "choose another `filename`",
        ));
    }
    Ok(())
}
