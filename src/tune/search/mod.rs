//! The search for how much of a model to keep off the GPU: what its trials show.
//!
//! A lower value is faster, down to a limit. Below that the load runs out of memory, or the driver
//! spills into RAM and only the speed shows it. Every answer follows from the trials alone, so a
//! later trial can reveal that an earlier one had spilled.

pub mod choice;
#[cfg(test)]
mod tests;

use crate::estimate::load_history::Outcome;

pub const MOST_TRIALS: usize = 9;

/// The new tokens that an agent's typical turn reads, and those that it writes.
pub const TYPICAL_TURN: (f64, f64) = (2000.0, 300.0);
/// Slower by this much than a higher value is beyond the cliff.
const CLIFF: f64 = 0.15;
/// On a full card, where a spill is to be expected. Sound values sag by 5% there.
const CLIFF_WHEN_FULL: f64 = 0.10;
/// Less than this is not worth a change, however steady the machine.
const LEAST_GAIN: f64 = 0.03;

/// In tokens a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    pub prompt: f64,
    pub generation: f64,
    /// How far the repeats lay from these, as a fraction.
    pub noise: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Goal {
    /// The shortest time for a typical agent turn
    Overall,
    Prompt,
    Generation,
}

impl Speed {
    /// Higher is better.
    pub fn score(&self, goal: Goal) -> f64 {
        match goal {
            Goal::Overall => {
                1.0 / (TYPICAL_TURN.0 / self.prompt + TYPICAL_TURN.1 / self.generation)
            }
            Goal::Prompt => self.prompt,
            Goal::Generation => self.generation,
        }
    }

    pub fn is_clearly_faster(&self, other: &Self, goal: Goal) -> bool {
        self.score(goal) > other.score(goal) * (1.0 + LEAST_GAIN.max(self.noise + other.noise))
    }

    pub fn has_fallen_from(&self, other: &Self, goal: Goal) -> bool {
        self.has_fallen_by(CLIFF, other, goal)
    }

    fn has_fallen_by(&self, least: f64, other: &Self, goal: Goal) -> bool {
        self.score(goal) < other.score(goal) * (1.0 - least.max(self.noise + other.noise).min(0.4))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub value: u64,
    /// `None` if it did not load, or did not last.
    pub speed: Option<Speed>,
    /// Whether it failed without naming a lack of memory.
    pub has_error: bool,
    /// Whether its memory showed a spill, whatever its speed.
    pub has_spilled: bool,
    /// Whether it left the card nearly full.
    pub is_full: bool,
    /// The lowest value that the memory it left free should allow.
    pub may_allow: Option<u64>,
}

/// A trial whose outcome is `Ok`, so far.
#[derive(Clone, Copy)]
struct Good {
    value: u64,
    speed: Speed,
    is_full: bool,
    may_allow: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Search {
    /// Keeps all that it can off the GPU.
    pub highest: u64,
    /// The estimate.
    pub first: u64,
    pub goal: Goal,
    pub trials: Vec<Trial>,
}

impl Search {
    /// The speeds of the trials at higher values.
    fn above(&self, trial: &Trial) -> impl Iterator<Item = Speed> {
        let value = trial.value;
        self.trials.iter().filter(move |other| other.value > value).filter_map(|other| other.speed)
    }

    pub fn outcome(&self, trial: &Trial) -> Outcome {
        let Some(speed) = trial.speed else {
            return if trial.has_error { Outcome::Error } else { Outcome::Oom };
        };
        let cliff = if trial.is_full { CLIFF_WHEN_FULL } else { CLIFF };
        let has_fallen = |other| {
            speed.has_fallen_by(cliff, &other, Goal::Prompt)
                || speed.has_fallen_from(&other, Goal::Generation)
        };
        if trial.has_spilled || self.above(trial).any(has_fallen) {
            Outcome::Spill
        } else {
            Outcome::Ok
        }
    }

    /// In rising order.
    fn good(&self) -> Vec<Good> {
        let good = self.trials.iter().filter(|trial| self.outcome(trial) == Outcome::Ok);
        let good = good.filter_map(|&Trial { value, speed, is_full, may_allow, .. }| {
            Some(Good { value, speed: speed?, is_full, may_allow })
        });
        let mut good: Vec<Good> = good.collect();
        good.sort_by_key(|it| it.value);
        good
    }

    /// Of values that only noise tells apart, the highest, which leaves most memory free.
    pub fn best(&self, goal: Goal) -> Option<u64> {
        let good = self.good();
        let speeds = good.iter().map(|it| it.speed);
        let top = speeds.max_by(|a, b| a.score(goal).total_cmp(&b.score(goal)))?;
        let enough = top.score(goal) * (1.0 - (top.noise / 2.0).min(0.02));
        good.iter().rfind(|it| it.speed.score(goal) >= enough).map(|it| it.value)
    }

    /// The highest value that has failed or spilled below all good ones.
    pub fn limit(&self) -> Option<u64> {
        self.tried_below(self.good().first().map_or(u64::MAX, |it| it.value))
    }

    fn tried_below(&self, value: u64) -> Option<u64> {
        self.trials.iter().map(|trial| trial.value).filter(|it| *it < value).max()
    }

    /// The values that have failed although a lower one works, so that the limit is not the cause.
    pub fn stray_failures(&self) -> impl Iterator<Item = u64> {
        let lowest_good = self.good().first().map_or(u64::MAX, |it| it.value);
        let failed = self.trials.iter().filter(|trial| trial.speed.is_none());
        failed.map(|trial| trial.value).filter(move |value| *value > lowest_good)
    }

    /// Whether every trial was sound, and only noise tells any two apart.
    pub fn has_no_effect(&self) -> bool {
        let good = self.good();
        good.len() == self.trials.len()
            && good.len() > 1
            && is_level(&good, Goal::Prompt)
            && is_level(&good, Goal::Generation)
    }
}

fn is_level(good: &[Good], goal: Goal) -> bool {
    good.iter().all(|one| good.iter().all(|it| !one.speed.is_clearly_faster(&it.speed, goal)))
}
