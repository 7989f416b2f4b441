//! Counters of one server's requests, which the watchdog reads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// How many requests wait for a server, and how often it has produced output.
#[derive(Debug, Default)]
pub struct Traffic {
    waiting: AtomicU64,
    answers: AtomicU64,
}

/// Counts one request as waiting for the server, until it is dropped.
pub struct WaitGuard(Arc<Traffic>);

impl Traffic {
    pub fn start_waiting(self: &Arc<Self>) -> WaitGuard {
        self.waiting.fetch_add(1, Relaxed);
        WaitGuard(self.clone())
    }

    /// Counts a response, or a piece of one, as a sign of life.
    pub fn note_answer(&self) {
        self.answers.fetch_add(1, Relaxed);
    }

    /// The requests that wait for the server now.
    pub fn waiting(&self) -> u64 {
        self.waiting.load(Relaxed)
    }

    /// The signs of life so far.
    pub fn answers(&self) -> u64 {
        self.answers.load(Relaxed)
    }
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}
