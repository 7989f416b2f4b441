//! The WebSocket `/v1/realtime`: a tunnel to the engine, which holds a lease while it is open.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tungstenite::handshake::server::create_response_with_body;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use super::headers::{for_the_client, for_the_engine};
use crate::api::admin::history::RequestLog;
use crate::api::dialect::Dialect;
use crate::api::request::route::Route;
use crate::api::request::{Query, missing_model_in_query};
use crate::api::{App, proxy};
use crate::base::error::Error;

/// For a client to read an error and close its side.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether a request asks to open it.
pub fn serves(request: &Request) -> bool {
    let protocol = request.headers().get(UPGRADE).map(HeaderValue::as_bytes);
    request.method() == Method::GET
        && request.uri().path() == "/v1/realtime"
        && protocol.is_some_and(|name| name.eq_ignore_ascii_case(b"websocket"))
}

/// A browser does not show why a handshake is refused. So, as on the router, the socket opens in
/// any case, and a failure is its one message.
pub async fn answer(app: &App, query: &Query, mut request: Request) -> Result<Response, Error> {
    let accepted = create_response_with_body(&request, Body::empty).map_err(|error| {
        Error::permanent(format!("the handshake is malformed: {error}"), "use a WebSocket client")
    })?;
    let client = hyper::upgrade::on(&mut request);
    let request_log = app.history.open(&request);
    let problem = match open(app, query, request, client.clone(), &request_log).await {
        Ok(response) => return Ok(response),
        Err(problem) => problem,
    };
    request_log.failed(&problem);
    tokio::spawn(timeout(CLOSE_TIMEOUT, send_error(client, problem)));
    Ok(accepted)
}

async fn send_error(client: OnUpgrade, error: Error) -> io::Result<()> {
    let mut event = Dialect::OpenAi.body(&error);
    event["type"] = "error".into();
    let mut frames = Vec::new();
    let message = Frame::message(event.to_string(), OpCode::Data(Data::Text), true);
    for frame in [message, Frame::close(None)] {
        frame.format(&mut frames).map_err(io::Error::other)?;
    }
    let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
    client.write_all(&frames).await?;
    client.shutdown().await?;
    // Closing a socket that has unread data would reset it, and could lose the message.
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
}

async fn open(
    app: &App,
    query: &Query,
    request: Request,
    client: OnUpgrade,
    request_log: &RequestLog,
) -> Result<Response, Error> {
    let name = query.model.as_ref().ok_or_else(missing_model_in_query)?;
    let entry = app.gateway.resolve(name).await?;
    request_log.is_for(&entry.section.id);
    let call = proxy::ProxiedRequest {
        media: Default::default(),
        route: Route::Realtime,
        parts: request.into_parts().0,
        body: Bytes::new(),
        prompt: Arc::default(),
        account: app.limits.account(),
    };
    let admitted = proxy::admit(app, query, name, &entry, call, request_log).await;
    let delivery = admitted.map_err(|refusal| refusal.error)?;
    let lease = delivery.target().await?.lease;
    let visit = delivery.visit(&lease).await;
    let mut handshake = for_the_engine(&delivery.parts, Vec::new());
    ask_for_upgrade(handshake.headers_mut());
    request_log.sent_to_engine();
    let mut response = lease.upstream.send(handshake).await.map_err(|error| {
        Error::retryable(
            format!("model '{}' gave no answer: {error}", delivery.section),
            "try again",
        )
    })?;
    request_log.answered(response.status());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(for_the_client(response).map(Body::new));
    }
    let engine = hyper::upgrade::on(&mut response);
    let (mut parts, answer) = for_the_client(response).into_parts();
    ask_for_upgrade(&mut parts.headers);
    let request_log = request_log.clone();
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
        drop((visit, lease, request_log));
    });
    Ok(Response::from_parts(parts, Body::empty()))
}

/// These concern one hop, so they have been removed with the others of their kind.
fn ask_for_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}
