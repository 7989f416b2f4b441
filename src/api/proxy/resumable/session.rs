//! One resumable stream: which engine has it, who reads it, and when to give it up.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, Request};
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::dialect::Dialect;
use crate::api::json_bytes::Rename;
use crate::backend::upstream::{CallError, Upstream};
use crate::gateway::handle::Lease;

/// The route that resumes and stops a stream, on the gateway and on the engine.
pub const STREAM_PATH: &str = "/v1/stream";
/// The route that describes streams, on the gateway and on the engine.
pub const LOOKUP_PATH: &str = "/v1/streams/lookup";

/// How long a generation may keep its model while nobody reads it.
const UNREAD_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long the engine may take for these routes. It answers them whatever its slots are doing.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// The engine that has a stream.
#[derive(Clone)]
pub struct StreamHost {
    pub upstream: Upstream,
    /// The request's lease, which is alive while the engine generates.
    pub lease: Weak<Mutex<Lease>>,
    /// From the name that the engine reports to the section's, if they differ.
    pub rename: Option<Rename>,
}

/// One resumable stream.
pub struct Session {
    pub id: HeaderValue,
    pub dialect: Dialect,
    pub started: Instant,
    /// Cancelled to stop the request, and by the request when it ends.
    pub ended: CancellationToken,
    /// `None` while the request waits for its model.
    host: watch::Sender<Option<StreamHost>>,
    /// How many clients read the stream, the first one included.
    readers: watch::Sender<usize>,
}

impl Session {
    pub fn new(id: HeaderValue, dialect: Dialect) -> Self {
        Self {
            id,
            dialect,
            started: Instant::now(),
            ended: CancellationToken::new(),
            host: watch::Sender::new(None),
            readers: watch::Sender::new(0),
        }
    }

    /// Notes the engine to which the request is being sent.
    pub fn set_host(&self, host: StreamHost) {
        self.host.send_replace(Some(host));
    }

    /// The engine that has the stream, if that still runs.
    pub fn running_host(&self) -> Option<StreamHost> {
        self.host.borrow().clone().filter(|host| !host.upstream.has_ended())
    }

    /// Whether the request still waits for its model.
    pub fn is_waiting(&self) -> bool {
        self.host.borrow().is_none() && !self.ended.is_cancelled()
    }

    /// The engine's address for this stream.
    pub fn address(&self) -> String {
        let id: String = form_urlencoded::byte_serialize(self.id.as_bytes()).collect();
        format!("{STREAM_PATH}?conv_id={id}")
    }

    /// Asks the engine to describe the stream `id`, which is this one. It answers with a list.
    pub async fn describe(&self, id: &str) -> Option<Vec<Value>> {
        let question = json!({"conversation_ids": [id]});
        let host = self.running_host()?;
        let reply = host.upstream.call(LOOKUP_PATH, Some(question), CALL_TIMEOUT).await;
        reply.ok()?.as_array().cloned()
    }

    /// Ends the generation, and has the engine forget the stream.
    pub async fn stop(&self) {
        if let Some(host) = self.running_host()
            && let Ok(request) = Request::delete(self.address()).body(Vec::new())
        {
            let _ = timeout(CALL_TIMEOUT, host.upstream.send(request)).await;
        }
        self.ended.cancel();
    }

    /// Returns when nobody has read the stream for too long, or as soon as nobody reads it if
    /// the engine cannot resume it.
    pub async fn until_abandoned(&self) {
        let _ = self.host.subscribe().wait_for(Option::is_some).await;
        let mut readers = self.readers.subscribe();
        loop {
            let _ = readers.wait_for(|count| *count == 0).await;
            if !self.can_be_resumed().await {
                return;
            }
            tokio::select! {
                () = sleep(UNREAD_TIMEOUT) => return,
                _ = readers.changed() => {}
            }
        }
    }

    /// Whether the engine still runs, and is new enough to have these routes.
    async fn can_be_resumed(&self) -> bool {
        let Some(host) = self.running_host() else {
            return false;
        };
        let reply = host.upstream.call(LOOKUP_PATH, Some(json!({})), CALL_TIMEOUT).await;
        !matches!(reply, Err(CallError::Unsupported(_)))
    }
}

/// A guard that counts as one reader of a session until it is dropped.
pub struct ReaderGuard(Arc<Session>);

impl ReaderGuard {
    pub fn new(session: Arc<Session>) -> Self {
        session.readers.send_modify(|count| *count += 1);
        Self(session)
    }

    /// Moves the guard into `body`, so that it lives for as long as the client reads that.
    pub fn attach_to(self, body: Body) -> Body {
        Body::from_stream(body.into_data_stream().inspect(move |_| {
            let _held = &self;
        }))
    }
}

impl Drop for ReaderGuard {
    fn drop(&mut self) {
        self.0.readers.send_modify(|count| *count -= 1);
    }
}
