//! Chooses the next value to try.
//!
//! The search starts at the estimate. It climbs until a trial is surely above the cliff, checks the
//! gaps in which a cliff could hide, narrows down to the limit, and last looks beside the best
//! value.

use super::{CLIFF_WHEN_FULL, Goal, MAX_TRIALS, Search, SoundTrial, Speed, Trial, is_level};

/// From the highest value down to 0, a model that does not spill gains at least this share of
/// speed.
const MIN_SLOPE: f64 = 0.25;
/// A trend is never taken to promise a shorter time for a token than this share.
const MIN_TREND_TIME: f64 = 0.1;

// The sizes of steps, each as the number of them in the whole range.
const SMALL_STEPS: u64 = 12;
const MEDIUM_STEPS: u64 = 4;
const LARGE_STEPS: u64 = 3;
const STEPS_AFTER_ERROR: u64 = 2;

impl SoundTrial {
    /// Whether it filled the card, left no room for a lower value, or ran where the card's memory
    /// is unknown.
    fn may_be_full(&self) -> bool {
        self.is_full || self.predicted_limit.is_none_or(|allowed| allowed >= self.value)
    }
}

impl Search {
    /// The value to try next; `None` if the search has ended.
    pub fn next(&self) -> Option<u64> {
        if self.trials.len() >= MAX_TRIALS {
            return None;
        }
        let Some(top) = self.trials.iter().max_by_key(|trial| trial.value) else {
            return Some(self.first.min(self.highest));
        };
        let sound = self.sound();
        if self.trials.len() == 1
            && let [only] = &sound[..]
            && only.value > 0
            && !only.is_full
        {
            // The first trial left room. Go as low as that allows, and far enough for a gain to
            // show.
            let lower = only.value.saturating_sub(self.step(SMALL_STEPS));
            return Some(only.predicted_limit.map_or(lower, |allowed| allowed.min(lower)));
        }
        self.climb(top, &sound)
            .or_else(|| if self.has_a_peak(&sound) { self.refine(&sound) } else { None })
            .or_else(|| self.look_between(&sound))
            .or_else(|| self.narrow(&sound))
            .or_else(|| self.refine(&sound))
    }

    /// The size of a step, if so many `steps` span the whole range.
    fn step(&self, steps: u64) -> u64 {
        self.highest.div_ceil(steps)
    }

    /// A value above the `top` trial, until one is known to be sound and speed has stopped rising
    /// with the value.
    fn climb(&self, top: &Trial, sound: &[SoundTrial]) -> Option<u64> {
        let has_failed_at_top = sound.last().is_some_and(|trial| trial.value < top.value);
        let still_rises = match sound {
            [.., below, last] => {
                !below.may_be_full() && last.speed.is_clearly_faster(&below.speed, self.goal)
            }
            _ => false,
        };
        if top.value >= self.highest
            || has_failed_at_top
            || (self.is_above_the_cliff(sound) && !still_rises)
        {
            return None;
        }
        let step = match self.trials.len() {
            // An error may have nothing to do with memory. If no value mends it, that should show
            // soon.
            1 if top.has_error => self.step(STEPS_AFTER_ERROR),
            _ if top.has_error => self.highest,
            // The estimate is seldom far off.
            1 if sound.iter().all(|trial| trial.is_full) => self.step(SMALL_STEPS),
            1 | 2 => self.step(MEDIUM_STEPS),
            _ => self.step(LARGE_STEPS),
        };
        Some(self.highest.min(top.value + step))
    }

    /// Whether some trial surely has not spilled.
    ///
    /// Trials that have all spilled look sound beside each other. What rules that out is a trial
    /// with room to spare, if a cliff has been seen or a lower value is as much faster as it should
    /// be.
    fn is_above_the_cliff(&self, sound: &[SoundTrial]) -> bool {
        let has_cliff = self.trials.iter().any(|trial| {
            let has_fallen = |speed: Speed| {
                self.above(trial).any(|other| speed.has_fallen_from(&other, Goal::Prompt))
            };
            trial.speed.is_some_and(has_fallen)
        });
        let gains_enough = |low: &SoundTrial, high: &SoundTrial| {
            [Goal::Prompt, Goal::Generation].into_iter().all(|goal| {
                low.speed.is_clearly_faster(&high.speed, goal)
                    && low.speed.score(goal) > high.speed.score(goal) * self.min_speedup(low, high)
            })
        };
        sound.iter().enumerate().any(|(index, high)| {
            !high.is_full && (has_cliff || sound[..index].iter().any(|low| gains_enough(low, high)))
        })
    }

    /// How many times as fast as `high` the trial `low` should be at least, given their distance.
    fn min_speedup(&self, low: &SoundTrial, high: &SoundTrial) -> f64 {
        1.0 + MIN_SLOPE * (high.value - low.value) as f64 / self.highest as f64
    }

    /// Whether both speeds fall step by step below the best value. The best is then a peak, and the
    /// limit matters little.
    fn has_a_peak(&self, sound: &[SoundTrial]) -> bool {
        let best = self.best(self.goal);
        sound.windows(3).any(|three| {
            Some(three[2].value) <= best
                && three.windows(2).all(|pair| {
                    let is_faster = |goal| pair[1].speed.is_clearly_faster(&pair[0].speed, goal);
                    is_faster(Goal::Prompt) && is_faster(Goal::Generation)
                })
        })
    }

    /// A value in the highest gap between two sound trials that may hide the cliff.
    ///
    /// A trial that has spilled may be no slower than one far above it, and so pass for sound.
    fn look_between(&self, sound: &[SoundTrial]) -> Option<u64> {
        let is_prompt_speed_level = sound.len() > 2 && is_level(sound, Goal::Prompt);
        for (index, pair) in sound.windows(2).enumerate().rev() {
            let [low, high] = pair else { continue };
            let fills_the_card = low.is_full && !high.is_full;
            let is_too_slow =
                !is_prompt_speed_level && self.is_suspiciously_slow(low, &sound[index + 1..]);
            if (fills_the_card || is_too_slow)
                && let Some(between) = self.just_below(high)
            {
                return Some(between);
            }
            if is_dead_end(low, high) {
                break;
            }
        }
        None
    }

    /// Whether `low` reads prompts more slowly than it should, judged by its distance from the next
    /// trial, by its own generation, or by the trend of the trials `above` it.
    fn is_suspiciously_slow(&self, low: &SoundTrial, above: &[SoundTrial]) -> bool {
        let Some((high, top)) = above.first().zip(above.last()) else {
            return false;
        };
        let prompt_gain = low.speed.prompt / high.speed.prompt;
        let generation_gain = low.speed.generation / high.speed.generation;
        let noise = low.speed.noise + high.speed.noise;
        let falls_short = |gain: f64| gain * (1.0 + noise) < self.min_speedup(low, high);
        if low.may_be_full() {
            let expected = generation_gain.max(gain_by_trend(low, high, top).unwrap_or(1.0));
            falls_short(prompt_gain) || prompt_gain * (1.0 + CLIFF_WHEN_FULL + noise) < expected
        } else {
            // Some drivers spill before the card is full, so a plain sign counts even with room
            // left.
            prompt_gain * (1.0 + noise) < 1.0
                || (falls_short(prompt_gain) && falls_short(generation_gain))
        }
    }

    /// A value between the lowest sound one and the limit, unless the card has filled up for no
    /// gain.
    fn narrow(&self, sound: &[SoundTrial]) -> Option<u64> {
        if sound.windows(2).any(|pair| is_dead_end(&pair[0], &pair[1])) {
            return None;
        }
        match sound {
            // The first value to fill the card is at the limit, or next to it.
            [low, high, ..] if low.is_full && !high.is_full && self.is_open_below(low) => {
                Some(low.value - 1)
            }
            _ => self.just_below(sound.first()?),
        }
    }

    /// Whether the value right below a trial exists, and has not been tried.
    fn is_open_below(&self, trial: &SoundTrial) -> bool {
        trial.value > self.tried_below(trial.value).map_or(0, |tried| tried + 1)
    }

    /// An untried value between `high` and the trial below it.
    ///
    /// It is the one that `high`'s free memory predicts, or else the middle. A prediction is moved
    /// towards the middle until bisection could still finish on either side of it.
    fn just_below(&self, high: &SoundTrial) -> Option<u64> {
        let lowest = self.tried_below(high.value).map_or(0, |tried| tried + 1);
        let highest = high.value.checked_sub(1).filter(|value| *value >= lowest)?;
        let middle = lowest.midpoint(highest);
        let guess =
            high.predicted_limit.filter(|predicted| predicted + 1 >= lowest).unwrap_or(middle);
        // Not counting this trial, and one that is kept back for refining.
        let trials_left = MAX_TRIALS.saturating_sub(self.trials.len() + 2);
        let bisectable_values = (1 << trials_left) - 1;
        let from = highest.saturating_sub(bisectable_values).max(lowest);
        let to = highest.min(lowest + bisectable_values);
        Some(if from <= to { guess.clamp(from, to) } else { middle })
    }

    /// A value near the best one, since speed may sag just above the limit.
    fn refine(&self, sound: &[SoundTrial]) -> Option<u64> {
        let best = self.best(self.goal)?;
        let speed = sound.iter().find(|trial| trial.value == best)?.speed;
        let is_flat = sound.len() > 1
            && sound.iter().all(|trial| !speed.is_clearly_faster(&trial.speed, self.goal));
        if is_flat || best == 0 {
            return None;
        }
        let above = self.trials.iter().map(|trial| trial.value).filter(|value| *value > best).min();
        let gap_above = above.unwrap_or(self.highest + 1) - best;
        let gap_below = self.tried_below(best).map_or(0, |below| best - below);
        match (gap_below, gap_above) {
            // Little is open below, so look a little above.
            (0..=2, 3..) => Some(best + 2),
            // Otherwise halve the wider gap.
            (3.., _) if gap_below >= gap_above => Some(best - gap_below / 2),
            (3.., _) => Some(best + gap_above / 2),
            // Only the highest value is left.
            (_, 2) if above.is_none() => Some(best + 1),
            _ => None,
        }
    }
}

/// How many times as fast as `high` the prompts of `low` should be, by the line from `top` through
/// `high`. The time for a token grows evenly with the value. `None` if those two are too close
/// together to say.
fn gain_by_trend(low: &SoundTrial, high: &SoundTrial, top: &SoundTrial) -> Option<f64> {
    let known_span = top.value - high.value;
    let distance = high.value - low.value;
    if known_span <= distance / 2 {
        return None;
    }
    let time_saved =
        distance as f64 / known_span as f64 * (high.speed.prompt / top.speed.prompt - 1.0);
    Some(1.0 / (1.0 - time_saved).max(MIN_TREND_TIME))
}

/// Whether `low` has filled the card, and reads prompts no faster than `high` for it. Every lower
/// value would only spill.
fn is_dead_end(low: &SoundTrial, high: &SoundTrial) -> bool {
    // One of several cards may be full at every value.
    let still_gains = high.is_full && low.speed.is_clearly_faster(&high.speed, Goal::Generation);
    low.is_full && low.speed.prompt <= high.speed.prompt && !still_gains
}
