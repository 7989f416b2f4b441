//! A POST on its way to a server: reading it, and finding its section.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::response::Response;

use super::admission::{ProxiedRequest, admit};
use super::filters::{rewrite_body, upstream_name};
use super::headers::{CONVERSATION_ID, set_path};
use super::heartbeat::Heartbeat;
use crate::api::app::{App, BufferedRequest};
use crate::api::dialect::{self, Dialect, openai};
use crate::api::reply::no_route;
use crate::api::request::fields::{BodyFields, invalid_json};
use crate::api::request::query::{Query, missing_model};
use crate::api::request::route::{Route, is_for_other_servers, without_version};
use crate::api::request_log::RequestLog;
use crate::backend::llama::warm::slots::LINK_PREFIX;
use crate::base::error::{Error, ErrorKind};
use crate::catalog::entry::Entry;
use crate::config::rewrite::Rewrite;
use crate::config::server::ServerKind;
use crate::gateway::names::respell;
use crate::gateway::status::Status;

/// Sends a POST to the model that it names, and returns the server's answer.
pub async fn forward(
    app: &App,
    query: &Query,
    mut request: BufferedRequest,
    request_log: &RequestLog,
) -> Result<Response, Error> {
    let uri = &request.parts.uri;
    let unversioned = without_version(uri.path()).map(str::to_owned);
    let versioned = unversioned.as_ref().map(|rest| format!("/v1{rest}"));
    let route = dialect::route_of(versioned.as_deref().unwrap_or(uri.path()));
    let fields = read_fields(app, query, route, &request).await;

    // A route that the gateway does not know may be a fork's or a later build's, or else a typo.
    // It reaches an engine that is loaded, but it causes no load unless the client insists.
    let name = fields.as_ref().ok().and_then(|fields| model_name(app, fields, query));
    let may_be_mistyped = route == Route::Other
        && !query.is_model_fixed
        && query.autoload != Some(true)
        && other_server(app, name).is_none();
    if may_be_mistyped && !is_loaded(app, name).await {
        return Err(unknown_route(&request.parts));
    }
    let name = name.map(str::to_owned);
    let mut fields = fields?;
    let name = name.ok_or_else(missing_model)?;
    let entry = app.gateway.resolve(&name).await?;
    request_log.set_model(&entry.section.id);
    let is_llama = entry.kind() == ServerKind::Llama;
    if let Some(path) = if is_llama { versioned } else { unversioned } {
        set_path(&mut request.parts.uri, &path);
    }
    if route == Route::Slots && is_llama {
        check_slot_action(&entry, &fields)?;
    }
    let new_name = upstream_name(&app.gateway.catalog(), &entry, &name);
    if new_name.is_some() || entry.section.policy.rewrite != Rewrite::default() {
        Box::pin(rewrite_body(&entry, new_name, route, query, &mut request, &mut fields)).await?;
    }

    let BufferedRequest { parts, body, account, arrival } = request;
    let dialect = Dialect::of(parts.uri.path());
    let conversation = parts.headers.get(CONVERSATION_ID).filter(|id| !id.is_empty()).cloned();
    let is_for_opencode = openai::is_from_opencode(&parts.headers);
    let BodyFields { prompt, media, is_stream, .. } = fields;
    let request = ProxiedRequest { route, parts, body, prompt, media, account };
    let mut delivery = match admit(app, query, &name, &entry, request, request_log).await {
        Ok(delivery) => delivery,
        Err(refusal) => return Ok(refusal.respond(dialect, request_log)),
    };
    if may_be_mistyped {
        delivery.may_load = false;
    }

    let mut heartbeat = Heartbeat { dialect, first_due: None, is_for_opencode };
    if is_stream
        && is_llama
        && let Some(id) = conversation
    {
        // No heartbeats: the client resumes at an offset in the engine's own bytes.
        let response = app.history.sessions.start(id, delivery).await?;
        return Ok(heartbeat.wrap_response(response));
    }
    if is_stream && route.generates() {
        heartbeat.first_due = entry.section.policy.heartbeat_after.map(|delay| arrival + delay);
    }
    heartbeat.wrap(delivery.run()).await
}

/// Reads the body. It must be JSON or a form, unless the address names a command or a peer: that may
/// take something else, such as plain audio. A generation may not, since it would escape the filters.
async fn read_fields(
    app: &App,
    query: &Query,
    route: Route,
    request: &BufferedRequest,
) -> Result<BodyFields, Error> {
    let BufferedRequest { parts, body, account, .. } = request;
    let fields = if body.is_empty() && route.needs_body() {
        Err(invalid_json("it is empty"))
    } else {
        BodyFields::read(&parts.headers, body, route, account).await
    };
    let is_malformed = fields.as_ref().is_err_and(|error| error.kind == ErrorKind::Permanent);
    if is_malformed && !route.generates() && other_server(app, query.model.as_deref()).is_some() {
        return Ok(BodyFields { is_opaque: true, ..BodyFields::default() });
    }
    fields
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

/// The command or peer that `name` stands for, of which the gateway cannot know what it serves.
pub fn other_server(app: &App, name: Option<&str>) -> Option<Arc<Entry>> {
    let catalog = app.gateway.catalog();
    let entry = catalog.named(&respell(&catalog, name?))?;
    (entry.kind() != ServerKind::Llama).then(|| entry.clone())
}

async fn is_loaded(app: &App, name: Option<&str>) -> bool {
    let Some(name) = name else {
        return false;
    };
    let entry = app.gateway.resolve(name).await;
    entry.is_ok_and(|entry| matches!(app.gateway.status(&entry.section.id), Status::Loaded(_)))
}

fn unknown_route(parts: &Parts) -> Error {
    let path = parts.uri.path();
    let next_step = if is_for_other_servers(without_version(path).unwrap_or(path)) {
        "llama-server does not have it; as the `model`, or under /upstream/NAME/, \
            name a section with `gateway.command` or `gateway.url`"
    } else {
        "point clients at /v1, as in /v1/chat/completions; \
            for a route that only a fork or a later engine has, add ?autoload=true"
    };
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
