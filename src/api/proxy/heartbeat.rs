//! Keeping a client's stream alive while its model waits, loads or reads the prompt.

use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::relay::is_stream;
use crate::api::dialect::Dialect;
use crate::api::dialect::responses::ResponseStream;
use crate::api::dialect::sse::{self, ends_event};
use crate::base::error::Error;

/// With a second to spare, of the five that are promised.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);

type Events = BoxStream<'static, Result<Bytes, axum::Error>>;

pub struct Heartbeat {
    pub dialect: Dialect,
    /// When the first beat is due. `None` for a stream that gets none.
    pub start: Option<Instant>,
    pub is_for_opencode: bool,
}

impl Heartbeat {
    /// Until `start`, the answer's own status passes. After it, a failure is an error event.
    pub async fn accompany(
        self,
        answer: impl Future<Output = Result<Response, Error>> + Send + 'static,
    ) -> Result<Response, Error> {
        let mut answer = answer.boxed();
        if let Some(outcome) = until(self.start, &mut answer).await {
            return Ok(self.among(outcome?));
        }
        let pulse = Pulse::new(&self);
        let events = stream::once(async move { self.events_of(answer.await).await }).flatten();
        // The last is for nginx, which would hold the heartbeats back.
        let headers = [
            (CONTENT_TYPE.as_str(), "text/event-stream"),
            (CACHE_CONTROL.as_str(), "no-cache"),
            ("x-accel-buffering", "no"),
        ];
        Ok((headers, pulse.among(events.boxed())).into_response())
    }

    /// Puts heartbeats among the events of a response that has begun.
    pub fn among(&self, response: Response) -> Response {
        if !is_stream(response.headers()) {
            return response;
        }
        response.map(|body| Pulse::new(self).among(body.into_data_stream().boxed()))
    }

    async fn events_of(&self, outcome: Result<Response, Error>) -> Events {
        let event = match outcome {
            Ok(response) if is_stream(response.headers()) => {
                return response.into_body().into_data_stream().boxed();
            }
            Ok(response) => {
                let status = response.status();
                let body =
                    axum::body::to_bytes(response.into_body(), 1 << 20).await.unwrap_or_default();
                self.dialect.engine_error_event(status, &body, self.is_for_opencode)
            }
            Err(error) => self.dialect.event(&error),
        };
        stream::iter([Ok(event)]).boxed()
    }
}

/// `None` if the deadline comes first.
async fn until<T>(deadline: Option<Instant>, future: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, future).await.ok(),
        None => Some(future.await),
    }
}

/// The state of one stream's heartbeats.
struct Pulse {
    dialect: Dialect,
    due: Option<Instant>,
    is_inside_event: bool,
    response: ResponseStream,
}

impl Pulse {
    fn new(heartbeat: &Heartbeat) -> Self {
        Self {
            dialect: heartbeat.dialect,
            due: heartbeat.start,
            is_inside_event: false,
            response: ResponseStream::default(),
        }
    }

    fn among(self, events: Events) -> Body {
        Body::from_stream(stream::unfold((self, events), |(mut pulse, mut events)| async {
            let chunk = match until(pulse.due, events.next()).await {
                Some(chunk) => chunk?.map(|chunk| pulse.pass(chunk)),
                None => Ok(pulse.beat()),
            };
            Some((chunk, (pulse, events)))
        }))
    }

    fn postpone(&mut self) {
        self.due = self.due.map(|due| due.max(Instant::now() + LONGEST_SILENCE));
    }

    fn beat(&mut self) -> Bytes {
        self.postpone();
        if self.is_inside_event {
            return Bytes::new();
        }
        match self.dialect {
            Dialect::OpenAi => Bytes::from_static(b": keep-alive\n\n"),
            Dialect::Anthropic => Bytes::from_static(b"event: ping\ndata: {\"type\":\"ping\"}\n\n"),
            Dialect::Responses => self.response.beat(),
        }
    }

    fn pass(&mut self, chunk: Bytes) -> Bytes {
        // The engine's pings are comments, which some clients do not take for a sign of life.
        if !sse::is_comment(&chunk) {
            self.postpone();
        }
        if !chunk.is_empty() {
            self.is_inside_event = !ends_event(&chunk);
        }
        if self.dialect == Dialect::Responses {
            return self.response.pass(chunk);
        }
        chunk
    }
}
