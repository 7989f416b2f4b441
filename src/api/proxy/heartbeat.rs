//! Keeping a client's stream alive while its model waits, loads or reads the prompt.

use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};

use crate::api::dialect::{ClientStream, Dialect, sse};
use crate::base::error::Error;

/// The silence after which a heartbeat is sent. The docs promise five seconds, so one is spare.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(4);
/// The most that is read of an engine's error, to make an event of it.
const LARGEST_ERROR: usize = 1 << 20;

type Events = BoxStream<'static, Result<Bytes, axum::Error>>;

/// The settings of one request's heartbeats.
pub struct Heartbeat {
    pub dialect: Dialect,
    /// When the first heartbeat is due. `None` for a request that gets none.
    pub first_due: Option<Instant>,
    /// Whether the client is OpenCode, which needs some errors in a form of its own.
    pub is_for_opencode: bool,
}

impl Heartbeat {
    /// Waits for `answer` until the first heartbeat is due, so that a quick answer or error keeps
    /// its own status. After that it starts a stream with status 200, in which an error is an event.
    pub async fn wrap(
        self,
        answer: impl Future<Output = Result<Response, Error>> + Send + 'static,
    ) -> Result<Response, Error> {
        let mut answer = answer.boxed();
        if let Some(outcome) = until(self.first_due, &mut answer).await {
            return Ok(self.wrap_response(outcome?));
        }
        let interleaver = Interleaver::new(&self);
        let events = stream::once(async move { self.events_of(answer.await).await }).flatten();
        let headers = [
            (CONTENT_TYPE.as_str(), sse::MEDIA_TYPE),
            (CACHE_CONTROL.as_str(), "no-cache"),
            // Otherwise nginx would hold the heartbeats back.
            ("x-accel-buffering", "no"),
        ];
        Ok((headers, interleaver.interleave(events.boxed())).into_response())
    }

    /// Adds heartbeats to a response that has begun, if it is a stream. Even without heartbeats,
    /// its events pass through the dialect's [`ClientStream`].
    pub fn wrap_response(&self, response: Response) -> Response {
        if !sse::is_stream(response.headers()) {
            return response;
        }
        response.map(|body| Interleaver::new(self).interleave(body.into_data_stream().boxed()))
    }

    /// The events of an answer that came after the first heartbeat: its own, or one error event.
    async fn events_of(&self, outcome: Result<Response, Error>) -> Events {
        let event = match outcome {
            Ok(response) if sse::is_stream(response.headers()) => {
                return response.into_body().into_data_stream().boxed();
            }
            Ok(response) => {
                let status = response.status();
                let body = axum::body::to_bytes(response.into_body(), LARGEST_ERROR).await;
                let body = body.unwrap_or_default();
                self.dialect.engine_error_event(status, &body, self.is_for_opencode)
            }
            Err(error) => self.dialect.error_event(&error),
        };
        stream::iter([Ok(event)]).boxed()
    }
}

/// Awaits `future`, or returns `None` if the deadline comes first.
async fn until<T>(deadline: Option<Instant>, future: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, future).await.ok(),
        None => Some(future.await),
    }
}

/// Puts heartbeats into the silences of one stream.
struct Interleaver {
    client: ClientStream,
    /// When the next heartbeat is due.
    due: Option<Instant>,
    /// Whether the client has part of an event, which a heartbeat would corrupt.
    is_inside_event: bool,
}

impl Interleaver {
    fn new(heartbeat: &Heartbeat) -> Self {
        Self {
            client: heartbeat.dialect.client_stream(),
            due: heartbeat.first_due,
            is_inside_event: false,
        }
    }

    fn interleave(self, events: Events) -> Body {
        Body::from_stream(stream::unfold((self, events), |(mut state, mut events)| async {
            let chunk = match until(state.due, events.next()).await {
                Some(chunk) => chunk?.map(|chunk| state.on_chunk(chunk)),
                None => Ok(state.on_silence()),
            };
            Some((chunk, (state, events)))
        }))
    }

    fn postpone(&mut self) {
        self.due = self.due.map(|due| due.max(Instant::now() + HEARTBEAT_INTERVAL));
    }

    fn on_silence(&mut self) -> Bytes {
        self.postpone();
        if self.is_inside_event { Bytes::new() } else { self.client.heartbeat() }
    }

    fn on_chunk(&mut self, chunk: Bytes) -> Bytes {
        // The engine's pings are comments, which some clients do not take for a sign of life.
        if !sse::is_comment(&chunk) {
            self.postpone();
        }
        if !chunk.is_empty() {
            self.is_inside_event = !sse::ends_event(&chunk);
        }
        self.client.map_events(chunk)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const DELAY: Duration = Duration::from_secs(10);
    const EVENT: &str = "data: {}\n\n";
    const HEARTBEAT: &str = ": keep-alive\n\n";

    /// Each chunk that a client gets, with its second, if `outcome` takes `seconds` to come.
    async fn received(
        seconds: u64,
        outcome: Result<Response, Error>,
    ) -> Result<Vec<(u64, String)>, Error> {
        let start = Instant::now();
        let first_due = Some(start + DELAY);
        let heartbeat = Heartbeat { dialect: Dialect::OpenAi, first_due, is_for_opencode: false };
        let answer = sleep(Duration::from_secs(seconds)).map(|()| outcome);
        let chunks = heartbeat.wrap(answer).await?.into_body().into_data_stream();
        let timed = chunks.map(|chunk| {
            (start.elapsed().as_secs(), String::from_utf8(chunk.unwrap().into()).unwrap())
        });
        Ok(timed.collect().await)
    }

    fn one_event() -> Result<Response, Error> {
        Ok(([(CONTENT_TYPE, sse::MEDIA_TYPE)], EVENT).into_response())
    }

    #[tokio::test(start_paused = true)]
    async fn no_heartbeat_comes_before_the_delay() {
        assert_eq!(received(9, one_event()).await.unwrap(), [(9, EVENT.into())]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_heartbeat_comes_after_the_delay_and_then_at_each_interval() {
        let expected = [(10, HEARTBEAT.into()), (14, HEARTBEAT.into()), (15, EVENT.into())];
        assert_eq!(received(15, one_event()).await.unwrap(), expected);
    }

    #[tokio::test(start_paused = true)]
    async fn an_error_becomes_an_event_only_after_a_heartbeat() {
        let error = Error::retryable("it crashed", "try again");
        assert_eq!(received(9, Err(error.clone())).await, Err(error.clone()));
        let event = String::from_utf8(Dialect::OpenAi.error_event(&error).into()).unwrap();
        assert_eq!(received(11, Err(error)).await.unwrap(), [(10, HEARTBEAT.into()), (11, event)]);
    }
}
