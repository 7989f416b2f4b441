//! The WebSocket `/v1/realtime`: a tunnel to the engine, which holds a lease while it is open.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use hyper_util::rt::TokioIo;

use super::App;
use super::dialect::Dialect;
use super::headers::{for_the_client, for_the_engine};
use super::history::Receipt;
use super::proxy;
use super::request::{Query, missing_model_in_query};
use super::route::Route;
use crate::fault::Fault;

/// Whether a request asks to open it.
pub fn serves(request: &Request) -> bool {
    let protocol = request.headers().get(UPGRADE).map(HeaderValue::as_bytes);
    request.method() == Method::GET
        && request.uri().path() == "/v1/realtime"
        && protocol.is_some_and(|name| name.eq_ignore_ascii_case(b"websocket"))
}

pub async fn answer(app: &App, query: &Query, request: Request) -> Result<Response, Fault> {
    let receipt = app.history.open(&request);
    open(app, query, request, &receipt).await.inspect_err(|fault| receipt.failed(fault))
}

async fn open(
    app: &App,
    query: &Query,
    mut request: Request,
    receipt: &Receipt,
) -> Result<Response, Fault> {
    let client = hyper::upgrade::on(&mut request);
    let name = query.model.as_ref().ok_or_else(missing_model_in_query)?;
    let entry = app.gateway.resolve(name).await?;
    receipt.is_for(&entry.section.id);
    let call = proxy::Call {
        route: Route::Realtime,
        parts: request.into_parts().0,
        body: Bytes::new(),
        prompt: Arc::default(),
        account: app.limits.account(),
    };
    let delivery = match proxy::admit(app, query, name, &entry, call, receipt).await {
        Ok(delivery) => delivery,
        Err(refusal) => return Ok(Dialect::OpenAi.refusal(&refusal)),
    };
    let lease = delivery.target().await?.lease;
    let visit = delivery.visit(&lease).await;
    let mut handshake = for_the_engine(&delivery.parts, Vec::new());
    ask_for_upgrade(handshake.headers_mut());
    receipt.sent_to_engine();
    let mut response = lease.upstream.send(handshake).await.map_err(|error| {
        Fault::passing(format!("model '{}' gave no answer: {error}", delivery.section), "try again")
    })?;
    receipt.answered(response.status());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(for_the_client(response).map(Body::new));
    }
    let engine = hyper::upgrade::on(&mut response);
    let (mut parts, answer) = for_the_client(response).into_parts();
    ask_for_upgrade(&mut parts.headers);
    let receipt = receipt.clone();
    tokio::spawn(async move {
        answer.finish_connection().await;
        if let (Ok(client), Ok(engine)) = tokio::join!(client, engine) {
            let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
            let (mut from_engine, mut to_engine) = tokio::io::split(TokioIo::new(engine));
            // A WebSocket is never half open, so either side's end closes both.
            tokio::select! {
                _ = tokio::io::copy(&mut from_client, &mut to_engine) => {}
                _ = tokio::io::copy(&mut from_engine, &mut to_client) => {}
            }
        }
        drop((visit, lease, receipt));
    });
    Ok(Response::from_parts(parts, Body::empty()))
}

/// These concern one hop, so they have been removed with the others of their kind.
fn ask_for_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}
