//! The engine's answer on its way to the client.
//!
//! The answer is read at the engine's pace, not the client's. So the slot and the lease are free
//! as soon as the engine is, however slowly the client reads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::{Body, HttpBody};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use tokio::sync::mpsc;

use super::backlog::{Backlog, LARGEST_BACKLOG};
use super::chunks::WholeEvents;
use super::rename::Rename;
use super::reply_summary::ReplySummary;
use crate::api::admin::history::RequestLog;
use crate::api::dialect::{Dialect, sse};
use crate::api::request::budget::{Account, guarded};
use crate::backend::exchange::UpstreamBody;
use crate::backend::llama::warm::slot_manager::SlotGuard;
use crate::backend::upstream::Upstream;
use crate::base::error::Error;
use crate::gateway::handle::Lease;

/// A reply of this size is taken whole however full the budget is.
const SMALL_REPLY: usize = 64 << 10;

/// A lease that a resumed stream can hold too.
pub type SharedLease = Arc<Mutex<Lease>>;

/// What a request holds while the engine works on it. The fields are released in their order: the
/// visit ends before the lease, so that a stop which follows finds it in the keeper's book.
pub struct RequestGuards {
    pub visit: Option<SlotGuard>,
    /// `None` for the replay of a generation that has ended.
    pub lease: Option<SharedLease>,
    /// `None` for the replay of a resumable stream, which is no request of its own.
    pub request_log: Option<RequestLog>,
}

pub fn lock(lease: &SharedLease) -> MutexGuard<'_, Lease> {
    lease.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where an answer comes from, and how it is to be passed on.
pub struct Source {
    pub upstream: Upstream,
    pub dialect: Dialect,
    pub rename: Option<Rename>,
    pub account: Account,
}

pub fn is_stream(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
}

/// A reply that is no stream is taken whole first if there is room, so that an engine that dies
/// halfway through it gives a proper error.
pub async fn relay(
    response: Response<UpstreamBody>,
    source: Source,
    mut guard: RequestGuards,
) -> Result<Response, Error> {
    let (mut parts, answer) = response.into_parts();
    let is_stream = is_stream(&parts.headers);
    // There may be an error event to add, or a name to change.
    parts.headers.remove(CONTENT_LENGTH);
    if parts.status.is_client_error()
        && let Some(visit) = &mut guard.visit
    {
        visit.refused();
    }
    let length = answer.size_hint().exact().map_or(usize::MAX, |length| length as usize);
    let fits = length <= SMALL_REPLY
        || (length <= LARGEST_BACKLOG && source.account.has_room_for_reply(length));
    let relay = Relay {
        status: parts.status,
        answer,
        source,
        guard,
        events: is_stream.then(WholeEvents::default),
        digest: ReplySummary::default(),
        has_ended: false,
    };
    if !is_stream && fits {
        return Ok(Response::from_parts(parts, Body::from(relay.whole(length).await?)));
    }
    let (client, chunks) = mpsc::channel(1);
    tokio::spawn(relay.pump(client));
    Ok(Response::from_parts(parts, body_of(chunks)))
}

/// A body that is fed by a task.
pub fn body_of<E>(mut chunks: mpsc::Receiver<Result<Bytes, E>>) -> Body
where
    E: std::error::Error + Send + Sync + 'static,
{
    Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context)))
}

struct Relay {
    status: StatusCode,
    answer: UpstreamBody,
    source: Source,
    guard: RequestGuards,
    /// `None` for a reply that is no stream of events.
    events: Option<WholeEvents>,
    digest: ReplySummary,
    has_ended: bool,
}

impl Relay {
    async fn whole(mut self, length: usize) -> Result<Bytes, Error> {
        let reservation = self.source.account.count(length);
        let mut body = Vec::with_capacity(length);
        while let Some(chunk) = self.answer.chunk().await {
            match chunk {
                Ok(chunk) => body.extend_from_slice(&chunk),
                Err(_) => return Err(self.failure().await),
            }
            self.answer.note_work();
        }
        let body = Bytes::from(body);
        self.digest.push(&body);
        self.has_ended = true;
        // With the receipt, so that the request is logged after its answer is out.
        Ok(guarded(self.renamed(body), (reservation, self.guard.request_log.clone())))
    }

    /// Reads the answer into a backlog, and passes that on as the client takes it.
    /// If the client leaves, the connection to the engine is closed.
    async fn pump(mut self, client: mpsc::Sender<hyper::Result<Bytes>>) {
        let mut backlog = Backlog::new(self.source.account.clone());
        let error = loop {
            tokio::select! {
                biased;
                () = client.closed() => return,
                Ok(permit) = client.reserve(), if !backlog.is_empty() => {
                    permit.send(Ok(backlog.pop().unwrap_or_default()));
                }
                chunk = self.answer.chunk(), if backlog.has_room() => match chunk {
                    Some(Ok(chunk)) => backlog.push(&self.pass(chunk)),
                    Some(Err(error)) => break Some(error),
                    None => break None,
                },
            }
        };
        let last = self.last_chunk(error).await;
        let _receipt = self.guard.request_log.clone();
        drop(self);
        let rest = std::iter::from_fn(|| backlog.pop().map(Ok));
        for chunk in rest.chain([last]) {
            if client.send(chunk).await.is_err() {
                return;
            }
        }
    }

    /// Notes a chunk, and returns what is ready for the client.
    fn pass(&mut self, chunk: Bytes) -> Bytes {
        let ready = match &mut self.events {
            Some(events) => events.push(chunk),
            None => chunk,
        };
        if self.events.is_none() || sse::has_output(&ready) {
            self.answer.note_work();
            self.digest.push(&ready);
        }
        self.renamed(ready)
    }

    /// A broken stream ends in an error event. Any other body can only be cut, which clients notice.
    async fn last_chunk(&mut self, error: Option<hyper::Error>) -> hyper::Result<Bytes> {
        let Some(error) = error else {
            self.has_ended = true;
            let rest = self.events.as_mut().map(WholeEvents::rest).unwrap_or_default();
            self.digest.push(&rest);
            return Ok(self.renamed(rest));
        };
        let problem = self.failure().await;
        match &self.events {
            Some(events) => Ok(events.apart(self.source.dialect.event(&problem))),
            None => Err(error),
        }
    }

    fn renamed(&self, json: Bytes) -> Bytes {
        match &self.source.rename {
            Some(rename) => rename.apply(json),
            None => json,
        }
    }

    /// Why the answer has broken off.
    async fn failure(&mut self) -> Error {
        let ending = self.source.upstream.ending().await;
        let error = ending
            .unwrap_or_else(|| Error::retryable("the engine broke off its answer", "try again"));
        if let Some(request_log) = &self.guard.request_log {
            request_log.failed(&error);
        }
        error
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let RequestGuards { visit, lease: Some(lease), request_log: Some(request_log) } =
            &mut self.guard
        else {
            return;
        };
        // A client may hang up on a stream's last event.
        let is_whole = self.has_ended || self.digest.has_last_event();
        let (timings, has_called_tool) = if is_whole { self.digest.read() } else { (None, false) };
        let first_token = if self.events.is_some() { self.digest.began() } else { None };
        request_log.timed(timings.or_else(|| self.digest.usage()), first_token);
        if !is_whole {
            return;
        }
        request_log.answered(self.status);
        lock(lease).mark_answered(timings, has_called_tool);
        if let Some((visit, timings)) = visit.as_mut().zip(timings) {
            visit.answered(timings);
        }
    }
}
