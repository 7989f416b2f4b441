//! How fast a section usually is, and whether it has become much slower.

use std::collections::BTreeMap;

use serde::Deserialize;

const REMEMBERED: usize = 9;
/// So many replies make a speed usual, or a fall lasting.
const CONVINCING: usize = 3;

/// The `timings` of llama-server's replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Timings {
    pub cache_n: u64,
    pub prompt_n: u64,
    pub prompt_ms: f64,
    pub predicted_n: u64,
    pub predicted_ms: f64,
    pub draft_n: u64,
    pub draft_n_accepted: u64,
}

impl Timings {
    /// Each phase that is long enough to time: its name, its kind of request, and its speed.
    fn phases(&self) -> impl Iterator<Item = (&'static str, String, f64)> {
        let depth = (self.cache_n.saturating_add(self.prompt_n) / 2048 + 1).ilog2();
        // Drafting alone changes the speed severalfold from one text to the next.
        let drafted = self.draft_n_accepted.saturating_mul(4) / self.predicted_n.max(1);
        let phases = [
            ("prompt", self.prompt_n, self.prompt_ms, 32, 0),
            ("generation", self.predicted_n, self.predicted_ms, 4, drafted.min(4)),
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
pub struct Pace {
    pub speeds: Speeds,
    /// For each phase, the slow replies since its last healthy one.
    slow: BTreeMap<&'static str, (usize, Slowdown)>,
}

impl Pace {
    pub fn new(speeds: Speeds) -> Self {
        Self { speeds, slow: BTreeMap::new() }
    }

    /// Only for a reply that had the machine to itself.
    pub fn record(&mut self, timings: &Timings) {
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

    fn reply(depth: u64, speed: f64) -> Timings {
        Timings {
            cache_n: depth,
            predicted_n: 100,
            predicted_ms: 1e5 / speed,
            ..Timings::default()
        }
    }

    fn after(replies: &[(Timings, usize)]) -> Option<(f64, f64)> {
        let mut pace = Pace::default();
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
        let drafted = Timings { draft_n_accepted: 90, ..reply(0, 160.0) };
        assert_eq!(after(&[(drafted, 5), (reply(0, 40.0), 5)]), None);
    }
}
