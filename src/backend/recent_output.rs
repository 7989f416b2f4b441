//! The children's latest output, which `warmbunk logs` and the dashboard show.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::ids::ProcessKey;

const KEPT_LINES: usize = 2000;

/// One line of output, and the process that printed it.
#[derive(Clone, Debug)]
pub struct OutputLine {
    pub model: ProcessKey,
    pub text: String,
}

#[derive(Debug, Default)]
struct Ring {
    kept: VecDeque<OutputLine>,
    /// The lines ever added, with those that have been dropped.
    total: u64,
}

/// The last lines of all children together. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct RecentOutput(Arc<Mutex<Ring>>);

impl RecentOutput {
    /// Adds each line of `message`.
    pub fn push(&self, process: &ProcessKey, message: &str) {
        let mut ring = self.0.lock();
        for text in message.lines() {
            if ring.kept.len() == KEPT_LINES {
                ring.kept.pop_front();
            }
            ring.kept.push_back(OutputLine { model: process.clone(), text: text.to_owned() });
            ring.total += 1;
        }
    }

    /// The lines after the first `seen`, and how many there have been. A count from an earlier run
    /// of the gateway may be too high, and then gets all lines.
    pub fn after(&self, seen: u64) -> (Vec<OutputLine>, u64) {
        let ring = self.0.lock();
        let new = ring.total.checked_sub(seen).unwrap_or(u64::MAX);
        let old = ring.kept.len().saturating_sub(usize::try_from(new).unwrap_or(usize::MAX));
        (ring.kept.range(old..).cloned().collect(), ring.total)
    }
}
