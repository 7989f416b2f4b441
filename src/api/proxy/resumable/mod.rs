//! Resumable streams: with `X-Conversation-Id`, a generation goes on after its client has left.
//!
//! The engine keeps the stream's bytes. The gateway stays connected to it in the client's place,
//! and so holds the lease and the slot until the generation ends.

pub mod routes;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, Request};
use axum::response::Response;
use futures_util::StreamExt;
use serde_json::json;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::delivery::Delivery;
use super::relay::body_of;
use super::rename::Rename;
use crate::api::dialect::Dialect;
use crate::backend::upstream::{CallError, Upstream};
use crate::base::error::Error;
use crate::gateway::handle::Lease;

/// How long a generation may keep its model while nobody reads it.
const LONGEST_UNREAD: Duration = Duration::from_secs(30 * 60);
/// The engine answers these routes from its own memory, whatever its slots are doing.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Beyond this number, the oldest streams that have ended are forgotten.
const MOST_SESSIONS: usize = 1024;

/// The engine that has a stream.
#[derive(Clone)]
pub struct Placement {
    pub upstream: Upstream,
    /// Alive while the engine generates.
    pub lease: Weak<Mutex<Lease>>,
    pub rename: Option<Rename>,
}

/// One resumable stream.
pub struct Session {
    pub id: HeaderValue,
    dialect: Dialect,
    started: Instant,
    /// `None` while the request waits for its model.
    placement: watch::Sender<Option<Placement>>,
    /// The clients that read the stream, the first one included.
    readers: watch::Sender<usize>,
    /// Cancelled to stop the request, and by the request when it ends.
    ended: CancellationToken,
}

/// Counts as a reader of a session until it is dropped.
struct Reader(Arc<Session>);

impl Reader {
    fn new(session: Arc<Session>) -> Self {
        session.readers.send_modify(|count| *count += 1);
        Self(session)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.readers.send_modify(|count| *count -= 1);
    }
}

/// The resumable streams, by their ids.
#[derive(Clone, Default)]
pub struct Sessions(Arc<Mutex<HashMap<Vec<u8>, Arc<Session>>>>);

impl Sessions {
    fn all(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Arc<Session>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, id: &str) -> Option<Arc<Session>> {
        self.all().get(id.as_bytes()).cloned()
    }

    /// Returns the session that had its id before.
    fn insert(&self, session: Arc<Session>) -> Option<Arc<Session>> {
        let mut all = self.all();
        if all.len() >= MOST_SESSIONS {
            let ended = all.values().filter(|it| it.ended.is_cancelled());
            if let Some(oldest) = ended.min_by_key(|it| it.started).cloned() {
                all.remove(oldest.id.as_bytes());
            }
        }
        all.insert(session.id.as_bytes().to_vec(), session)
    }

    /// Runs `delivery` in a task that outlives its client. It replaces any stream of the same id.
    pub async fn start(&self, id: HeaderValue, mut delivery: Delivery) -> Result<Response, Error> {
        let session = Arc::new(Session {
            id,
            dialect: delivery.dialect,
            started: Instant::now(),
            placement: watch::Sender::new(None),
            readers: watch::Sender::new(0),
            ended: CancellationToken::new(),
        });
        let previous = self.insert(session.clone());
        let reader = Reader::new(session.clone());
        delivery.session = Some(session.clone());
        let (respond, response) = oneshot::channel();
        tokio::spawn(async move {
            if let Some(previous) = previous.filter(|it| !it.ended.is_cancelled()) {
                previous.stop().await;
            }
            tokio::select! {
                biased;
                () = session.ended.cancelled() => {}
                () = read_to_end(delivery, respond) => {}
                () = session.until_abandoned() => session.stop().await,
            }
            session.ended.cancel();
        });
        let stopped = || {
            let cause = "request cancelled by a stop while the model was loading";
            Error::permanent(cause, "send it again")
        };
        let response = response.await.map_err(|_| stopped())??;
        Ok(response.map(|body| holding(body, reader)))
    }
}

impl Session {
    pub fn place(&self, placement: Placement) {
        self.placement.send_replace(Some(placement));
    }

    /// The engine that has the stream, if that still runs.
    fn engine(&self) -> Option<Placement> {
        self.placement.borrow().clone().filter(|placement| !placement.upstream.has_ended())
    }

    /// The engine's address for this stream.
    fn address(&self) -> String {
        let id: String = form_urlencoded::byte_serialize(self.id.as_bytes()).collect();
        format!("/v1/stream?conv_id={id}")
    }

    /// Ends the generation, and has the engine forget the stream.
    async fn stop(&self) {
        if let Some(engine) = self.engine()
            && let Ok(request) = Request::delete(self.address()).body(Vec::new())
        {
            let _ = timeout(CALL_TIMEOUT, engine.upstream.send(request)).await;
        }
        self.ended.cancel();
    }

    /// Returns when nobody has read the stream for too long, or as soon as nobody reads it if
    /// the engine cannot resume it.
    async fn until_abandoned(&self) {
        let _ = self.placement.subscribe().wait_for(Option::is_some).await;
        let mut readers = self.readers.subscribe();
        loop {
            let _ = readers.wait_for(|count| *count == 0).await;
            if !self.can_be_resumed().await {
                return;
            }
            tokio::select! {
                () = sleep(LONGEST_UNREAD) => return,
                _ = readers.changed() => {}
            }
        }
    }

    async fn can_be_resumed(&self) -> bool {
        let Some(engine) = self.engine() else {
            return false;
        };
        let reply = engine.upstream.call(routes::LOOKUP, Some(json!({})), CALL_TIMEOUT).await;
        !matches!(reply, Err(CallError::Unsupported(_)))
    }
}

/// Passes the answer to the client for as long as that is there, and reads it to its end.
async fn read_to_end(delivery: Delivery, respond: oneshot::Sender<Result<Response, Error>>) {
    let (parts, body) = match delivery.run().await {
        Ok(response) => response.into_parts(),
        Err(error) => {
            let _ = respond.send(Err(error));
            return;
        }
    };
    let (client, chunks) = mpsc::channel(1);
    let _ = respond.send(Ok(Response::from_parts(parts, body_of(chunks))));
    let mut answer = body.into_data_stream();
    while let Some(chunk) = answer.next().await {
        let _ = client.send(chunk).await;
    }
}

/// `body`, which keeps `guard` alive.
fn holding(body: Body, guard: impl Send + 'static) -> Body {
    Body::from_stream(body.into_data_stream().inspect(move |_| {
        let _held = &guard;
    }))
}
