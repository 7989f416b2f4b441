//! The search for how much of a model to keep off the GPU, such as the best `n-cpu-moe`.
//!
//! A lower value is faster, down to a limit. Below that the load runs out of memory, or the driver
//! spills into RAM. A spill may show only as a sudden fall in speed, which is called the cliff
//! here. A trial that neither failed nor spilled is called sound.
//!
//! This file says what the trials show, and [`choice`] picks the next value to try. Every answer
//! follows from the trials alone, so a later trial can reveal that an earlier one had spilled.

pub mod choice;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::estimate::load_history::TrialOutcome;

/// How many loads a search may take.
pub const MAX_TRIALS: usize = 9;

/// The new tokens that an agent's typical turn reads, and those that it writes.
pub const TYPICAL_TURN: (f64, f64) = (2000.0, 300.0);
/// A trial that is slower by this share than one at a higher value has spilled.
const CLIFF: f64 = 0.15;
/// The same for prompts on a full card, where a spill is to be expected. Sound values sag by 5%
/// there.
const CLIFF_WHEN_FULL: f64 = 0.10;
/// Noise raises those two thresholds, but no further than this.
const MAX_CLIFF: f64 = 0.4;
/// A smaller gain in speed is not worth a change, however steady the machine.
const MIN_GAIN: f64 = 0.03;
/// The largest share of the best speed that is given up, within the noise, for a higher value.
const MAX_TIE: f64 = 0.02;

/// The speeds that a trial measured, in tokens a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    pub prompt: f64,
    pub generation: f64,
    /// How far the repeats lay from these, as a fraction.
    pub noise: f64,
}

/// The speed that a search makes the most of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Goal {
    /// The shortest time for a typical agent turn.
    Overall,
    Prompt,
    Generation,
}

impl Speed {
    /// The speed for a goal as one number. Higher is better.
    pub fn score(&self, goal: Goal) -> f64 {
        match goal {
            Goal::Overall => {
                1.0 / (TYPICAL_TURN.0 / self.prompt + TYPICAL_TURN.1 / self.generation)
            }
            Goal::Prompt => self.prompt,
            Goal::Generation => self.generation,
        }
    }

    /// The share of the goal's time that goes to the prompt.
    pub fn prompt_share(&self, goal: Goal) -> f64 {
        match goal {
            Goal::Overall => TYPICAL_TURN.0 / self.prompt * self.score(goal),
            Goal::Prompt => 1.0,
            Goal::Generation => 0.0,
        }
    }

    /// Whether this is faster than `other` by more than the noise of both.
    pub fn is_clearly_faster(&self, other: &Self, goal: Goal) -> bool {
        self.score(goal) > other.score(goal) * (1.0 + MIN_GAIN.max(self.noise + other.noise))
    }

    /// Whether this is so much slower than `other` that it must have spilled.
    pub fn has_fallen_from(&self, other: &Self, goal: Goal) -> bool {
        self.has_fallen_by(CLIFF, other, goal)
    }

    /// Whether this is slower than `other` by at least `share`, and by more than the noise.
    fn has_fallen_by(&self, share: f64, other: &Self, goal: Goal) -> bool {
        self.score(goal)
            < other.score(goal) * (1.0 - share.max(self.noise + other.noise).min(MAX_CLIFF))
    }
}

/// One load at one value, and what it showed.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub value: u64,
    /// `None` if it did not load, or crashed while it was timed.
    pub speed: Option<Speed>,
    /// Whether it failed without naming a lack of memory.
    pub has_error: bool,
    /// Whether its memory showed a spill, whatever its speed.
    pub has_spilled: bool,
    /// Whether it left the card nearly full.
    pub is_full: bool,
    /// The limit that its free memory predicts: the lowest value that should still fit. `None` if
    /// the card's memory is unknown.
    pub predicted_limit: Option<u64>,
}

/// A [`Trial`] whose outcome is `Ok`, as far as the trials so far show.
#[derive(Clone, Copy)]
struct SoundTrial {
    value: u64,
    speed: Speed,
    is_full: bool,
    predicted_limit: Option<u64>,
}

/// The state of one search.
#[derive(Clone, Debug)]
pub struct Search {
    /// The value that keeps all that it can off the GPU.
    pub highest: u64,
    /// The value to try first, which is the estimate's.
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

    /// How a trial went. It has spilled if its memory showed that, or if a higher value was much
    /// faster.
    pub fn outcome(&self, trial: &Trial) -> TrialOutcome {
        let Some(speed) = trial.speed else {
            return if trial.has_error { TrialOutcome::Error } else { TrialOutcome::Oom };
        };
        let cliff = if trial.is_full { CLIFF_WHEN_FULL } else { CLIFF };
        let has_fallen = |other| {
            speed.has_fallen_by(cliff, &other, Goal::Prompt)
                || speed.has_fallen_from(&other, Goal::Generation)
        };
        if trial.has_spilled || self.above(trial).any(has_fallen) {
            TrialOutcome::Spill
        } else {
            TrialOutcome::Ok
        }
    }

    /// The sound trials, in the order of their values.
    fn sound(&self) -> Vec<SoundTrial> {
        let sound = self.trials.iter().filter(|trial| self.outcome(trial) == TrialOutcome::Ok);
        let sound =
            sound.filter_map(|&Trial { value, speed, is_full, predicted_limit, .. }| {
                Some(SoundTrial { value, speed: speed?, is_full, predicted_limit })
            });
        let mut sound: Vec<SoundTrial> = sound.collect();
        sound.sort_by_key(|trial| trial.value);
        sound
    }

    /// The fastest sound value. Of values that only noise tells apart it is the highest, which
    /// leaves most memory free.
    pub fn best(&self, goal: Goal) -> Option<u64> {
        let sound = self.sound();
        let speeds = sound.iter().map(|trial| trial.speed);
        let top = speeds.max_by(|one, other| one.score(goal).total_cmp(&other.score(goal)))?;
        let enough = top.score(goal) * (1.0 - (top.noise / 2.0).min(MAX_TIE));
        sound.iter().rfind(|trial| trial.speed.score(goal) >= enough).map(|trial| trial.value)
    }

    /// The highest value that has failed or spilled below all sound ones.
    pub fn limit(&self) -> Option<u64> {
        self.tried_below(self.sound().first().map_or(u64::MAX, |trial| trial.value))
    }

    /// The highest value below this one that has been tried.
    fn tried_below(&self, value: u64) -> Option<u64> {
        self.trials.iter().map(|trial| trial.value).filter(|tried| *tried < value).max()
    }

    /// The values that have failed although a lower one works, so that the limit is not the cause.
    pub fn stray_failures(&self) -> impl Iterator<Item = u64> {
        let lowest_sound = self.sound().first().map_or(u64::MAX, |trial| trial.value);
        let failed = self.trials.iter().filter(|trial| trial.speed.is_none());
        failed.map(|trial| trial.value).filter(move |value| *value > lowest_sound)
    }

    /// Whether every trial was sound, and only noise tells any two apart.
    pub fn has_no_effect(&self) -> bool {
        let sound = self.sound();
        sound.len() == self.trials.len()
            && sound.len() > 1
            && is_level(&sound, Goal::Prompt)
            && is_level(&sound, Goal::Generation)
    }
}

/// Whether no trial is clearly faster than another.
fn is_level(sound: &[SoundTrial], goal: Goal) -> bool {
    sound
        .iter()
        .all(|one| sound.iter().all(|other| !one.speed.is_clearly_faster(&other.speed, goal)))
}
