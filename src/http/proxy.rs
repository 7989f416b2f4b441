//! Passing a request to its model's engine, byte for byte.

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, CONTENT_LENGTH};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Uri};
use axum::response::Response;
use bytes::Bytes;

use super::dialect::Dialect;
use super::request::{Query, missing_model, model_of, read_body};
use super::{App, relay};
use crate::engine::Answer;
use crate::fault::Fault;
use crate::gateway::{self, Status};

const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// `expect` has been answered already, and the keys are the gateway's. With `x-conversation-id`
/// a newer engine goes on generating after its client has left.
const NOT_FOR_THE_ENGINE: [&str; 5] =
    ["expect", "authorization", "x-api-key", "origin", "x-conversation-id"];

pub async fn forward(app: &App, query: &Query, request: Request) -> Result<Response, Fault> {
    let (parts, body) = request.into_parts();
    let body = read_body(body).await?;
    let name = model_of(&parts.headers, &body).await?;
    let name = name.as_ref().or(query.model.as_ref()).ok_or_else(missing_model)?;
    let model = &app.gateway.catalog().find(name)?.section.id.clone();
    let mut is_retry = false;
    loop {
        let lease = app.gateway.lease(model, query.autoload.unwrap_or(app.autoload)).await?;
        let error = match lease.upstream.ask(for_the_engine(&parts, body.clone())).await {
            Ok(response) => {
                return Ok(relay::relay(
                    for_the_client(response),
                    lease,
                    Dialect::of(parts.uri.path()),
                ));
            }
            Err(error) => error,
        };
        let ending = lease.upstream.ending().await;
        let is_gone = ending.is_some() || error.is_deaf();
        if ending.is_none() && error.is_deaf() {
            lease.report_unreachable();
        }
        // An engine that died between two requests costs the second one only a load.
        if is_retry || !is_gone || !error.is_unread() {
            let fallback =
                || Fault::passing(format!("model '{model}' gave no answer: {error}"), "try again");
            return Err(ending.unwrap_or_else(fallback));
        }
        is_retry = true;
    }
}

/// A status request. It holds no lease, so it loads nothing, delays no swap and resets no TTL.
pub async fn look(app: &App, query: &Query, request: Request) -> Result<Response, Fault> {
    let name = query.model.as_ref().ok_or_else(|| Fault {
        next_step: "add ?model=NAME to the address".to_owned(),
        ..missing_model()
    })?;
    let loaded = match app.gateway.status(&app.gateway.catalog().find(name)?.section.id) {
        Status::Loaded(loaded) => loaded,
        Status::Downloading | Status::Loading => return Err(gateway::loading()),
        Status::Unloaded(_) => return Err(gateway::not_loaded()),
    };
    let request = for_the_engine(&request.into_parts().0, Bytes::new());
    let response = loaded.upstream.look(request).await.map_err(|_| gateway::not_loaded())?;
    Ok(for_the_client(response).map(Body::new))
}

fn for_the_engine(parts: &Parts, body: Bytes) -> Request<Bytes> {
    let mut headers = parts.headers.clone();
    remove_hop_by_hop(&mut headers);
    for name in NOT_FOR_THE_ENGINE {
        headers.remove(name);
    }
    headers.insert(CONTENT_LENGTH, body.len().into());
    let mut request = Request::new(body);
    *request.method_mut() = parts.method.clone();
    *request.uri_mut() = parts.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.headers_mut() = headers;
    request
}

fn for_the_client(mut response: Response<Answer>) -> Response<Answer> {
    *response.version_mut() = axum::http::Version::default();
    let headers = response.headers_mut();
    remove_hop_by_hop(headers);
    let is_cors = |name: &&HeaderName| name.as_str().starts_with("access-control-");
    for name in headers.keys().filter(is_cors).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    response
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get(CONNECTION).and_then(|value| value.to_str().ok());
    let listed = listed.unwrap_or_default().to_owned();
    for name in listed.split(',').map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
