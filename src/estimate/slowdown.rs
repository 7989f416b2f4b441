//! Learns how fast a section usually is, and notices when it has become much slower.
//!
//! Speed depends on the request too, so a reply is compared only with earlier ones of its kind: of
//! like length, depth in the context, and share of accepted drafts.

use std::collections::BTreeMap;

use crate::base::usage::TokenUsage;

/// How many speeds are kept for each kind of request. Their median is the usual speed.
const REMEMBERED_SPEEDS: usize = 9;
/// How many replies it takes to establish a usual speed, or to show that a slowdown lasts.
const MIN_REPLIES: usize = 3;
/// A reply is slow if its speed is under this share of the usual.
const SLOW_SHARE: f64 = 0.5;

// A phase with fewer tokens is too short to time.
pub const MIN_PROMPT_TOKENS: u64 = 32;
const MIN_GENERATED_TOKENS: u64 = 4;
/// The tokens of context in the first class of depth. Each further class is twice as wide.
const DEPTH_STEP: u64 = 2048;
/// Lengths fall into classes from 0 to this, each four times as long as the one before.
const MAX_LENGTH_CLASS: u32 = 2;
/// The share of drafted tokens is counted in steps of one in this many.
const DRAFT_STEPS: u64 = 4;

/// The speed of one phase of one reply.
struct PhaseSpeed {
    /// `prompt` or `generation`.
    phase: &'static str,
    /// The phase and its classes of length, depth and drafting. It is a key of [`Speeds`], and so
    /// is stored.
    kind: String,
    /// In tokens a second.
    speed: f64,
}

/// The class of a context of so many `tokens`. Speeds within one class are comparable.
pub fn depth_class(tokens: u64) -> u32 {
    (tokens / DEPTH_STEP + 1).ilog2()
}

/// The speed of each phase of a reply that is long enough to time.
fn phase_speeds(usage: &TokenUsage) -> impl Iterator<Item = PhaseSpeed> {
    let depth = depth_class(usage.reused_tokens.saturating_add(usage.read_tokens));
    // Drafting alone changes the speed severalfold from one text to the next.
    let drafted = usage.accepted_tokens.saturating_mul(DRAFT_STEPS) / usage.generated_tokens.max(1);
    let timed = |phase, tokens: u64, millis: f64, min_tokens: u64, drafted: u64| {
        let speed = tokens as f64 * 1000.0 / millis;
        let can_be_timed = tokens >= min_tokens && millis > 0.0 && speed.is_finite();
        if !can_be_timed {
            return None;
        }
        let length = ((tokens / min_tokens).ilog2() / 2).min(MAX_LENGTH_CLASS);
        Some(PhaseSpeed { phase, kind: format!("{phase} {length} {depth} {drafted}"), speed })
    };
    let prompt = timed("prompt", usage.read_tokens, usage.prompt_ms, MIN_PROMPT_TOKENS, 0);
    let generation = timed(
        "generation",
        usage.generated_tokens,
        usage.generation_ms,
        MIN_GENERATED_TOKENS,
        drafted.min(DRAFT_STEPS),
    );
    prompt.into_iter().chain(generation)
}

/// The median of some speeds; `None` if they are too few to say what is usual.
fn usual_speed(speeds: &[f64]) -> Option<f64> {
    if speeds.len() < MIN_REPLIES {
        return None;
    }
    let mut sorted = speeds.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(sorted[sorted.len() / 2])
}

/// The latest healthy speeds for each kind of request.
pub type Speeds = BTreeMap<String, Vec<f64>>;

/// A speed that is far below the usual one. Both are in tokens a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slowdown {
    pub phase: &'static str,
    pub speed: f64,
    pub usual: f64,
}

/// Watches the speeds of one running model.
#[derive(Debug, Default)]
pub struct SpeedMonitor {
    pub speeds: Speeds,
    /// For each phase, the number of slow replies since its last healthy one, and the latest of
    /// them.
    slow: BTreeMap<&'static str, (usize, Slowdown)>,
}

impl SpeedMonitor {
    /// Starts from the speeds of earlier loads.
    pub fn new(speeds: Speeds) -> Self {
        Self { speeds, slow: BTreeMap::new() }
    }

    /// Records a reply. It must have had the machine to itself. A slow one does not change what is
    /// usual.
    pub fn record(&mut self, usage: &TokenUsage) {
        for PhaseSpeed { phase, kind, speed } in phase_speeds(usage) {
            let latest = self.speeds.entry(kind).or_default();
            if let Some(usual) = usual_speed(latest) {
                if speed < usual * SLOW_SHARE {
                    let count = self.slow.get(phase).map_or(0, |(count, _)| *count);
                    self.slow.insert(phase, (count + 1, Slowdown { phase, speed, usual }));
                    continue;
                }
                self.slow.remove(phase);
            }
            latest.push(speed);
            latest.drain(..latest.len().saturating_sub(REMEMBERED_SPEEDS));
        }
    }

    /// Whether the latest reply that could be judged was slow.
    pub fn is_slow(&self) -> bool {
        !self.slow.is_empty()
    }

    /// The slowdown, if enough replies in a row have shown one.
    pub fn slowdown(&self) -> Option<Slowdown> {
        self.slow.values().find(|(count, _)| *count >= MIN_REPLIES).map(|(_, slowdown)| *slowdown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(depth: u64, speed: f64) -> TokenUsage {
        TokenUsage {
            reused_tokens: depth,
            generated_tokens: 100,
            generation_ms: 1e5 / speed,
            ..TokenUsage::default()
        }
    }

    fn after(replies: &[(TokenUsage, usize)]) -> Option<(f64, f64)> {
        let mut monitor = SpeedMonitor::default();
        for (timings, count) in replies {
            for _ in 0..*count {
                monitor.record(timings);
            }
        }
        monitor.slowdown().map(|slowdown| (slowdown.speed, slowdown.usual))
    }

    #[test]
    fn only_a_lasting_fall_to_under_half_counts() {
        let usual = (reply(0, 40.0), 5);
        let slow = reply(0, 10.0);
        assert_eq!(after(&[usual, (slow, 3)]), Some((10.0, 40.0)));
        assert_eq!(after(&[usual, (slow, 50)]), Some((10.0, 40.0)));
        assert_eq!(after(&[usual, (slow, 2), usual, (slow, 2)]), None);
        assert_eq!(after(&[usual, (slow, 3), usual]), None);
        assert_eq!(after(&[usual, (reply(0, 25.0), 9)]), None);
    }

    #[test]
    fn unlike_requests_are_not_compared() {
        assert_eq!(after(&[(reply(0, 40.0), 5), (reply(60_000, 10.0), 5)]), None);
        let drafted = TokenUsage { accepted_tokens: 90, ..reply(0, 160.0) };
        assert_eq!(after(&[(drafted, 5), (reply(0, 40.0), 5)]), None);
    }
}
