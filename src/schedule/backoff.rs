//! Back-off: a model that keeps failing is not started again at once.
//!
//! Each crash counts one strike, and each failed load two. The first three strikes are free. Beyond
//! them the pause is 2 s, and doubles with each strike up to a minute. A finished answer, or a
//! change to the model's files or options, clears the count.

use std::collections::BTreeMap;
use std::time::Duration;

use super::messages::Refusal;
use crate::base::error::Error;
use crate::base::ids::ProcessKey;

/// How many strikes cause no pause.
const FREE_STRIKES: u32 = 3;
/// The pause stops doubling at this.
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// For this long after a failed load, another try may not evict a working model.
const PAUSE_BEFORE_EVICTING: Duration = Duration::from_secs(30);

/// One model's run of failures.
#[derive(Debug)]
struct Failures {
    /// The files and options that failed.
    revision: u64,
    strikes: u32,
    /// When the latest failure happened.
    at: Duration,
    /// Whether the latest was a failed load, and not a crash.
    was_failed_load: bool,
    error: Error,
}

/// The recent failures of all models.
#[derive(Debug, Default)]
pub struct Backoff(BTreeMap<ProcessKey, Failures>);

impl Backoff {
    /// Counts a crash of a model that had loaded.
    pub fn crashed(&mut self, now: Duration, model: ProcessKey, revision: u64, error: Error) {
        self.strike(
            model,
            Failures { revision, strikes: 1, at: now, was_failed_load: false, error },
        );
    }

    /// Counts a failed load. It weighs double: a crash may be one request's doing, and this cannot
    /// be.
    pub fn load_failed(&mut self, now: Duration, model: ProcessKey, revision: u64, error: Error) {
        self.strike(
            model,
            Failures { revision, strikes: 2, at: now, was_failed_load: true, error },
        );
    }

    /// Stores the latest failure, with the strikes of earlier ones at the same revision added.
    fn strike(&mut self, model: ProcessKey, mut failures: Failures) {
        let earlier = self.0.get(&model).filter(|known| known.revision == failures.revision);
        failures.strikes =
            failures.strikes.saturating_add(earlier.map_or(0, |known| known.strikes));
        self.0.insert(model, failures);
    }

    /// Clears a model's count.
    pub fn forget(&mut self, model: &ProcessKey) {
        self.0.remove(model);
    }

    /// The refusal for a model that is still in its pause. `would_evict` says whether starting it
    /// would stop another.
    pub fn refusal(
        &self,
        now: Duration,
        model: &ProcessKey,
        revision: u64,
        would_evict: bool,
    ) -> Option<Refusal> {
        let failures = self.0.get(model).filter(|known| known.revision == revision)?;
        let mut pause = match failures.strikes.saturating_sub(FREE_STRIKES) {
            0 => Duration::ZERO,
            excess => Duration::from_secs(2_u64.saturating_pow(excess)).min(MAX_PAUSE),
        };
        if would_evict && failures.was_failed_load {
            pause = pause.max(PAUSE_BEFORE_EVICTING);
        }
        let wait = (failures.at + pause).saturating_sub(now);
        if wait.is_zero() {
            return None;
        }
        Some(Refusal::BackingOff { error: failures.error.clone(), wait })
    }
}
