//! The one step in which every request ends: a line in the log, the metrics, and the recent list.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use serde::Serialize;
use tracing::info;

use super::metrics::RequestMetrics;
use crate::api::dialect::status_of;
use crate::api::proxy::capability::Capabilities;
use crate::api::proxy::resumable::Sessions;
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::base::usage::TokenUsage;
use crate::state::store::unix_seconds;

const KEPT_REQUESTS: usize = 100;
/// As nginx has it.
const CLIENT_LEFT: u16 = 499;

/// Nothing of a prompt or an answer but their lengths.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RequestRecord {
    at: f64,
    /// Empty if it was refused before its model was known.
    pub model: ModelName,
    #[serde(skip)]
    method: Method,
    path: String,
    pub status: u16,
    pub wait_ms: Option<f64>,
    pub first_token_ms: Option<f64>,
    pub total_ms: f64,
    /// Those reused too.
    pub prompt_tokens: Option<u64>,
    pub reused_tokens: Option<u64>,
    pub generated_tokens: Option<u64>,
    prompt_tps: Option<f64>,
    generation_tps: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// What the gateway remembers of earlier requests.
#[derive(Default)]
pub struct History {
    recent: Mutex<VecDeque<RequestRecord>>,
    pub metrics: RequestMetrics,
    pub sessions: Sessions,
    pub capabilities: Capabilities,
}

impl History {
    pub fn open(self: &Arc<Self>, request: &Request) -> RequestLog {
        let row = RequestRecord {
            at: unix_seconds(),
            method: request.method().clone(),
            path: shorten(request.uri().path()),
            status: CLIENT_LEFT,
            ..RequestRecord::default()
        };
        RequestLog(Arc::new(Open {
            row: row.into(),
            arrival: Instant::now(),
            history: self.clone(),
        }))
    }

    /// In the order in which they ended.
    pub fn recent(&self) -> VecDeque<RequestRecord> {
        lock(&self.recent).clone()
    }

    fn close(&self, row: RequestRecord) {
        info!(target: "request", "{row}");
        self.metrics.count(&row);
        let mut recent = lock(&self.recent);
        if recent.len() == KEPT_REQUESTS {
            recent.pop_front();
        }
        recent.push_back(row);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The request is closed when the last copy is dropped, so however it ends.
#[derive(Clone)]
pub struct RequestLog(Arc<Open>);

struct Open {
    row: Mutex<RequestRecord>,
    arrival: Instant,
    history: Arc<History>,
}

impl Open {
    fn millis_at(&self, moment: Instant) -> f64 {
        moment.saturating_duration_since(self.arrival).as_micros() as f64 / 1000.0
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let row = std::mem::take(&mut *lock(&self.row));
        self.history.close(RequestRecord { total_ms: self.millis_at(Instant::now()), ..row });
    }
}

impl RequestLog {
    pub fn is_for(&self, model: &ModelName) {
        lock(&self.0.row).model = model.clone();
    }

    pub fn sent_to_engine(&self) {
        lock(&self.0.row).wait_ms = Some(self.0.millis_at(Instant::now()));
    }

    pub fn answered(&self, status: StatusCode) {
        lock(&self.0.row).status = status.as_u16();
    }

    pub fn failed(&self, error: &Error) {
        let mut row = lock(&self.0.row);
        (row.status, row.error) = (status_of(error).as_u16(), Some(error.summary()));
    }

    /// `first_event` is `None` for a reply that is no stream.
    pub fn timed(&self, timings: Option<TokenUsage>, first_event: Option<Instant>) {
        let mut row = lock(&self.0.row);
        row.first_token_ms = first_event.map(|moment| self.0.millis_at(moment));
        let Some(TokenUsage {
            reused_tokens,
            read_tokens,
            prompt_ms,
            generated_tokens,
            generation_ms,
            ..
        }) = timings
        else {
            return;
        };
        let speed =
            |tokens: u64, ms: f64| (tokens > 1 && ms > 0.0).then(|| tokens as f64 * 1000.0 / ms);
        let before_generating = || (self.0.millis_at(Instant::now()) - generation_ms).max(0.0);
        row.first_token_ms = row.first_token_ms.or((generation_ms > 0.0).then(before_generating));
        (row.prompt_tokens, row.reused_tokens) =
            (Some(reused_tokens.saturating_add(read_tokens)), Some(reused_tokens));
        row.generated_tokens = Some(generated_tokens);
        (row.prompt_tps, row.generation_tps) =
            (speed(read_tokens, prompt_ms), speed(generated_tokens, generation_ms));
    }
}

impl fmt::Display for RequestRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.method, self.path, self.status)?;
        if !self.model.is_empty() {
            write!(f, " model={}", self.model)?;
        }
        let times = [
            ("wait", self.wait_ms),
            ("first_token", self.first_token_ms),
            ("total", Some(self.total_ms)),
        ];
        for (name, ms) in times.into_iter().filter_map(|(name, ms)| Some((name, ms?))) {
            write!(f, " {name}={}ms", ms.round() as u64)?;
        }
        let counts = [
            ("prompt", self.prompt_tokens),
            ("reused", self.reused_tokens),
            ("generated", self.generated_tokens),
        ];
        for (name, tokens) in counts.into_iter().filter_map(|(name, tokens)| Some((name, tokens?)))
        {
            write!(f, " {name}={tokens}")?;
        }
        // Quoted, since it may hold a name that the client has made up.
        self.error.as_ref().map_or(Ok(()), |cause| write!(f, " error={cause:?}"))
    }
}
