//! How fast a section usually is, and whether it has become much slower.

use std::collections::BTreeMap;

use crate::base::usage::TokenUsage;

const REMEMBERED: usize = 9;
/// So many replies make a speed usual, or a fall lasting.
const CONVINCING: usize = 3;

impl TokenUsage {
    /// Each phase that is long enough to time: its name, its kind of request, and its speed.
    fn phases(&self) -> impl Iterator<Item = (&'static str, String, f64)> {
        let depth = (self.reused_tokens.saturating_add(self.read_tokens) / 2048 + 1).ilog2();
        // Drafting alone changes the speed severalfold from one text to the next.
        let drafted = self.accepted_tokens.saturating_mul(4) / self.generated_tokens.max(1);
        let phases = [
            ("prompt", self.read_tokens, self.prompt_ms, 32, 0),
            ("generation", self.generated_tokens, self.generation_ms, 4, drafted.min(4)),
        ];
        let timed =
            phases.into_iter().filter(|(_, tokens, ms, least, _)| tokens >= least && *ms > 0.0);
        timed.map(move |(phase, tokens, ms, least, drafted)| {
            let length = ((tokens / least).ilog2() / 2).min(2);
            (phase, format!("{phase} {length} {depth} {drafted}"), tokens as f64 * 1000.0 / ms)
        })
    }
}

/// The latest healthy speeds for each kind of request.
pub type Speeds = BTreeMap<String, Vec<f64>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slowdown {
    pub phase: &'static str,
    pub speed: f64,
    pub usual: f64,
}

#[derive(Debug, Default)]
pub struct SpeedMonitor {
    pub speeds: Speeds,
    /// For each phase, the slow replies since its last healthy one.
    slow: BTreeMap<&'static str, (usize, Slowdown)>,
}

impl SpeedMonitor {
    pub fn new(speeds: Speeds) -> Self {
        Self { speeds, slow: BTreeMap::new() }
    }

    /// Only for a reply that had the machine to itself.
    pub fn record(&mut self, timings: &TokenUsage) {
        for (phase, kind, speed) in timings.phases().filter(|(.., speed)| speed.is_finite()) {
            let latest = self.speeds.entry(kind).or_default();
            let mut sorted = latest.clone();
            sorted.sort_by(f64::total_cmp);
            match sorted.get(sorted.len() / 2).filter(|_| sorted.len() >= CONVINCING) {
                Some(&usual) if speed < usual / 2.0 => {
                    let count = self.slow.get(phase).map_or(0, |(count, _)| *count);
                    self.slow.insert(phase, (count + 1, Slowdown { phase, speed, usual }));
                    continue;
                }
                Some(_) => drop(self.slow.remove(phase)),
                None => {}
            }
            latest.push(speed);
            latest.drain(..latest.len().saturating_sub(REMEMBERED));
        }
    }

    pub fn slowdown(&self) -> Option<Slowdown> {
        self.slow.values().find(|(count, _)| *count >= CONVINCING).map(|(_, slowdown)| *slowdown)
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
        let mut pace = SpeedMonitor::default();
        for (timings, count) in replies {
            (0..*count).for_each(|_| pace.record(timings));
        }
        pace.slowdown().map(|slowdown| (slowdown.speed, slowdown.usual))
    }

    #[test]
    fn only_a_lasting_fall_to_under_half_counts() {
        let (usual, slow) = ((reply(0, 40.0), 5), reply(0, 10.0));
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
