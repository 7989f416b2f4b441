//! Which value to try next.

use super::{CLIFF_WHEN_FULL, Goal, Good, MOST_TRIALS, Search, Speed, Trial, is_level};

/// From the highest value down to 0, a sound model gains at least so much of its speed.
const LEAST_SLOPE: f64 = 0.25;

impl Good {
    /// Also where the card's memory is not known.
    fn may_be_full(&self) -> bool {
        self.is_full || self.may_allow.is_none_or(|allowed| allowed >= self.value)
    }
}

impl Search {
    pub fn next(&self) -> Option<u64> {
        if self.trials.len() >= MOST_TRIALS {
            return None;
        }
        let Some(top) = self.trials.iter().max_by_key(|trial| trial.value) else {
            return Some(self.first.min(self.highest));
        };
        let good = self.good();
        if let ([_], [only @ Good { value: 1.., is_full: false, .. }]) =
            (&self.trials[..], &good[..])
        {
            // Far enough down for the gain to show.
            let step = only.value.saturating_sub(self.part(12));
            return Some(only.may_allow.map_or(step, |allowed| allowed.min(step)));
        }
        self.climb(top, &good)
            .or_else(|| self.refine(&good).filter(|_| self.has_a_peak(&good)))
            .or_else(|| self.look_between(&good))
            .or_else(|| self.narrow(&good))
            .or_else(|| self.refine(&good))
    }

    fn part(&self, parts: u64) -> u64 {
        self.highest.div_ceil(parts)
    }

    /// Upwards, until a trial is known to be sound and speed has stopped rising with the value.
    fn climb(&self, top: &Trial, good: &[Good]) -> Option<u64> {
        let has_failed_at_top = good.last().is_some_and(|it| it.value < top.value);
        let still_rises = matches!(good, [.., below, last]
            if !below.may_be_full() && last.speed.is_clearly_faster(&below.speed, self.goal));
        if top.value >= self.highest
            || has_failed_at_top
            || (self.is_above_the_cliff(good) && !still_rises)
        {
            return None;
        }
        let step = match self.trials.len() {
            // If no value mends it, that should show soon.
            1 if top.has_error => self.part(2),
            _ if top.has_error => self.highest,
            // The estimate is seldom far off.
            1 if good.iter().all(|it| it.is_full) => self.part(12),
            1 | 2 => self.part(4),
            _ => self.part(3),
        };
        Some(self.highest.min(top.value + step))
    }

    /// Trials that have all spilled look good beside each other. What rules that out is a trial
    /// with room to spare, above a cliff or speeds that rise as they should.
    fn is_above_the_cliff(&self, good: &[Good]) -> bool {
        let has_cliff = self.trials.iter().any(|trial| {
            let has_fallen =
                |it: Speed| self.above(trial).any(|other| it.has_fallen_from(&other, Goal::Prompt));
            trial.speed.is_some_and(has_fallen)
        });
        let rises = |low: &Good, high: &Good| {
            [Goal::Prompt, Goal::Generation].into_iter().all(|goal| {
                low.speed.is_clearly_faster(&high.speed, goal)
                    && low.speed.score(goal) > high.speed.score(goal) * self.least_rise(low, high)
            })
        };
        good.iter().enumerate().any(|(at, high)| {
            !high.is_full && (has_cliff || good[..at].iter().any(|low| rises(low, high)))
        })
    }

    fn least_rise(&self, low: &Good, high: &Good) -> f64 {
        1.0 + LEAST_SLOPE * (high.value - low.value) as f64 / self.highest as f64
    }

    /// Whether both speeds fall below the best value, and by degrees, so that the limit matters little.
    fn has_a_peak(&self, good: &[Good]) -> bool {
        let best = self.best(self.goal);
        good.windows(3).any(|three| {
            Some(three[2].value) <= best
                && three.windows(2).all(|pair| {
                    let is_faster = |goal| pair[1].speed.is_clearly_faster(&pair[0].speed, goal);
                    is_faster(Goal::Prompt) && is_faster(Goal::Generation)
                })
        })
    }

    /// Far below its neighbour, a spilled trial may be no slower than that, and so pass for good.
    /// The cliff then lies between them, so the highest such gap is closed first.
    fn look_between(&self, good: &[Good]) -> Option<u64> {
        let prompts_ignore_it = good.len() > 2 && is_level(good, Goal::Prompt);
        for (at, pair) in good.windows(2).enumerate().rev() {
            let [low, high] = pair else { continue };
            let fills_the_card = low.is_full && !high.is_full;
            let lags = !prompts_ignore_it && self.lags(low, &good[at + 1..]);
            if (fills_the_card || lags)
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

    /// Whether its prompts have gained less than the distance, its generation or the trend of the
    /// trials above it promise.
    fn lags(&self, low: &Good, above: &[Good]) -> bool {
        let Some((high, top)) = above.first().zip(above.last()) else {
            return false;
        };
        let (gain, noise) =
            (low.speed.prompt / high.speed.prompt, low.speed.noise + high.speed.noise);
        // The time for a token grows evenly with the value.
        let trend = (top.value - high.value > (high.value - low.value) / 2).then(|| {
            let reach = (high.value - low.value) as f64 / (top.value - high.value) as f64;
            1.0 / (1.0 - reach * (high.speed.prompt / top.speed.prompt - 1.0)).max(0.1)
        });
        let generation_gain = low.speed.generation / high.speed.generation;
        let falls_short = |gain: f64| gain * (1.0 + noise) < self.least_rise(low, high);
        if low.may_be_full() {
            let promised = generation_gain.max(trend.unwrap_or(1.0));
            falls_short(gain) || gain * (1.0 + CLIFF_WHEN_FULL + noise) < promised
        } else {
            // Some drivers spill before the card is full, so room does not excuse a plain sign.
            gain * (1.0 + noise) < 1.0 || (falls_short(gain) && falls_short(generation_gain))
        }
    }

    /// Towards the limit, unless the card has filled up for no gain.
    fn narrow(&self, good: &[Good]) -> Option<u64> {
        let has_ended = good.windows(2).any(|pair| is_dead_end(&pair[0], &pair[1]));
        match good {
            _ if has_ended => None,
            // The first value to fill the card is at the limit, or next to it.
            [low, high, ..] if low.is_full && !high.is_full && self.is_open_below(low) => {
                Some(low.value - 1)
            }
            _ => self.just_below(good.first()?),
        }
    }

    fn is_open_below(&self, good: &Good) -> bool {
        good.value > self.tried_below(good.value).map_or(0, |tried| tried + 1)
    }

    /// Between `high` and the trial below it: the guess that memory suggests, as long as bisection
    /// could still finish after it.
    fn just_below(&self, high: &Good) -> Option<u64> {
        let lowest = self.tried_below(high.value).map_or(0, |tried| tried + 1);
        let highest = high.value.checked_sub(1).filter(|it| *it >= lowest)?;
        let middle = lowest.midpoint(highest);
        let guess = high.may_allow.filter(|hint| hint + 1 >= lowest).unwrap_or(middle);
        // One trial is kept back for refining.
        let reach = (1 << MOST_TRIALS.saturating_sub(self.trials.len() + 2)) - 1;
        let (from, to) = (highest.saturating_sub(reach).max(lowest), highest.min(lowest + reach));
        Some(if from <= to { guess.clamp(from, to) } else { middle })
    }

    /// Speed may sag just above the limit, so the best value's neighbours get a look.
    fn refine(&self, good: &[Good]) -> Option<u64> {
        let best = self.best(self.goal)?;
        let speed = good.iter().find(|it| it.value == best)?.speed;
        let is_flat =
            good.len() > 1 && good.iter().all(|it| !speed.is_clearly_faster(&it.speed, self.goal));
        let above = self.trials.iter().map(|trial| trial.value).filter(|it| *it > best).min();
        let gap_above = above.unwrap_or(self.highest + 1) - best;
        let gap_below = self.tried_below(best).map_or(0, |below| best - below);
        match (gap_below, gap_above) {
            _ if is_flat || best == 0 => None,
            (0..=2, 3..) => Some(best + 2),
            (3.., _) if gap_below >= gap_above => Some(best - gap_below / 2),
            (3.., _) => Some(best + gap_above / 2),
            (_, 2) if above.is_none() => Some(best + 1),
            _ => None,
        }
    }
}

/// Below a value that has filled the card and reads prompts no faster for it, there is only spill.
fn is_dead_end(low: &Good, high: &Good) -> bool {
    // One of several cards may be full at every value.
    let still_gains = high.is_full && low.speed.is_clearly_faster(&high.speed, Goal::Generation);
    low.is_full && low.speed.prompt <= high.speed.prompt && !still_gains
}
