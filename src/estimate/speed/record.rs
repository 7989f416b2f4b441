//! The speeds that one machine has shown.
//!
//! This is a stored format. It holds work and time as they were, and no conclusions, so it stays
//! true when a bandwidth is measured again or a constant changes.

use serde::{Deserialize, Serialize};

use super::work::{SectionWork, Setup, TokenWork};
use crate::base::usage::TokenUsage;
use crate::estimate::slowdown::{MIN_PROMPT_TOKENS, depth_class};

/// A shorter reply is too short to time.
const MIN_GENERATED_TOKENS: u64 = 8;
/// How many replies are kept for each setup and class of depth. Their median counts.
const KEPT_REPLIES: usize = 5;
/// How many pairs of a setup and a class of depth are kept.
const KEPT_SERIES: usize = 64;
/// A prompt of this many tokens is read as fast as any longer one.
const LONG_PROMPT: u64 = 2048;

/// The speeds of one reply or trial, in tokens a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// The tokens in the context halfway through generating.
    pub depth: u64,
    pub generation_tps: Option<f64>,
    /// The tokens of the prompt that were read, and not taken from the cache.
    pub prompt_tokens: u64,
    pub prompt_tps: Option<f64>,
}

impl Timing {
    /// The speeds of those phases of a reply that are long enough to time.
    pub fn of_reply(usage: &TokenUsage) -> Self {
        let speed = |tokens: u64, millis: f64| plausible(tokens as f64 * 1000.0 / millis);
        let prompt = usage.reused_tokens.saturating_add(usage.read_tokens);
        let mut timing = Self {
            depth: prompt.saturating_add(usage.generated_tokens / 2),
            prompt_tokens: usage.read_tokens,
            ..Self::default()
        };
        if usage.generated_tokens >= MIN_GENERATED_TOKENS {
            // The first token comes with the prompt, before the engine's clock starts.
            timing.generation_tps = speed(usage.generated_tokens - 1, usage.generation_ms);
        }
        if usage.read_tokens >= MIN_PROMPT_TOKENS {
            timing.prompt_tps = speed(usage.read_tokens, usage.prompt_ms);
        }
        timing
    }
}

/// A speed, unless no engine can have it.
fn plausible(speed: f64) -> Option<f64> {
    (1e-3..=1e6).contains(&speed).then_some(speed)
}

/// What a token of one reply took.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub work: TokenWork,
    pub tps: f64,
}

/// The speed of reading a prompt of so many tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct PromptSample {
    tokens: u64,
    tps: f64,
}

/// The latest replies of one setup, at about one depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Series {
    setup: Setup,
    depth_class: u32,
    samples: Vec<Sample>,
    /// The latest of its longest prompts. Short ones are read more slowly.
    prompt: Option<PromptSample>,
}

/// All that is known of one machine's speed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpeedRecord {
    /// The one that was added to last comes last.
    series: Vec<Series>,
}

impl SpeedRecord {
    /// Adds a reply. It must have had the machine to itself, and have run as it was planned.
    pub fn learn(&mut self, work: &SectionWork, timing: Timing) {
        let generation_tps = timing.generation_tps.and_then(plausible);
        let prompt_tps = timing.prompt_tps.and_then(plausible);
        if generation_tps.is_none() && prompt_tps.is_none() {
            return;
        }
        let mut series = self.take_series(&work.setup, depth_class(timing.depth));
        if let Some(tps) = generation_tps {
            series.samples.push(Sample { work: work.at(timing.depth), tps });
            series.samples.drain(..series.samples.len().saturating_sub(KEPT_REPLIES));
        }
        let longest = series.prompt.map_or(0, |prompt| prompt.tokens.min(LONG_PROMPT));
        if let Some(tps) = prompt_tps
            && timing.prompt_tokens >= longest / 2
        {
            series.prompt = Some(PromptSample { tokens: timing.prompt_tokens.max(longest), tps });
        }
        self.series.push(series);
        self.series.drain(..self.series.len().saturating_sub(KEPT_SERIES));
    }

    /// Removes a series and returns it, or else a new one.
    fn take_series(&mut self, setup: &Setup, depth_class: u32) -> Series {
        let is_it = |series: &Series| series.setup == *setup && series.depth_class == depth_class;
        match self.series.iter().position(is_it) {
            Some(index) => self.series.remove(index),
            None => Series { setup: setup.clone(), depth_class, samples: Vec::new(), prompt: None },
        }
    }

    /// The median reply of each series. Of two it is the faster, since a disturbance only slows.
    pub fn medians(&self) -> impl Iterator<Item = (&Setup, &Sample)> {
        self.series.iter().filter_map(|series| {
            let mut samples: Vec<&Sample> = series.samples.iter().collect();
            samples.sort_by(|one, other| one.tps.total_cmp(&other.tps));
            let median = *samples.get(samples.len() / 2)?;
            plausible(median.tps).map(|_| (&series.setup, median))
        })
    }

    /// The speed at which this very setup has read a prompt, nearest to `depth`.
    pub fn prompt_tps(&self, setup: &Setup, depth: u64) -> Option<f64> {
        let own = self.series.iter().filter(|series| series.setup == *setup);
        let timed = own.filter_map(|series| Some((series.depth_class, series.prompt?.tps)));
        let nearest = timed.min_by_key(|(class, _)| class.abs_diff(depth_class(depth)));
        nearest.map(|(_, tps)| tps)
    }
}
