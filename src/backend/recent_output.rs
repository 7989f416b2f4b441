//! The engines' latest output, for whoever asks to see it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use crate::base::ids::ProcessKey;

const KEPT_LINES: usize = 2000;

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub model: ProcessKey,
    pub text: String,
}

#[derive(Debug, Default)]
struct Lines {
    kept: VecDeque<Line>,
    total: u64,
}

#[derive(Clone, Debug, Default)]
pub struct RecentOutput(Arc<Mutex<Lines>>);

impl RecentOutput {
    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds each line of a message.
    pub fn push(&self, message: Line) {
        let mut lines = self.lines();
        for text in message.text.lines() {
            if lines.kept.len() == KEPT_LINES {
                lines.kept.pop_front();
            }
            lines.kept.push_back(Line { model: message.model.clone(), text: text.to_owned() });
            lines.total += 1;
        }
    }

    /// The lines after the first `seen`, and how many there have been. A count from an earlier run
    /// may be too high, and then gets all.
    pub fn after(&self, seen: u64) -> (Vec<Line>, u64) {
        let lines = self.lines();
        let new = lines.total.checked_sub(seen).unwrap_or(u64::MAX);
        let old = lines.kept.len().saturating_sub(usize::try_from(new).unwrap_or(usize::MAX));
        (lines.kept.range(old..).cloned().collect(), lines.total)
    }
}
