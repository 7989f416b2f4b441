//! What restores have gained a model, by the engine's own count, and when to give up on them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{CacheKind, MIN_KEPT_TOKENS};
use crate::base::ids::ProcessKey;
use crate::base::usage::TokenUsage;

/// How many restores in a row may gain nothing before saving is switched off.
const MOST_MISSES: u32 = 2;
/// The same limit once a restore has gained something.
const MOST_MISSES_AFTER_A_GAIN: u32 = 6;
/// The fewest drafted tokens from which the share of accepted ones can be judged.
const FEWEST_DRAFTED: u64 = 32;

const POORER_DRAFTS: &str = "this build does not save the draft's state, and poorer drafts cost more than the prefill saves; use a newer engine, or no draft";

/// The saves and restores of one model, as `/api/status` shows them.
#[derive(Clone, Debug, Default)]
pub struct WarmStats {
    pub saves: u64,
    pub restores: u64,
    /// The tokens that the engine has reused after restores.
    pub tokens_reused: u64,
    /// Those of them that it would not have found in its own memory.
    pub spared_tokens: u64,
    /// How long requests have waited for saves and restores.
    pub spent_time: Duration,
    /// Why nothing is saved any more. `None` while warm return works.
    pub off: Option<String>,
    /// The [`WarmSetup::key`](super::WarmSetup::key) that these figures belong to.
    key: u64,
    /// Whether any restore has gained something.
    has_gained: bool,
    /// How many of the latest restores have gained nothing.
    misses_in_a_row: u32,
    /// The latest long prompt that was read from its start, to compare restores with.
    cold_prompt: Option<TokenUsage>,
    /// The tokens of all such prompts, and the milliseconds that reading them took.
    cold_tokens: u64,
    cold_ms: f64,
}

impl WarmStats {
    /// Notes a reply for which the engine was not expected to reuse anything.
    pub fn note_cold_prompt(&mut self, usage: TokenUsage) {
        if usage.read_tokens >= MIN_KEPT_TOKENS {
            self.cold_prompt = Some(usage);
            self.cold_tokens = self.cold_tokens.saturating_add(usage.read_tokens);
            self.cold_ms += usage.prompt_ms;
        }
    }

    /// How long the spared tokens would have taken to read, at the speed of this model's long prompts
    /// that were read from their start. `None` until one has been timed.
    pub fn spared_time(&self) -> Option<Duration> {
        if self.cold_ms <= 0.0 {
            return None;
        }
        let spared_ms = self.spared_tokens as f64 * self.cold_ms / self.cold_tokens as f64;
        Duration::try_from_secs_f64(spared_ms / 1000.0).ok()
    }

    /// Counts a restore, and switches saving off after too many in a row that have gained nothing.
    ///
    /// `expected` is the tokens that it should have spared. It is `None` for a prompt that only
    /// starts like the restored one, which proves nothing.
    pub fn note_restore(&mut self, usage: &TokenUsage, expected: Option<u64>, cache: CacheKind) {
        self.restores += 1;
        self.tokens_reused = self.tokens_reused.saturating_add(usage.reused_tokens);
        let Some(expected) = expected else {
            return;
        };
        let reason = if usage.reused_tokens < expected.min(MIN_KEPT_TOKENS) / 2 {
            why_little_is_reused(cache)
        } else if self.drafting_lost_more_than_was_gained(usage) {
            POORER_DRAFTS
        } else {
            self.has_gained = true;
            self.misses_in_a_row = 0;
            return;
        };
        self.misses_in_a_row += 1;
        let most_misses = if self.has_gained { MOST_MISSES_AFTER_A_GAIN } else { MOST_MISSES };
        if self.misses_in_a_row >= most_misses {
            self.off = Some(reason.to_owned());
        }
    }

    /// Whether a reply after a restore was slowed by more than the prefill that it was spared.
    ///
    /// Most builds do not save a draft model's state, and one that has not seen the conversation
    /// guesses worse. The time of a reply goes with the share of its tokens that were not drafted.
    fn drafting_lost_more_than_was_gained(&self, restored: &TokenUsage) -> bool {
        let Some(cold) = &self.cold_prompt else {
            return false;
        };
        if cold.drafted_tokens < FEWEST_DRAFTED || restored.drafted_tokens < FEWEST_DRAFTED {
            return false;
        }
        let undrafted_share = |usage: &TokenUsage| {
            1.0 - usage.accepted_tokens as f64 / usage.generated_tokens.max(1) as f64
        };
        let lost_ms =
            restored.generation_ms * (1.0 - undrafted_share(cold) / undrafted_share(restored));
        let gained_ms = cold.prompt_ms * restored.reused_tokens as f64 / cold.read_tokens as f64;
        lost_ms > gained_ms
    }
}

/// The likely cause when the engine reads most of a restored conversation again, and the remedy.
fn why_little_is_reused(cache: CacheKind) -> &'static str {
    match cache {
        CacheKind::Sliding => {
            "this build reuses nothing of a sliding-window model's restored state; set swa-full = true, which takes more VRAM"
        }
        CacheKind::Recurrent => {
            "this recurrent model reuses nothing unless a turn exactly extends the last, and its template or client rewrites the history; a newer engine saves checkpoints too"
        }
        CacheKind::Full => {
            "the engine reuses little of what is restored; see whether the chat template changes the start of each prompt"
        }
    }
}

/// The [`WarmStats`] of all processes. They outlive each run, so that a swap does not reset them.
#[derive(Clone, Debug, Default)]
pub struct WarmStatsByProcess {
    stats: Arc<Mutex<HashMap<ProcessKey, watch::Sender<WarmStats>>>>,
}

impl WarmStatsByProcess {
    /// The figures of `model`, for its new run to add to. They start afresh if the model's files or
    /// options have changed `key`.
    pub fn open(&self, model: &ProcessKey, key: u64) -> watch::Sender<WarmStats> {
        let mut all = self.stats.lock();
        let stats = all.entry(model.clone()).or_default();
        if stats.borrow().key != key {
            stats.send_replace(WarmStats { key, ..WarmStats::default() });
        }
        stats.clone()
    }

    /// A copy of a model's figures. `None` if it has not run with warm return.
    pub fn get(&self, model: &ProcessKey) -> Option<WarmStats> {
        self.stats.lock().get(model).map(|stats| stats.borrow().clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_off_after(reused: &[u64]) -> bool {
        let mut stats = WarmStats::default();
        for &reused_tokens in reused {
            stats.note_restore(
                &TokenUsage { reused_tokens, ..TokenUsage::default() },
                Some(2000),
                CacheKind::Sliding,
            );
        }
        stats.off.is_some()
    }

    #[test]
    fn a_preset_that_has_gained_before_gets_more_chances() {
        assert_eq!(
            [&[0][..], &[0, 0], &[1990, 0, 0, 0], &[1990, 0, 0, 0, 0, 0, 0]].map(is_off_after),
            [false, true, false, true]
        );
    }

    #[test]
    fn spared_time_is_unknown_until_a_long_prompt_has_been_timed() {
        let mut stats = WarmStats { spared_tokens: 3000, ..WarmStats::default() };
        let read =
            |read_tokens, prompt_ms| TokenUsage { read_tokens, prompt_ms, ..TokenUsage::default() };
        stats.note_cold_prompt(read(20, 900.0));
        assert_eq!(stats.spared_time(), None);
        stats.note_cold_prompt(read(2000, 3000.0));
        stats.note_cold_prompt(read(6000, 13_000.0));
        assert_eq!(stats.spared_time(), Some(Duration::from_secs(6)));
    }

    #[test]
    fn a_restore_that_spares_a_good_part_is_a_gain() {
        assert!(!is_off_after(&[840, 840, 840]));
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
        for (prefill, is_a_loss) in [(1000.0, true), (60_000.0, false)] {
            let mut stats = WarmStats::default();
            stats.note_cold_prompt(reply(prefill, 80));
            assert_eq!(stats.drafting_lost_more_than_was_gained(&reply(0.0, 20)), is_a_loss);
        }
    }
}
