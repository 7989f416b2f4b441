//! Tests of the search against simulated curves of speed.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A machine on which time for a token grows evenly with the value, as in published sweeps.
#[derive(Clone, Debug)]
struct Curve {
    highest: u64,
    /// The lowest value that is sound.
    limit: u64,
    /// How many values below it spill, before they run out of memory.
    spilling: u64,
    /// What a spill leaves of the prompt speed.
    cliff: f64,
    /// How many times as slow the highest value is as 0.
    slope: f64,
    noise: f64,
    /// How far off the memory's suggestion is, if there is one.
    hint_error: Option<i64>,
    /// How many values, from the limit down, still seem to leave room on the card.
    hidden: u64,
}

impl Curve {
    fn speed(&self, value: u64) -> Option<Speed> {
        let slowness =
            1.0 + (self.slope - 1.0) * value.max(self.limit) as f64 / self.highest as f64;
        let depth = self.limit.saturating_sub(value);
        let cliff = if depth > 0 { self.cliff } else { 1.0 };
        let generation = 60.0 / slowness * 0.97_f64.powi(depth as i32);
        (depth <= self.spilling).then_some(Speed {
            prompt: 600.0 / slowness * cliff,
            generation,
            noise: self.noise,
        })
    }

    fn search(&self, first: u64, seed: u64) -> Search {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut search =
            Search { highest: self.highest, first, goal: Goal::Overall, trials: Vec::new() };
        while let Some(value) = search.next() {
            assert!(
                value <= self.highest && search.trials.iter().all(|trial| trial.value != value),
                "{value} in {search:?}"
            );
            let mut shaken = |speed: f64| speed * (1.0 + self.noise * (2.0 * rng.f64() - 1.0));
            let speed = self.speed(value).map(|speed| Speed {
                prompt: shaken(speed.prompt),
                generation: shaken(speed.generation),
                ..speed
            });
            let predicted_limit = self.hint_error.map(|error| {
                self.limit.saturating_sub(self.hidden).saturating_add_signed(error).min(value)
            });
            search.trials.push(Trial {
                value,
                speed,
                has_error: false,
                has_spilled: false,
                is_full: predicted_limit.is_some() && value + self.hidden <= self.limit,
                predicted_limit,
            });
        }
        search
    }
}

prop_compose! {
    fn curve()(highest in 4..=64_u64)(
        highest in Just(highest),
        limit in 0..=highest,
        spilling in prop_oneof![Just(0), 1..8_u64, Just(99)],
        mildness in 0.0..1.0,
        slope in 1.8..3.0,
        noise in 0.0..0.03,
        hint_error in prop::option::of(-6..6_i64),
        hidden in prop_oneof![3 => 0..2_u64, 1 => 2..30_u64],
    ) -> Curve {
        // By speed alone, a mild cliff looks like the slope between two distant sound values.
        let mildest = match (hint_error, hidden) {
            (Some(_), 0..2) => 0.85,
            (None, _) => 0.7,
            // The card's figures mislead.
            _ => 0.5,
        };
        let cliff = 0.2 + (mildest - 0.2) * mildness;
        Curve { highest, limit, spilling, cliff, slope, noise, hint_error, hidden }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn wherever_it_starts_it_ends_near_the_best_speed(curve in curve(), first in 0..=64_u64, seed: u64) {
        let search = curve.search(first, seed);
        prop_assert!(search.trials.len() <= MAX_TRIALS);
        let best = search.best(Goal::Overall).unwrap();
        let score = |value| curve.speed(value).unwrap().score(Goal::Overall);
        prop_assert!(best >= curve.limit, "{:?}", search);
        prop_assert!(score(best) >= score(curve.limit) * (0.96 - 3.0 * curve.noise), "{:?}", search);
        for trial in search.trials.iter().filter(|trial| trial.value >= curve.limit) {
            prop_assert_eq!(search.outcome(trial), TrialOutcome::Ok);
        }
    }

    #[test]
    fn with_a_fair_estimate_and_no_noise_it_finds_the_limit_itself(curve in curve(), error in -4..=4_i64) {
        let curve = Curve { noise: 0.0, ..curve };
        let search = curve.search(curve.limit.saturating_add_signed(error), 0);
        prop_assert_eq!((search.best(Goal::Overall), search.limit()), (Some(curve.limit), curve.limit.checked_sub(1)));
    }

    #[test]
    fn it_ends_whatever_the_trials_say(
        highest in 0..200_u64,
        first in 0..200_u64,
        speeds in prop::array::uniform9(prop::option::of((0.1..900.0, 0.1..90.0, 0.0..0.9))),
    ) {
        let mut search = Search { highest, first, goal: Goal::Prompt, trials: Vec::new() };
        while let Some(value) = search.next() {
            prop_assert!(value <= highest && search.trials.iter().all(|trial| trial.value != value));
            let speed = speeds[search.trials.len()].map(|(prompt, generation, noise)| Speed { prompt, generation, noise });
            search.trials.push(Trial { value, speed, has_error: value % 2 == 0, has_spilled: false, is_full: value < first, predicted_limit: Some(first) });
        }
        prop_assert_eq!(search.best(Goal::Prompt).is_some(), search.trials.iter().any(|trial| trial.speed.is_some()));
    }
}

const PLAIN: Curve = Curve {
    highest: 48,
    limit: 0,
    spilling: 0,
    cliff: 1.0,
    slope: 2.5,
    noise: 0.01,
    hint_error: None,
    hidden: 0,
};

#[test]
fn a_model_that_fits_takes_two_trials() {
    let search = PLAIN.search(0, 0);
    assert_eq!((search.best(Goal::Overall), search.trials.len()), (Some(0), 2));
}

#[test]
fn where_nothing_loads_it_gives_up_at_the_highest_value() {
    let search = Curve { limit: 49, ..PLAIN }.search(20, 0);
    assert_eq!((search.best(Goal::Overall), search.limit()), (None, Some(48)));
}

#[test]
fn noise_on_a_flat_curve_is_not_chased() {
    for seed in 0..50 {
        let search = Curve { slope: 1.0, noise: 0.05, ..PLAIN }.search(0, seed);
        assert!(search.trials.len() <= 5 && search.limit().is_none(), "{search:?}");
    }
}

#[test]
fn a_mild_cliff_is_found_from_every_start() {
    for (limit, cliff, hint_error) in
        [(30, 0.75, Some(0)), (32, 0.8, Some(0)), (14, 0.8, Some(0)), (30, 0.75, None)]
    {
        for first in 0..=48 {
            let curve = Curve { limit, cliff, hint_error, spilling: 99, noise: 0.0, ..PLAIN };
            let search = curve.search(first, 0);
            let best = search.best(Goal::Overall).unwrap();
            assert!((limit..=limit + 1).contains(&best), "{search:?}");
            if first.abs_diff(limit) <= 4 {
                assert_eq!((best, search.limit()), (limit, Some(limit - 1)), "{search:?}");
            }
        }
    }
}

/// A trial that has left room for every lower value, with `speed` for prompts.
fn roomy(value: u64, speed: f64) -> Trial {
    Trial {
        value,
        speed: Some(Speed { prompt: speed, generation: speed / 10.0, noise: 0.0 }),
        has_error: false,
        has_spilled: false,
        is_full: false,
        predicted_limit: Some(0),
    }
}

fn failed(value: u64) -> Trial {
    Trial { speed: None, has_error: true, predicted_limit: None, ..roomy(value, 0.0) }
}

fn finish(first: u64, trial: impl Fn(u64) -> Trial) -> Search {
    let mut search = Search { highest: 48, first, goal: Goal::Overall, trials: Vec::new() };
    while let Some(value) = search.next() {
        search.trials.push(trial(value));
    }
    search
}

#[test]
fn it_goes_no_lower_than_a_full_trial_that_has_gained_nothing() {
    let search = finish(24, |value| match value {
        21.. => Trial { predicted_limit: Some(20), ..roomy(value, 9000.0 / value as f64) },
        _ => Trial { is_full: true, predicted_limit: Some(value), ..roomy(value, 410.0) },
    });
    assert_eq!((search.best(Goal::Overall), search.tried_below(20)), (Some(21), None));
}

#[test]
fn it_looks_above_its_highest_trial_when_that_is_the_best() {
    for (first, peak) in [(14, 30), (24, 40), (10, 22)] {
        let search = finish(first, |value| Trial {
            predicted_limit: Some(first - 4),
            ..roomy(value, 500.0 - 6.0 * value.abs_diff(peak) as f64)
        });
        assert!(search.best(Goal::Overall).unwrap().abs_diff(peak) <= 2, "{search:?}");
    }
}

#[test]
fn a_spill_that_seems_to_leave_room_is_found_by_its_speed() {
    for (limit, cliff) in [(40, 0.4), (36, 0.8)] {
        let curve = Curve {
            limit,
            cliff,
            spilling: 99,
            hint_error: Some(0),
            hidden: 26,
            noise: 0.0,
            ..PLAIN
        };
        assert_eq!(curve.search(11, 0).best(Goal::Overall), Some(limit));
    }
}

#[test]
fn a_failure_of_unknown_cause_may_be_the_limit_but_gets_three_loads_if_nothing_works() {
    let search = finish(10, |value| match value {
        18.. => Trial { predicted_limit: Some(18), ..roomy(value, 9000.0 / value as f64) },
        _ => failed(value),
    });
    assert_eq!((search.best(Goal::Overall), search.limit()), (Some(18), Some(17)));
    assert_eq!(search.outcome(&search.trials[0]), TrialOutcome::Error);
    let values: Vec<u64> = finish(10, failed).trials.iter().map(|trial| trial.value).collect();
    assert_eq!(values, [10, 34, 48]);
}

#[test]
fn a_level_curve_shows_that_the_option_has_no_effect() {
    assert!(finish(20, |value| roomy(value, 300.0)).has_no_effect());
    assert!(!PLAIN.search(0, 0).has_no_effect());
}
