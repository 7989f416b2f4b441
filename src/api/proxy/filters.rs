//! Applying a section's `gateway.model`, `gateway.strip`, `gateway.default` and `gateway.force`.
//!
//! This comes before all else, so that warm return, the variants and the checks see the request
//! that the server will get.

use axum::http::Uri;
use axum::http::request::Parts;

use crate::api::app::BufferedRequest;
use crate::api::request::body::scan;
use crate::api::request::fields::{BodyFields, boundary_of};
use crate::api::request::query::Query;
use crate::api::request::rewrite::{Edit, edit_json, rename_in_form};
use crate::api::request::route::Route;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::config::server::ServerKind;

/// The name that the server is to get in place of `asked`. `None` to leave the client's.
pub fn upstream_name<'a>(catalog: &Catalog, entry: &'a Entry, asked: &str) -> Option<&'a str> {
    let wants_section_name = match entry.kind() {
        ServerKind::Llama => false,
        // One command may serve several models, which are then the section's aliases.
        ServerKind::Command => catalog.named(asked).is_none(),
        ServerKind::Peer => true,
    };
    let section_name = wants_section_name.then_some(&*entry.section.id);
    entry.section.policy.rewrite.model.as_deref().or(section_name)
}

/// Rewrites the body of `request`, and brings `fields` up to date. `name` is from [`upstream_name`].
pub async fn rewrite_body(
    entry: &Entry,
    name: Option<&str>,
    route: Route,
    query: &Query,
    request: &mut BufferedRequest,
    fields: &mut BodyFields,
) -> Result<(), Error> {
    let is_known_route = route != Route::Other && !route.manages_server();
    let name = name.filter(|name| match &fields.model {
        Some(written) => written != name,
        None => is_known_route,
    });
    let account = request.account.clone();
    if let Some(boundary) = boundary_of(&request.parts.headers) {
        if let Some(name) = name.map(str::to_owned) {
            let rename = move |body: &_| rename_in_form(body, &boundary, &name, &account);
            request.body = scan(&request.body, rename).await?;
        }
        return Ok(());
    }
    // Under `/upstream/`, a route of the server's own need not have to do with its model.
    let has_filters = is_known_route || (route == Route::Other && !query.is_model_fixed);
    let mut edits = Vec::new();
    if has_filters {
        edits = Edit::filters(&entry.section.policy.rewrite);
    }
    let changes_fields = edits.iter().any(|edit| BodyFields::depend_on(edit.key()));
    edits.extend(name.map(Edit::model));
    if edits.is_empty() || fields.is_opaque {
        return Ok(());
    }
    request.body = scan(&request.body, move |body| edit_json(body, &edits, &account)).await?;
    if changes_fields {
        let BufferedRequest { parts, body, account, .. } = request;
        *fields = BodyFields::read(&parts.headers, body, route, account).await?;
    }
    Ok(())
}

/// Puts `name` into the request's `?model=`, if it has one. The other parameters stay as written.
pub fn rename_in_query(parts: &mut Parts, name: &str) {
    let Some(query) = parts.uri.query() else {
        return;
    };
    let renamed =
        format!("model={}", String::from_iter(form_urlencoded::byte_serialize(name.as_bytes())));
    let is_model =
        |pair: &str| form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key == "model");
    let pairs: Vec<&str> =
        query.split('&').map(|pair| if is_model(pair) { &renamed } else { pair }).collect();
    if let Ok(uri) = format!("{}?{}", parts.uri.path(), pairs.join("&")).parse::<Uri>() {
        parts.uri = uri;
    }
}
