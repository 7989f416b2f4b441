//! `POST /api/chat` and `POST /api/generate`.

use std::time::Duration;

use axum::Extension;
use axum::body::BodyDataStream;
use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::answer::{Answer, Chunk};
use super::exchange::Exchange;
use super::failure::{Failure, Overflow, unreadable_answer};
use super::options::add_any_object;
use super::translation::{Endpoint, Translation, Weights, translate};
use super::wire::{self, line};
use crate::api::app::{AppState, BufferedRequest};
use crate::api::dialect::ollama::error_body;
use crate::api::dialect::{openai, sse};
use crate::api::reply::json;
use crate::api::request::body::scan;
use crate::api::request_log::RequestLog;

/// How often old messages are dropped for one request. Once is usually enough.
const MOST_SHORTENINGS: u32 = 4;
/// The silence after which a client hears that the engine still writes a call of a tool.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);
/// The most that is held of one event.
const LARGEST_EVENT: usize = 16 << 20;

pub async fn chat(
    app: AppState,
    Extension(request_log): Extension<RequestLog>,
    request: BufferedRequest,
) -> Result<Response, Failure> {
    respond(Endpoint::Chat, app, request, request_log).await
}

pub async fn generate(
    app: AppState,
    Extension(request_log): Extension<RequestLog>,
    request: BufferedRequest,
) -> Result<Response, Failure> {
    respond(Endpoint::Generate, app, request, request_log).await
}

async fn respond(
    endpoint: Endpoint,
    State(app): AppState,
    request: BufferedRequest,
    request_log: RequestLog,
) -> Result<Response, Failure> {
    let body = request.body.clone();
    let (envelope, translation) = scan(&body, move |body| translate(endpoint, body, 0)).await?;
    let exchange = Exchange::open(app, request, &envelope, request_log).await?;
    let mut answer = Answer::new(endpoint, envelope.model);
    let Some(translation) = translation else {
        return Ok(json(&answer.done_chunk(exchange.load_or_unload().await?)));
    };
    let mut generation =
        Generation { exchange, endpoint, body, weights: None, shortenings: 0, answer };
    let response = generation.ask(translation).await?;
    if !sse::is_stream(response.headers()) {
        let body = generation.exchange.receive(response).await?;
        let completion = scan(&body, |body| serde_json::from_slice(body)).await;
        generation.answer.read_whole(completion.map_err(unreadable_answer)?)?;
        generation.answer.complete()?;
        let chunk = generation.last_chunk();
        return Ok(if envelope.is_stream {
            wire::stream(stream::iter([line(&chunk)]))
        } else {
            json(&chunk)
        });
    }
    let events = Events {
        generation,
        chunks: response.into_body().into_data_stream(),
        last_line: Instant::now(),
    };
    if envelope.is_stream { Ok(events.into_stream()) } else { events.into_object().await }
}

/// One request, from its first translation until its answer's end.
struct Generation {
    exchange: Exchange,
    endpoint: Endpoint,
    /// The client's, from which a shorter translation can be made.
    body: Bytes,
    /// Those of the translation that was sent last.
    weights: Option<Weights>,
    shortenings: u32,
    answer: Answer,
}

impl Generation {
    /// Sends the request, and again without its oldest messages while it overflows the context.
    async fn ask(&mut self, mut translation: Translation) -> Result<Response, Failure> {
        loop {
            self.weights = translation.weights;
            self.answer.history = translation.history;
            self.answer.top_logprobs = translation.top_logprobs.unwrap_or(0);
            if translation.wants_any_object {
                add_any_object(self.exchange.entry.kind(), &mut translation.body);
            }
            match self.exchange.send(translation.path, translation.body.finish()).await {
                Ok(response) => return Ok(response),
                Err(failure) => translation = self.shorten(failure).await?,
            }
        }
    }

    /// A translation that may fit where the last has overflowed. If there is none, it fails with
    /// `failure`.
    async fn shorten(&mut self, failure: Failure) -> Result<Translation, Failure> {
        let may_retry = self.shortenings < MOST_SHORTENINGS && !self.answer.has_begun();
        let (Some(overflow), Some(weights), true) = (failure.overflow(), self.weights, may_retry)
        else {
            return Err(failure);
        };
        self.shortenings += 1;
        let endpoint = self.endpoint;
        let to_drop = weights.dropped + (weights.kept as f64 * share_to_drop(overflow)) as usize;
        let (_, shorter) = scan(&self.body, move |body| translate(endpoint, body, to_drop)).await?;
        let has_dropped_more = |shorter: &Translation| {
            shorter.weights.is_some_and(|now| now.dropped > weights.dropped)
        };
        shorter.filter(has_dropped_more).ok_or(failure)
    }

    fn last_chunk(&mut self) -> Chunk<'_> {
        let (wait_ms, total_ms) = self.exchange.wait_and_total_ms();
        self.answer.last_chunk(wait_ms, total_ms)
    }
}

/// The share of a prompt to drop. A quarter of the context is left for the answer. What goes is a
/// whole number of quarters, so that the next turns start at the same message and stay warm.
fn share_to_drop(Overflow { tokens, room }: Overflow) -> f64 {
    let (tokens, quarter) = (tokens.max(1) as f64, room.max(1) as f64 / 4.0);
    (((tokens / quarter - 3.0).ceil() * quarter) / tokens).clamp(0.0, 1.0)
}

/// An answer that comes as a stream of events.
struct Events {
    generation: Generation,
    chunks: BodyDataStream,
    /// When the client was last sent a line.
    last_line: Instant,
}

impl Events {
    /// Passes each event on as it comes. The stream ends in a chunk that is done, or in an error.
    fn into_stream(self) -> Response {
        wire::stream(stream::unfold(Some(self), async |events| {
            let mut events = events?;
            let mut lines = String::new();
            match events.write_lines(&mut lines).await {
                Ok(true) => return Some((lines, Some(events))),
                Ok(false) => {}
                Err(failure) => {
                    if let Failure::Gateway(error) = &failure {
                        events.generation.exchange.request_log.set_error(error);
                    }
                    lines += &line(&error_body(&failure));
                }
            }
            Some((lines, None))
        }))
    }

    /// Waits for all of the answer, for a client that wants no stream from a server that sends one.
    async fn into_object(mut self) -> Result<Response, Failure> {
        while let Some(events) = self.next_events().await? {
            for data in sse::split(&events).map(sse::data).filter(|data| !data.is_empty()) {
                self.generation.answer.read_event(data)?;
            }
        }
        self.generation.answer.complete()?;
        Ok(json(&self.generation.last_chunk()))
    }

    /// Waits until there is something to add to `lines`. Returns whether more will follow.
    async fn write_lines(&mut self, lines: &mut String) -> Result<bool, Failure> {
        while lines.is_empty() {
            let Some(events) = self.next_events().await? else {
                let answer = &mut self.generation.answer;
                answer.complete()?;
                if answer.has_news() {
                    *lines += &line(&answer.chunk());
                }
                *lines += &line(&self.generation.last_chunk());
                return Ok(false);
            };
            // After a heartbeat, an overflow comes as an event.
            if let Err(failure) = self.translate(&events, lines) {
                let shorter = self.generation.shorten(failure).await?;
                self.chunks = self.generation.ask(shorter).await?.into_body().into_data_stream();
            }
        }
        self.last_line = Instant::now();
        Ok(true)
    }

    fn translate(&mut self, events: &[u8], lines: &mut String) -> Result<(), Failure> {
        let answer = &mut self.generation.answer;
        for event in sse::split(events) {
            let data = sse::data(event);
            let mut is_due = event == openai::HEARTBEAT;
            if !data.is_empty() {
                let is_under_way = answer.has_begun();
                answer.read_event(data)?;
                // The gateway's heartbeats pause while the engine writes, even if that is held back.
                let is_silent = lines.is_empty() && self.last_line.elapsed() > LONGEST_SILENCE;
                is_due = answer.has_news() || (is_under_way && is_silent);
            }
            if is_due {
                *lines += &line(&answer.chunk());
            }
        }
        Ok(())
    }

    /// The next whole events, or `None` at the end. Only a very long event comes in parts.
    async fn next_events(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let mut events = Vec::new();
        while !sse::ends_event(&events) {
            let Some(chunk) = self.chunks.next().await else {
                break;
            };
            events.extend_from_slice(&chunk.map_err(unreadable_answer)?);
            if events.len() > LARGEST_EVENT {
                return Err(unreadable_answer("an event has no end").into());
            }
        }
        Ok((!events.is_empty()).then_some(events))
    }
}

#[test]
fn a_conversation_that_grows_a_little_loses_the_same_tokens() {
    let dropped = |tokens| (share_to_drop(Overflow { tokens, room: 4000 }) * tokens as f64).round();
    assert_eq!([4001, 4500, 5000, 5001].map(dropped), [2000.0, 2000.0, 2000.0, 3000.0]);
}
