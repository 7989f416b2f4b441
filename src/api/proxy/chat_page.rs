//! `/upstream/MODEL/`: one engine under a prefix, so that its own chat page works.

use axum::extract::Request;
use axum::http::uri::PathAndQuery;
use axum::http::{Method, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use percent_encoding::percent_decode_str;

use super::resumable::routes;
use super::websocket;
use crate::api::access::is_from_own_page;
use crate::api::admin::history::RequestLog;
use crate::api::request::Query;
use crate::api::{App, no_route, proxy};
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::ModelName;
use crate::catalog::Catalog;

pub const PREFIX: &str = "/upstream/";

pub async fn answer(
    app: &App,
    mut request: Request,
    request_log: Option<&RequestLog>,
) -> Result<Response, Error> {
    let uri = request.uri().clone();
    let (section, route) = split(uri.path(), &app.gateway.catalog())?;
    // The page's own addresses are relative.
    if route.is_empty() {
        return Ok(Redirect::temporary(&format!("{}/", uri.path())).into_response());
    }
    let target = uri.query().map_or(route.to_owned(), |query| format!("{route}?{query}"));
    *request.uri_mut() = PathAndQuery::try_from(target).map(Uri::from).unwrap_or_default();
    let query = Query { model: Some(section.to_string()), is_model_fixed: true, ..Query::of(&uri) };
    if routes::serves(&request) {
        return routes::answer(app, request, request_log).await;
    }
    if websocket::serves(&request) {
        return websocket::answer(app, &query, request).await;
    }
    if let Some(request_log) = request_log {
        return proxy::forward(app, &query, request, request_log).await;
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return Err(no_route(request.method(), &uri));
    }
    // Opening the page is the one GET that loads, and no other site can do it with an image.
    let opens_page = route == "/" && request.method() == Method::GET;
    let _lease = match opens_page && is_from_own_page(request.headers()) {
        true => {
            let may_load = query.autoload.unwrap_or(app.autoload);
            Some(app.gateway.lease(&app.gateway.process_of(&section), may_load, None).await?)
        }
        false => None,
    };
    proxy::look(app, &query, request).await
}

/// A name may have slashes of its own, encoded or not. The longest that is known counts.
fn split<'a>(path: &'a str, catalog: &Catalog) -> Result<(ModelName, &'a str), Error> {
    let rest = path.strip_prefix(PREFIX).unwrap_or(path);
    let ends: Vec<usize> =
        rest.match_indices('/').map(|(at, _)| at).take(8).chain([rest.len()]).collect();
    let name = |end: usize| percent_decode_str(&rest[..end]).decode_utf8_lossy();
    let known = |end: &usize| Some((catalog.named(&name(*end))?.section.id.clone(), &rest[*end..]));
    ends.iter().rev().find_map(known).ok_or_else(|| Error {
        kind: ErrorKind::NotFound,
        ..catalog.not_found(&name(ends.first().copied().unwrap_or(0)))
    })
}
