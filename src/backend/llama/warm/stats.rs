//! What restoring has really gained a preset, by the engine's own count.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use tokio::sync::watch;

use super::{CacheKind, SHORTEST_KEPT};
use crate::base::ids::ProcessKey;
use crate::base::usage::TokenUsage;

#[derive(Clone, Debug, Default, Serialize)]
pub struct WarmStats {
    pub saves: u64,
    pub restores: u64,
    pub tokens_reused: u64,
    /// Why nothing is saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub off: Option<String>,
    #[serde(skip)]
    key: u64,
    #[serde(skip)]
    has_gained: bool,
    #[serde(skip)]
    misses_in_a_row: u32,
    /// The latest long prompt that was read from its start.
    #[serde(skip)]
    cold: Option<TokenUsage>,
}

impl WarmStats {
    pub fn note_cold(&mut self, timings: TokenUsage) {
        if timings.read_tokens >= SHORTEST_KEPT {
            self.cold = Some(timings);
        }
    }

    /// `expected` is `None` for a prompt that only starts like the restored one, which proves nothing.
    pub fn note_restore(&mut self, timings: &TokenUsage, expected: Option<u64>, memory: CacheKind) {
        self.restores += 1;
        self.tokens_reused = self.tokens_reused.saturating_add(timings.reused_tokens);
        let Some(expected) = expected else {
            return;
        };
        let reason = match memory {
            _ if timings.reused_tokens >= expected / 2 => self.spoilt_drafting(timings),
            CacheKind::Sliding => Some(
                "this build reuses nothing of a sliding-window model's restored state; set swa-full = true, which takes more VRAM",
            ),
            CacheKind::Recurrent => Some(
                "this recurrent model reuses nothing unless a turn exactly extends the last, and its template or client rewrites the history; a newer engine saves checkpoints too",
            ),
            CacheKind::Full => Some(
                "the engine reuses little of what is restored; see whether the chat template changes the start of each prompt",
            ),
        };
        self.has_gained |= reason.is_none();
        self.misses_in_a_row = if reason.is_some() { self.misses_in_a_row + 1 } else { 0 };
        if self.misses_in_a_row >= if self.has_gained { 6 } else { 2 } {
            self.off = reason.map(str::to_owned);
        }
    }

    /// A draft model that has not seen the conversation guesses worse, which may cost more time
    /// than the prefill would have.
    fn spoilt_drafting(&self, now: &TokenUsage) -> Option<&'static str> {
        let cold =
            self.cold.filter(|cold| cold.drafted_tokens >= 32 && now.drafted_tokens >= 32)?;
        let undrafted =
            |it: &TokenUsage| 1.0 - it.accepted_tokens as f64 / it.generated_tokens.max(1) as f64;
        let lost = now.generation_ms * (1.0 - undrafted(&cold) / undrafted(now));
        let gained = cold.prompt_ms * now.reused_tokens as f64 / cold.read_tokens as f64;
        (lost > gained).then_some("this build does not save the draft's state, and poorer drafts cost more than the prefill saves; use a newer engine, or no draft")
    }
}

/// Outlives the processes, so that what a preset has shown is not forgotten at each swap.
#[derive(Clone, Debug, Default)]
pub struct WarmStatsByProcess(Arc<Mutex<HashMap<ProcessKey, watch::Sender<WarmStats>>>>);

impl WarmStatsByProcess {
    /// It starts afresh when the model's files or options have changed `key`.
    pub fn open(&self, model: &ProcessKey, key: u64) -> watch::Sender<WarmStats> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let tally = all.entry(model.clone()).or_default();
        if tally.borrow().key != key {
            tally.send_replace(WarmStats { key, ..WarmStats::default() });
        }
        tally.clone()
    }

    pub fn get(&self, model: &ProcessKey) -> Option<WarmStats> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(model)
            .map(|it| it.borrow().clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_off_after(reused: &[u64]) -> bool {
        let mut tally = WarmStats::default();
        for &reused_tokens in reused {
            tally.note_restore(
                &TokenUsage { reused_tokens, ..TokenUsage::default() },
                Some(2000),
                CacheKind::Sliding,
            );
        }
        tally.off.is_some()
    }

    #[test]
    fn a_preset_that_has_gained_before_gets_more_chances() {
        assert_eq!(
            [&[0][..], &[0, 0], &[1990, 0, 0, 0], &[1990, 0, 0, 0, 0, 0, 0]].map(is_off_after),
            [false, true, false, true]
        );
    }

    #[test]
    fn poorer_drafts_count_against_the_prefill_that_is_saved() {
        let reply = |prompt_ms, accepted| TokenUsage {
            reused_tokens: 2000,
            read_tokens: 2000,
            prompt_ms,
            generated_tokens: 100,
            generation_ms: 10_000.0,
            drafted_tokens: 100,
            accepted_tokens: accepted,
        };
        for (prefill, is_spoilt) in [(1000.0, true), (60_000.0, false)] {
            let mut tally = WarmStats::default();
            tally.note_cold(reply(prefill, 80));
            assert_eq!(tally.spoilt_drafting(&reply(0.0, 20)).is_some(), is_spoilt);
        }
    }
}
