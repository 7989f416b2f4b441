//! The log of requests. Each ends as a line in the log, in the metrics, and in the recent list.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tracing::info;

use super::admin::request_metrics::RequestMetrics;
use super::reply::status_of;
use super::types::status::RequestRecord;
use crate::base::diagnostic::shorten;
use crate::base::error::{Error, Subject};
use crate::base::ids::ModelName;
use crate::base::usage::TokenUsage;
use crate::platform::clock::unix_seconds;

const KEPT_REQUESTS: usize = 100;
/// The status of a request whose client left before its answer. The number is nginx's.
const CLIENT_LEFT: u16 = 499;

/// The latest requests that have ended, and the metrics of all.
#[derive(Default)]
pub struct RequestHistory {
    recent: Mutex<VecDeque<RequestRecord>>,
    pub metrics: RequestMetrics,
}

impl RequestHistory {
    /// Starts the log of a request that has just arrived.
    pub fn start(self: &Arc<Self>, request: &Request) -> RequestLog {
        RequestLog::new(request, Some(self.clone()))
    }

    /// Starts the log of a POST. Other requests get none, because clients poll with GETs.
    pub fn start_if_post(self: &Arc<Self>, request: &Request) -> Option<RequestLog> {
        (request.method() == Method::POST).then(|| self.start(request))
    }

    /// The latest requests, in the order in which they ended.
    pub fn recent(&self) -> Vec<RequestRecord> {
        self.recent.lock().iter().cloned().collect()
    }

    fn finish(&self, method: &Method, record: RequestRecord) {
        info!(target: "request", "{method} {record}");
        self.metrics.count(&record);
        let mut recent = self.recent.lock();
        if recent.len() == KEPT_REQUESTS {
            recent.pop_front();
        }
        recent.push_back(record);
    }
}

/// A handle to the record of a request that is under way. The request is logged when the last
/// clone is dropped, and so exactly once, however it ends.
#[derive(Clone)]
pub struct RequestLog(Arc<PendingRecord>);

/// A record that adds itself to the history when it is dropped.
struct PendingRecord {
    record: Mutex<RequestRecord>,
    method: Method,
    arrival: Instant,
    /// `None` for a request that is not recorded.
    history: Option<Arc<RequestHistory>>,
}

impl PendingRecord {
    /// The milliseconds from the request's arrival to `moment`.
    fn millis_at(&self, moment: Instant) -> f64 {
        moment.saturating_duration_since(self.arrival).as_micros() as f64 / 1000.0
    }
}

impl Drop for PendingRecord {
    fn drop(&mut self) {
        let mut record = std::mem::take(self.record.get_mut());
        record.total_ms = self.millis_at(Instant::now());
        if let Some(history) = &self.history {
            history.finish(&self.method, record);
        }
    }
}

impl RequestLog {
    fn new(request: &Request, history: Option<Arc<RequestHistory>>) -> Self {
        let record = RequestRecord {
            at: unix_seconds(),
            path: shorten(request.uri().path()),
            status: CLIENT_LEFT,
            ..RequestRecord::default()
        };
        Self(Arc::new(PendingRecord {
            record: Mutex::new(record),
            method: request.method().clone(),
            arrival: Instant::now(),
            history,
        }))
    }

    /// A log that goes nowhere, for a request that is not worth a line.
    pub fn unrecorded(request: &Request) -> Self {
        Self::new(request, None)
    }

    pub fn set_model(&self, model: &ModelName) {
        self.0.record.lock().model = model.clone();
    }

    /// Notes that the wait for the model is over.
    pub fn mark_sent_to_engine(&self) {
        self.0.record.lock().wait_ms = Some(self.0.millis_at(Instant::now()));
    }

    /// Forgets the outcome, because the request goes to the engine once more.
    pub fn reopen(&self) {
        let mut record = self.0.record.lock();
        record.status = CLIENT_LEFT;
        record.error = None;
    }

    /// How long the request has waited for its model. `None` while it still does.
    pub fn wait_ms(&self) -> Option<f64> {
        self.0.record.lock().wait_ms
    }

    pub fn set_status(&self, status: StatusCode) {
        self.0.record.lock().status = status.as_u16();
    }

    /// Notes an error, and its status.
    pub fn set_error(&self, error: &Error) {
        let mut record = self.0.record.lock();
        record.status = status_of(error).as_u16();
        record.error = Some(error.summary());
        if let Some(Subject::Model(name)) = &error.subject
            && record.model.is_empty()
        {
            record.named = Some(shorten(name));
        }
    }

    /// Notes the kind of error that the server's own `body` names. Its message is left out, since
    /// that may quote the prompt.
    pub fn set_upstream_error(&self, body: &[u8]) {
        const LARGEST_ERROR: usize = 16 << 10;
        let body = &body[..body.len().min(LARGEST_ERROR)];
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_a_word = |kind: &&str| kind.chars().all(|each| each.is_alphabetic() || each == '_');
        let cause = match reply["error"]["type"].as_str().filter(is_a_word) {
            Some("exceed_context_size_error") => "the prompt exceeds the context".to_owned(),
            Some(kind) => format!("the server answered with its own {}", shorten(kind)),
            None => "the server answered with an error of its own".to_owned(),
        };
        self.0.record.lock().error = Some(cause);
    }

    /// Notes the tokens and the speeds. `first_event` is `None` for a reply that is not a stream,
    /// whose first token is then dated back from the time that generating took.
    pub fn set_usage(&self, usage: Option<TokenUsage>, first_event: Option<Instant>) {
        let mut record = self.0.record.lock();
        record.first_token_ms = first_event.map(|moment| self.0.millis_at(moment));
        let Some(usage) = usage else {
            return;
        };
        if first_event.is_none() && usage.generation_ms > 0.0 {
            let now_ms = self.0.millis_at(Instant::now());
            record.first_token_ms = Some((now_ms - usage.generation_ms).max(0.0));
        }
        record.prompt_tokens = Some(usage.reused_tokens.saturating_add(usage.read_tokens));
        record.reused_tokens = Some(usage.reused_tokens);
        record.generated_tokens = Some(usage.generated_tokens);
        record.prompt_tps = tokens_per_second(usage.read_tokens, usage.prompt_ms);
        record.generation_tps = tokens_per_second(usage.generated_tokens, usage.generation_ms);
    }
}

/// Notes the model that an order to the gateway names, if the request has a log.
pub fn note_name(request: &Parts, name: &str) {
    if let Some(RequestLog(pending)) = request.extensions.get() {
        pending.record.lock().named = Some(shorten(name));
    }
}

/// A speed, if there are enough tokens to tell one.
fn tokens_per_second(tokens: u64, millis: f64) -> Option<f64> {
    (tokens > 1 && millis > 0.0).then(|| tokens as f64 * 1000.0 / millis)
}

/// Prints the line in the log, from the path on.
impl fmt::Display for RequestRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.path, self.status)?;
        if !self.model.is_empty() {
            write!(formatter, " model={}", self.model)?;
        }
        let times = [
            ("wait", self.wait_ms),
            ("first_token", self.first_token_ms),
            ("total", Some(self.total_ms)),
        ];
        for (name, millis) in times {
            if let Some(millis) = millis {
                write!(formatter, " {name}={}ms", millis.round() as u64)?;
            }
        }
        let counts = [
            ("prompt", self.prompt_tokens),
            ("reused", self.reused_tokens),
            ("generated", self.generated_tokens),
        ];
        for (name, tokens) in counts {
            if let Some(tokens) = tokens {
                write!(formatter, " {name}={tokens}")?;
            }
        }
        if let Some(cause) = &self.error {
            // Quoted, since it may hold a name that the client has made up.
            write!(formatter, " error={cause:?}")?;
        }
        Ok(())
    }
}
