//! The engine's answer on its way to the client.
//!
//! The answer is read at the engine's pace, not the client's. So the slot and the lease are free
//! as soon as the engine is, however slowly the client reads.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::backlog::{Backlog, LARGEST_BACKLOG};
use super::chunks::WholeEvents;
use super::other::reply::{ends_answer, is_opaque};
use super::other::server::OtherServer;
use super::reply_summary::{AnswerReport, ReplySummary};
use crate::api::dialect::{self, Dialect, llama_server, sse};
use crate::api::json_bytes::Rename;
use crate::api::request::budget::{Account, guarded};
use crate::api::request_log::RequestLog;
use crate::backend::exchange::UpstreamBody;
use crate::backend::llama::warm::slot_manager::SlotGuard;
use crate::backend::upstream::Upstream;
use crate::base::error::Error;
use crate::gateway::handle::Lease;

/// The size up to which a reply is read whole however full the budget is.
const SMALL_REPLY: usize = 64 << 10;

/// Why an answer has broken off, if that is known at once.
type KnownCause = Option<Box<Error>>;

/// A lease that a resumed stream can hold too.
pub type SharedLease = Arc<Mutex<Lease>>;

/// What a request holds while the engine works on it.
///
/// The fields are dropped in their order. The slot must go before the lease, so that warm return
/// has recorded the conversation before the engine can be stopped.
pub struct RequestGuards {
    /// `None` if warm return has no part in the request.
    pub slot: Option<SlotGuard>,
    /// `None` for a peer, and for the replay of a generation that has ended.
    pub lease: Option<SharedLease>,
    /// `None` for the replay of a resumable stream, which is not a request of its own.
    pub request_log: Option<RequestLog>,
}

/// Where an answer comes from, and how it is to be passed on.
pub struct RelaySettings {
    pub upstream: Upstream,
    pub dialect: Dialect,
    /// From the name that the engine reports to the section's, if they differ.
    pub rename: Option<Rename>,
    /// `None` for llama-server.
    pub other: Option<Arc<OtherServer>>,
    /// What the answer's buffers are charged to.
    pub account: Account,
}

/// Passes an engine's response on to the client. One that is not a stream is read whole first if
/// there is room, so that an engine that dies halfway through it gives a proper error.
pub async fn relay(
    response: Response<UpstreamBody>,
    settings: RelaySettings,
    mut guards: RequestGuards,
) -> Result<Response, Error> {
    let (mut parts, answer) = response.into_parts();
    let is_opaque = settings.other.is_some() && is_opaque(&parts);
    let is_stream = sse::is_stream(&parts.headers) && !is_opaque;
    let length = answer.size_hint().exact().map_or(usize::MAX, |length| length as usize);
    // The length may change: there may be an error event to add, or a name to replace. The reply
    // to a HEAD has a length and no body.
    let keeps_length = length == 0 || (is_opaque && length != usize::MAX);
    if !keeps_length {
        parts.headers.remove(CONTENT_LENGTH);
    }
    if parts.status.is_client_error()
        && let Some(slot) = &mut guards.slot
    {
        slot.refused();
    }
    let fits = length <= SMALL_REPLY
        || (length <= LARGEST_BACKLOG && settings.account.has_room_for_reply(length));
    let relay = Relay {
        status: parts.status,
        answer,
        settings,
        guards,
        events: is_stream.then(WholeEvents::default),
        summary: ReplySummary::default(),
        is_opaque,
        has_ended: false,
    };
    if !is_stream && fits && (!is_opaque || length == 0) {
        return Ok(Response::from_parts(parts, Body::from(relay.read_whole(length).await?)));
    }
    let (client, chunks) = mpsc::channel(1);
    tokio::spawn(relay.pump(client));
    Ok(Response::from_parts(parts, channel_body(chunks)))
}

/// A body whose chunks a task sends through a channel.
pub fn channel_body<E>(mut chunks: mpsc::Receiver<Result<Bytes, E>>) -> Body
where
    E: std::error::Error + Send + Sync + 'static,
{
    Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context)))
}

/// One answer that is being read. Dropping it reports how the request went, and frees the engine.
struct Relay {
    status: StatusCode,
    answer: UpstreamBody,
    settings: RelaySettings,
    guards: RequestGuards,
    /// `None` for a reply that is not a stream of events.
    events: Option<WholeEvents>,
    summary: ReplySummary,
    is_opaque: bool,
    /// Whether the engine has ended the body properly.
    has_ended: bool,
}

impl Relay {
    async fn next_chunk(&mut self) -> Option<Result<Bytes, KnownCause>> {
        let chunk = match self.settings.other.as_ref().and_then(|other| other.peer.as_ref()) {
            Some(peer) => match Box::pin(peer.watch(self.answer.chunk())).await {
                Ok(chunk) => chunk,
                Err(error) => return Some(Err(Some(Box::new(error)))),
            },
            None => self.answer.chunk().await,
        };
        Some(chunk?.map_err(|_| None))
    }

    /// Reads all of an answer that has `length` bytes.
    async fn read_whole(mut self, length: usize) -> Result<Bytes, Error> {
        let charge = self.settings.account.count(length);
        let mut body = Vec::with_capacity(length);
        while let Some(chunk) = self.next_chunk().await {
            match chunk {
                Ok(chunk) => body.extend_from_slice(&chunk),
                Err(known) => return Err(self.upstream_error(known).await),
            }
            self.answer.note_work();
        }
        if let Some(request_log) = &self.guards.request_log
            && self.status.as_u16() >= 400
        {
            request_log.set_upstream_error(&body);
        }
        if self.status.is_server_error() {
            body = llama_server::with_option_named(&body).unwrap_or(body);
        }
        let body = Bytes::from(body);
        self.summary.push(&body);
        self.has_ended = true;
        // The body holds the log, so that the request is logged after its answer is out.
        Ok(guarded(self.renamed(body), (charge, self.guards.request_log.clone())))
    }

    /// Reads the answer into a backlog, and passes that on as the client takes it.
    /// If the client leaves, the connection to the engine is closed.
    async fn pump(mut self, client: mpsc::Sender<Result<Bytes, Box<Error>>>) {
        let mut backlog = Backlog::new(self.settings.account.clone());
        let ending = loop {
            tokio::select! {
                biased;
                () = client.closed() => return,
                Ok(permit) = client.reserve(), if !backlog.is_empty() => {
                    permit.send(Ok(backlog.pop().unwrap_or_default()));
                }
                chunk = self.next_chunk(), if backlog.has_room() => match chunk {
                    Some(Ok(chunk)) => backlog.push(&self.on_chunk(chunk)),
                    Some(Err(known)) => break Err(known),
                    None => break Ok(()),
                },
            }
            // A client that knows the length stops reading with the last byte.
            if self.answer.is_end_stream() {
                break Ok(());
            }
        };
        let last = self.last_chunk(ending).await;
        // The engine is freed now, but the request is logged only when the client has all of it.
        let _request_log = self.guards.request_log.clone();
        drop(self);
        let rest = std::iter::from_fn(|| backlog.pop().map(Ok));
        for chunk in rest.chain([last]) {
            if client.send(chunk).await.is_err() {
                return;
            }
        }
    }

    /// Notes a chunk, and returns what is ready for the client.
    fn on_chunk(&mut self, chunk: Bytes) -> Bytes {
        let ready = match &mut self.events {
            Some(events) => events.push(chunk),
            None => chunk,
        };
        if self.events.is_none() || dialect::has_output(&ready) {
            self.answer.note_work();
            self.summary.push(&ready);
        }
        self.renamed(ready)
    }

    /// What follows the engine's last chunk. A broken stream ends in an error event. Any other body
    /// can only be cut off, which clients notice.
    async fn last_chunk(&mut self, ending: Result<(), KnownCause>) -> Result<Bytes, Box<Error>> {
        if ending.is_ok() && !self.lacks_last_event() {
            self.has_ended = true;
            let rest = self.events.as_mut().map(WholeEvents::take_rest).unwrap_or_default();
            self.summary.push(&rest);
            return Ok(self.renamed(rest));
        }
        // Many servers end TLS without the closing word, once they have said all.
        if self.settings.other.is_some() && self.events.is_some() && self.summary.has_last_event() {
            return Ok(Bytes::new());
        }
        let reported = self.upstream_error(ending.err().flatten()).await;
        match &self.events {
            Some(events) => Ok(events.separated(self.settings.dialect.error_event(&reported))),
            None => Err(Box::new(reported)),
        }
    }

    /// Whether another server's stream has ended in mid-answer. A proxy in front of a server that
    /// dies may end the body properly, and over HTTP/1.0 every end looks so.
    fn lacks_last_event(&self) -> bool {
        let (Some(other), Some(events)) = (&self.settings.other, &self.events) else {
            return false;
        };
        let mut tail = self.summary.last_chunks().chain([events.held()]);
        other.route.generates() && self.status.is_success() && !tail.any(ends_answer)
    }

    fn renamed(&self, json: Bytes) -> Bytes {
        match (&self.settings.rename, &self.settings.other) {
            (Some(rename), _) => rename.apply(json),
            (_, Some(other)) if !self.is_opaque => {
                let address = &self.settings.upstream.address;
                other.edit_reply(json, self.status, self.events.is_some(), address)
            }
            _ => json,
        }
    }

    /// Finds out why the answer has broken off, and logs that.
    async fn upstream_error(&mut self, known: KnownCause) -> Error {
        let cause = match known {
            Some(error) => Some(*error),
            None => self.settings.upstream.ending().await,
        };
        let error = cause.unwrap_or_else(|| match &self.settings.other {
            Some(other) => other.broke_off(),
            None => Error::retryable("the engine broke off its answer", "try again"),
        });
        if let Some(request_log) = &self.guards.request_log {
            request_log.set_error(&error);
        }
        error
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let RequestGuards { slot, lease, request_log: Some(request_log) } = &mut self.guards else {
            return;
        };
        // A client may hang up on a stream's last event, before the engine has ended the body.
        let is_complete = self.has_ended || self.summary.has_last_event();
        let report = if is_complete { self.summary.report() } else { AnswerReport::default() };
        let first_event = if self.events.is_some() { self.summary.first_chunk_at() } else { None };
        request_log.set_usage(report.usage.or_else(|| self.summary.untimed_usage()), first_event);
        if !is_complete {
            return;
        }
        request_log.set_status(self.status);
        if let Some(lease) = lease {
            lease.lock().mark_answered(report.usage, report.has_tool_call);
        }
        if let (Some(slot), Some(usage)) = (slot, report.usage) {
            slot.answered(usage);
        }
    }
}
