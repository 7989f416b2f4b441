//! Deciding how a request is delivered once its section is known, or refusing it early.

use std::sync::Arc;

use axum::http::request::Parts;
use bytes::Bytes;

use super::delivery::Delivery;
use super::filters::{rename_in_query, upstream_name};
use super::other::server::OtherServer;
use super::refusal::Refusal;
use crate::api::app::App;
use crate::api::dialect::Dialect;
use crate::api::request::budget::Account;
use crate::api::request::media::Media;
use crate::api::request::query::Query;
use crate::api::request::route::{Route, decode_path};
use crate::api::request_log::RequestLog;
use crate::backend::llama::warm::signature::Prompt;
use crate::catalog::entry::Entry;
use crate::config::server::ServerKind;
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

impl ProxiedRequest {
    pub fn without_body(route: Route, parts: Parts, account: Account) -> Self {
        let body = Bytes::new();
        Self { route, parts, body, prompt: Arc::default(), media: Media::default(), account }
    }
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
    let ProxiedRequest { route, mut parts, body, prompt, media, account } = request;
    let section = entry.section.id.clone();
    let catalog = app.gateway.catalog();
    let new_name = upstream_name(&catalog, entry, name);
    if let Some(new_name) = new_name {
        rename_in_query(&mut parts, new_name);
    }
    // Only a generation that is running can be controlled.
    let mut is_worth_a_load = route != Route::Control;
    let mut other = None;
    if entry.kind() == ServerKind::Llama {
        let is_loaded = matches!(app.gateway.status(&section), Status::Loaded(_));
        // The usual request is not checked, so that it never waits for a read of the model's files.
        let is_usual = is_loaded && route.generates();
        let path = decode_path(parts.uri.path());
        if !is_usual
            && let Some(refusal) =
                app.history.capabilities.refusal(entry, route, &path, media).await
        {
            if !is_loaded {
                return Err(refusal);
            }
            is_worth_a_load = false;
        }
    } else {
        let sent_name = new_name.unwrap_or(name);
        let server = OtherServer::new(entry, sent_name, route, query, &app.out_of_time)?;
        server.admit(&mut parts)?;
        other = Some(Arc::new(server));
    }
    Ok(Delivery {
        gateway: app.gateway.clone(),
        section,
        kind: entry.kind(),
        other,
        may_load: is_worth_a_load && query.autoload.unwrap_or(app.autoload),
        avoids_swap: !is_worth_a_load || catalog.means_current(name),
        route,
        dialect: Dialect::of(parts.uri.path()),
        parts,
        prompt,
        body,
        account,
        request_log: request_log.clone(),
        session: None,
    })
}
