//! One HTTP request on a connection of its own.
//!
//! The task that reads the response also drives the connection. With a separate task for that,
//! each chunk would cost two switches of task, and a write to wake the runtime.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::traffic::Traffic;

/// Sends `request` over `stream`, and returns once the head of the response has come.
pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    mut request: Request<Vec<Bytes>>,
) -> hyper::Result<Response<UpstreamBody>> {
    let length: usize = request.body().iter().map(Bytes::len).sum();
    if length == 0 && matches!(*request.method(), Method::GET | Method::HEAD) {
        // Some servers refuse a GET that has a length, above all as a WebSocket's handshake.
        request.headers_mut().remove(CONTENT_LENGTH);
    } else {
        request.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    let request = request.map(|pieces| {
        let frames = pieces.into_iter().map(Frame::data).map(Ok::<_, Infallible>);
        StreamBody::new(stream::iter(frames))
    });
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let mut connection = Connection(Some(connection.with_upgrades().map(drop).boxed()));
    let mut response = std::pin::pin!(sender.send_request(request));
    let response = std::future::poll_fn(|cx| {
        connection.drive(cx);
        response.poll_unpin(cx)
    });
    Ok(response.await?.map(|body| UpstreamBody { body, traffic: None, connection }))
}

/// hyper's connection, until it has ended. Its error surfaces in the response or the body.
struct Connection(Option<BoxFuture<'static, ()>>);

impl Connection {
    fn drive(&mut self, cx: &mut Context<'_>) {
        self.0.take_if(|connection| connection.poll_unpin(cx).is_ready());
    }
}

/// A response's body. Dropping it closes the connection.
pub struct UpstreamBody {
    body: Incoming,
    /// The server's counters, if this answers a request that makes it work.
    pub traffic: Option<Arc<Traffic>>,
    connection: Connection,
}

impl UpstreamBody {
    /// Reads the next chunk. The server counts as waited for only during this call, so that the
    /// watchdog does not blame it for a slow client.
    pub async fn chunk(&mut self) -> Option<hyper::Result<Bytes>> {
        let _waiting = self.traffic.as_ref().map(Traffic::start_waiting);
        Some(self.frame().await?.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Tells the watchdog that the server has produced output. A keep-alive ping does not count,
    /// since a server's HTTP thread sends those even while its workers hang.
    pub fn note_work(&self) {
        if let Some(traffic) = &self.traffic {
            traffic.note_answer();
        }
    }

    /// After a `101 Switching Protocols`, lets the connection hand its socket to the upgrade.
    pub async fn finish_connection(self) {
        if let Some(connection) = self.connection.0 {
            connection.await;
        }
    }
}

impl Body for UpstreamBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut frame = Pin::new(&mut self.body).poll_frame(cx);
        if frame.is_pending() {
            self.connection.drive(cx);
            frame = Pin::new(&mut self.body).poll_frame(cx);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
