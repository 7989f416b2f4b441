//! `POST /api/embed`, and its older form `POST /api/embeddings`.

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::exchange::Exchange;
use super::failure::{Failure, unreadable_answer};
use super::request::{BodyWriter, Envelope, Fields};
use super::wire::nanoseconds;
use crate::api::app::{AppState, BufferedRequest};
use crate::api::json_bytes::last_value;
use crate::api::reply::json;
use crate::api::request::body::scan;
use crate::api::request_log::RequestLog;
use crate::base::error::Error;
use crate::blocking;
use crate::config::server::ServerKind;

/// How often inputs are cut: once for the engine's batch, and once for its context.
const MOST_CUTS: usize = 2;

/// What a request asks for.
struct Order {
    envelope: Envelope,
    inputs: Vec<Input>,
    may_truncate: bool,
    /// How many numbers of each vector are kept. 0 keeps all.
    dimensions: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Input {
    Text(String),
    /// What is left of a text that was too long.
    Tokens(Vec<u32>),
}

/// The reply of `/v1/embeddings`.
#[derive(Deserialize)]
struct Embeddings {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// The reply of `/api/embed`.
#[derive(Default, Serialize)]
struct EmbedReply {
    model: String,
    embeddings: Vec<Vec<f32>>,
    total_duration: u64,
    load_duration: u64,
    prompt_eval_count: u64,
}

/// `POST /api/embed`: a vector of unit length for each input.
pub async fn embed(
    State(app): AppState,
    Extension(request_log): Extension<RequestLog>,
    request: BufferedRequest,
) -> Result<Response, Failure> {
    let order = scan(&request.body, |body| Order::read(body, "input")).await?;
    let exchange = Exchange::open(app, request, &order.envelope, request_log).await?;
    let mut reply = EmbedReply { model: order.envelope.model.clone(), ..EmbedReply::default() };
    if order.inputs.is_empty() {
        exchange.load_or_unload().await?;
        return Ok(json(&reply));
    }
    let (count, dimensions) = (order.inputs.len(), order.dimensions);
    let answer = order.ask(&exchange).await?;
    let (wait_ms, total_ms) = exchange.wait_and_total_ms();
    reply.load_duration = nanoseconds(wait_ms);
    reply.total_duration = nanoseconds(total_ms);
    let render = move || {
        reply.prompt_eval_count = last_value(&answer, "prompt_tokens").unwrap_or(0);
        reply.embeddings = vectors_in(&answer, count)?;
        for vector in &mut reply.embeddings {
            if dimensions > 0 {
                vector.truncate(dimensions);
            }
            normalise(vector);
        }
        Ok(json(&reply))
    };
    // Fractions are slow to read and to write.
    blocking::compute(render).await
}

/// `POST /api/embeddings`: the vector of one prompt, as the model gives it.
pub async fn embed_one(
    State(app): AppState,
    Extension(request_log): Extension<RequestLog>,
    request: BufferedRequest,
) -> Result<Response, Failure> {
    #[derive(Serialize)]
    struct Reply {
        embedding: Vec<f32>,
    }

    let order = scan(&request.body, |body| Order::read(body, "prompt")).await?;
    let exchange = Exchange::open(app, request, &order.envelope, request_log).await?;
    if order.inputs.is_empty() {
        exchange.load_or_unload().await?;
        return Ok(json(&Reply { embedding: Vec::new() }));
    }
    let answer = order.ask(&exchange).await?;
    let embedding = scan(&answer, |answer| vectors_in(answer, 1)).await?.concat();
    Ok(json(&Reply { embedding }))
}

impl Order {
    /// Reads a body whose texts are under `key`. Only `input` may be a list.
    fn read(body: &[u8], key: &str) -> Result<Self, Error> {
        let request = Fields::of_body(body, &[key, "truncate", "dimensions"])?;
        let is_list =
            request.get::<&RawValue>(key)?.is_some_and(|json| json.get().starts_with('['));
        let texts: Vec<String> = if is_list && key == "input" {
            request.list(key)?
        } else {
            request.get::<String>(key)?.into_iter().filter(|text| !text.is_empty()).collect()
        };
        Ok(Self {
            envelope: request.envelope()?,
            inputs: texts.into_iter().map(Input::Text).collect(),
            may_truncate: request.get("truncate")?.unwrap_or(true),
            dimensions: request.get("dimensions")?.unwrap_or(0),
        })
    }

    /// Gets the engine's answer. If an input is too long for it, all are cut to fit and sent again.
    async fn ask(mut self, exchange: &Exchange) -> Result<Bytes, Failure> {
        let is_llama_server = exchange.entry.kind() == ServerKind::Llama;
        let mut cuts = 0;
        loop {
            let write = move || (self.to_body(is_llama_server), self);
            let body;
            (body, self) = blocking::compute(write).await;
            let failure = match exchange.send("/v1/embeddings", body).await {
                Ok(response) => return Ok(exchange.receive(response).await?),
                Err(failure) => failure,
            };
            let may_cut = self.may_truncate && cuts < MOST_CUTS;
            let (Some(overflow), true) = (failure.overflow(), may_cut) else {
                return Err(failure);
            };
            cuts += 1;
            for input in &mut self.inputs {
                input.cut(overflow.room as usize, &self.envelope.model, exchange).await?;
            }
        }
    }

    fn to_body(&self, is_llama_server: bool) -> Vec<u8> {
        let mut body = BodyWriter::new(&self.envelope.model, 0);
        body.add("input", &self.inputs);
        if is_llama_server {
            // It would normalise them, which only `/api/embed` wants, and only after its cut.
            body.add("embd_normalize", &-1);
        }
        body.finish()
    }
}

impl Input {
    /// Leaves at most `room` tokens: the first ones and the last, since many models end their input
    /// with a token of their own.
    async fn cut(&mut self, room: usize, model: &str, exchange: &Exchange) -> Result<(), Failure> {
        /// The most tokens that a model adds to a text. The others take at least a byte each.
        const ADDED_TOKENS: usize = 4;

        if let Self::Text(text) = self
            && text.len() + ADDED_TOKENS > room
        {
            let mut body = BodyWriter::new(model, text.len());
            body.add("content", text);
            body.add("add_special", &true);
            let answer = exchange.receive(exchange.send("/tokenize", body.finish()).await?).await?;
            let tokens = scan(&answer, |answer| last_value(answer, "tokens")).await;
            *self = Self::Tokens(tokens.ok_or_else(|| unreadable_answer("it has no `tokens`"))?);
        }
        if let Self::Tokens(tokens) = self
            && tokens.len() > room
        {
            tokens.drain(room.saturating_sub(1)..tokens.len() - 1);
        }
        Ok(())
    }
}

/// The vectors in an engine's answer, in the order of the `count` inputs.
fn vectors_in(answer: &[u8], count: usize) -> Result<Vec<Vec<f32>>, Error> {
    let Embeddings { mut data } = serde_json::from_slice(answer).map_err(unreadable_answer)?;
    if data.len() != count {
        return Err(unreadable_answer(format!("it has {} vectors for {count} inputs", data.len())));
    }
    data.sort_by_key(|each| each.index);
    Ok(data.into_iter().map(|each| each.embedding).collect())
}

fn normalise(vector: &mut [f32]) {
    let length = vector.iter().map(|number| f64::from(*number).powi(2)).sum::<f64>().sqrt();
    if length > 0.0 {
        for number in vector {
            *number = (f64::from(*number) / length) as f32;
        }
    }
}
