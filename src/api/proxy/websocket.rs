//! WebSockets, such as `/v1/realtime`: a tunnel to the server, which holds a lease while it is open.

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::Response;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tungstenite::handshake::server::create_response_with_body;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use super::admission::{ProxiedRequest, admit};
use super::forward::model_in_query;
use super::headers::client_response;
use crate::api::app::{App, AppState};
use crate::api::dialect::openai;
use crate::api::reply::no_route;
use crate::api::request::query::Query;
use crate::api::request::route::Route;
use crate::api::request_log::RequestLog;
use crate::base::error::Error;

pub const PATH: &str = "/v1/realtime";

/// How long a client has to read an error and close its side.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether a request asks to open a WebSocket.
pub fn is_handshake(request: &Request) -> bool {
    let protocol = request.headers().get(UPGRADE).map(HeaderValue::as_bytes);
    request.method() == Method::GET
        && protocol.is_some_and(|name| name.eq_ignore_ascii_case(b"websocket"))
}

/// Opens the WebSocket. A browser does not show why a handshake is refused. So, as on
/// llama-server's router, the socket opens in any case, and an error is its one message.
pub async fn open(
    State(app): AppState,
    query: Query,
    mut request: Request,
) -> Result<Response, Error> {
    if !is_handshake(&request) {
        return Err(no_route(request.method(), request.uri()));
    }
    let accepted = create_response_with_body(&request, Body::empty).map_err(|error| {
        Error::permanent(format!("the handshake is malformed: {error}"), "use a WebSocket client")
    })?;
    let client = hyper::upgrade::on(&mut request);
    let request_log = app.history.requests.start(&request);
    match connect_to_engine(&app, &query, request, client.clone(), &request_log).await {
        Ok(response) => Ok(response),
        Err(error) => {
            request_log.set_error(&error);
            tokio::spawn(timeout(CLOSE_TIMEOUT, send_error(client, error)));
            Ok(accepted)
        }
    }
}

/// Sends `error` as a message, and closes the WebSocket.
async fn send_error(client: OnUpgrade, error: Error) -> io::Result<()> {
    let mut frames = Vec::new();
    let message = Frame::message(openai::realtime_error(&error), OpCode::Data(Data::Text), true);
    for frame in [message, Frame::close(None)] {
        frame.format(&mut frames).map_err(io::Error::other)?;
    }
    let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
    client.write_all(&frames).await?;
    client.shutdown().await?;
    // Closing a socket that has unread data would reset it, and could lose the message.
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await?;
    Ok(())
}

/// Waits for the model, passes the handshake on, and starts the tunnel if the engine accepts it.
async fn connect_to_engine(
    app: &App,
    query: &Query,
    request: Request,
    client: OnUpgrade,
    request_log: &RequestLog,
) -> Result<Response, Error> {
    let name = model_in_query(app, query)?;
    let entry = app.gateway.resolve(name).await?;
    request_log.set_model(&entry.section.id);
    let parts = request.into_parts().0;
    let request = ProxiedRequest::without_body(Route::Realtime, parts, app.limits.account());
    let admitted = admit(app, query, name, &entry, request, request_log).await;
    let delivery = admitted.map_err(|refusal| refusal.error)?;
    let mut handshake = delivery.upstream_request(Vec::new());
    add_upgrade_headers(handshake.headers_mut());
    let mut slot_and_lease = None;
    let (sent, address) = if let Some(peer) = delivery.peer() {
        request_log.mark_sent_to_engine();
        (peer.send(handshake).await, peer.upstream.address.clone())
    } else {
        let lease = delivery.wait_for_target().await?.lease;
        let upstream = lease.upstream.clone();
        slot_and_lease = Some((delivery.prepare_slot(&lease).await, lease));
        request_log.mark_sent_to_engine();
        let sent = upstream.send(handshake).await;
        (sent.map_err(|error| delivery.no_answer(&error)), upstream.address)
    };
    let mut response = sent?;
    if let Some(other) = &delivery.other {
        other.check(&mut response, &address).map_err(|refusal| refusal.error)?;
    }
    request_log.set_status(response.status());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(client_response(response).map(Body::new));
    }
    let engine = hyper::upgrade::on(&mut response);
    let (mut parts, answer) = client_response(response).into_parts();
    add_upgrade_headers(&mut parts.headers);
    let guards = (slot_and_lease, request_log.clone());
    let out_of_time = app.out_of_time.clone();
    tokio::spawn(async move {
        answer.finish_connection().await;
        if let (Ok(client), Ok(engine)) = tokio::join!(client, engine) {
            out_of_time.run_until_cancelled(tunnel(client, engine)).await;
        }
        drop(guards);
    });
    Ok(Response::from_parts(parts, Body::empty()))
}

/// Copies bytes both ways. A WebSocket is never half open, so the end of either side closes both.
async fn tunnel(client: Upgraded, engine: Upgraded) {
    let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
    let (mut from_engine, mut to_engine) = tokio::io::split(TokioIo::new(engine));
    tokio::select! {
        _ = tokio::io::copy(&mut from_client, &mut to_engine) => {}
        _ = tokio::io::copy(&mut from_engine, &mut to_client) => {}
    }
}

/// Puts back the two headers of a handshake, which were removed with the other hop-by-hop headers.
fn add_upgrade_headers(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}
