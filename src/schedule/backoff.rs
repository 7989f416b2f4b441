//! Pauses for a model that keeps failing.

use std::collections::BTreeMap;
use std::time::Duration;

use super::messages::Refusal;
use crate::base::error::Error;
use crate::base::ids::ProcessKey;

const FREE_STRIKES: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After a failed load, a retry costs no working model its place for this long.
const PAUSE_BEFORE_EVICTING: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct Record {
    revision: u64,
    strikes: u32,
    at: Duration,
    never_loaded: bool,
    error: Error,
}

#[derive(Debug, Default)]
pub struct Backoff(BTreeMap<ProcessKey, Record>);

impl Backoff {
    pub fn crashed(&mut self, now: Duration, model: ProcessKey, revision: u64, error: Error) {
        self.strike(model, Record { revision, strikes: 1, at: now, never_loaded: false, error });
    }

    /// Counts double: a crash may be one request's doing, a failed load cannot be.
    pub fn load_failed(&mut self, now: Duration, model: ProcessKey, revision: u64, error: Error) {
        self.strike(model, Record { revision, strikes: 2, at: now, never_loaded: true, error });
    }

    fn strike(&mut self, model: ProcessKey, mut record: Record) {
        let earlier = self.0.get(&model).filter(|r| r.revision == record.revision);
        record.strikes = record.strikes.saturating_add(earlier.map_or(0, |r| r.strikes));
        self.0.insert(model, record);
    }

    pub fn forget(&mut self, model: &ProcessKey) {
        self.0.remove(model);
    }

    pub fn refusal(
        &self,
        now: Duration,
        model: &ProcessKey,
        revision: u64,
        would_evict: bool,
    ) -> Option<Refusal> {
        let record = self.0.get(model).filter(|r| r.revision == revision)?;
        let mut pause = match record.strikes.saturating_sub(FREE_STRIKES) {
            0 => Duration::ZERO,
            excess => Duration::from_secs(2_u64.saturating_pow(excess)).min(LONGEST_PAUSE),
        };
        if would_evict && record.never_loaded {
            pause = pause.max(PAUSE_BEFORE_EVICTING);
        }
        let wait = (record.at + pause).saturating_sub(now);
        let error = record.error.clone();
        (!wait.is_zero()).then_some(Refusal::BackingOff { error, wait })
    }
}
