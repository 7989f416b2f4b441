//! Bayesian linear regression: a quantity is a sum of effects, each of uncertain size, and every
//! measurement of such a sum narrows them down.

use std::f64::consts::TAU;

/// An uncertain number, as a normal distribution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    pub mean: f64,
    /// The standard deviation.
    pub spread: f64,
}

impl Guess {
    /// The probability that the number is above `bound`.
    pub fn chance_above(self, bound: f64) -> f64 {
        normal_below(self.spreads_above(bound))
    }

    /// The mean of the number, if all below zero counts as zero: the expected improvement.
    pub fn expected_gain(self) -> f64 {
        let score = self.spreads_above(0.0);
        self.mean * normal_below(score) + self.spread * normal_density(score)
    }

    fn spreads_above(self, bound: f64) -> f64 {
        (self.mean - bound) / self.spread.max(1e-9)
    }
}

fn normal_density(score: f64) -> f64 {
    (-score * score / 2.0).exp() / TAU.sqrt()
}

/// The normal distribution function, to within 0.0002.
fn normal_below(score: f64) -> f64 {
    (1.0 + (0.797_884_56 * (score + 0.044_715 * score.powi(3))).tanh()) / 2.0
}

/// Identifies an effect.
pub type EffectId = u64;

/// One part of a sum: an effect, so many times.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub effect: EffectId,
    pub weight: f64,
    /// The effect's size before any measurement.
    pub prior: Guess,
}

/// The terms of `sum` less those of `other`. What both have cancels, and its uncertainty with it.
pub fn difference(sum: &[Term], other: &[Term]) -> Vec<Term> {
    let mut terms = sum.to_vec();
    for term in other {
        match terms.iter_mut().find(|own| own.effect == term.effect) {
            Some(own) => own.weight -= term.weight,
            None => terms.push(Term { weight: -term.weight, ..*term }),
        }
    }
    terms.retain(|term| term.weight != 0.0);
    terms
}

/// What is believed of the effects that have been in a measurement. Any other is as its prior says.
#[derive(Default)]
pub struct Belief {
    /// The effects in order, each with its place in `means` and `covariance`.
    places: Vec<(EffectId, usize)>,
    means: Vec<f64>,
    covariance: Vec<Vec<f64>>,
}

impl Belief {
    /// The sum of `terms`, no two of which have the same effect.
    pub fn predict(&self, terms: &[Term]) -> Guess {
        let mut mean = 0.0;
        let mut variance = 0.0;
        let mut measured: Vec<(usize, f64)> = Vec::with_capacity(terms.len());
        for term in terms {
            let Ok(place) = self.place_of(term.effect) else {
                mean += term.weight * term.prior.mean;
                variance += (term.weight * term.prior.spread).powi(2);
                continue;
            };
            let row = &self.covariance[place];
            mean += term.weight * self.means[place];
            variance += term.weight * term.weight * row[place];
            for (other, weight) in &measured {
                variance += 2.0 * term.weight * weight * row[*other];
            }
            measured.push((place, term.weight));
        }
        Guess { mean, spread: variance.max(0.0).sqrt() }
    }

    /// The mean of [`Self::predict`] alone, which is far less work.
    pub fn mean(&self, terms: &[Term]) -> f64 {
        let size = |term: &Term| {
            self.place_of(term.effect).map_or(term.prior.mean, |place| self.means[place])
        };
        terms.iter().map(|term| term.weight * size(term)).sum()
    }

    /// Learns that the sum of `terms` was measured as `value`, give or take `noise`.
    pub fn observe(&mut self, terms: &[Term], value: f64, noise: f64) {
        let expected = self.predict(terms);
        let variance = expected.spread.powi(2) + noise * noise;
        self.update(terms, (value - expected.mean) / variance, 1.0 / variance);
    }

    /// Learns only that the sum of `terms` is above `bound`.
    pub fn observe_above(&mut self, terms: &[Term], bound: f64, noise: f64) {
        self.observe_beyond(terms, bound, 1.0, noise);
    }

    /// Learns only that the sum of `terms` is below `bound`.
    pub fn observe_below(&mut self, terms: &[Term], bound: f64, noise: f64) {
        self.observe_beyond(terms, bound, -1.0, noise);
    }

    /// Takes on the mean and the variance of the distribution that is cut off at `bound`.
    fn observe_beyond(&mut self, terms: &[Term], bound: f64, side: f64, noise: f64) {
        let expected = self.predict(terms);
        let spread = expected.spread.hypot(noise);
        let score = side * (expected.mean - bound) / spread;
        // Far in the tail the quotient is one of two tiny numbers, and its limit is more exact.
        let shift = if score < -2.0 {
            -score - 0.75 / score
        } else {
            normal_density(score) / normal_below(score)
        };
        let narrowing = (shift * (shift + score)).clamp(0.0, 0.95);
        self.update(terms, side * shift / spread, narrowing / (spread * spread));
    }

    /// A Kalman filter's step. Each effect moves by `pull` times its covariance with the sum.
    fn update(&mut self, terms: &[Term], pull: f64, narrowing: f64) {
        let weights: Vec<(usize, f64)> =
            terms.iter().map(|term| (self.place_or_add(term), term.weight)).collect();
        let with_sum = |row: &Vec<f64>| weights.iter().map(|(at, weight)| weight * row[*at]).sum();
        let shared: Vec<f64> = self.covariance.iter().map(with_sum).collect();
        for (place, own) in shared.iter().enumerate() {
            self.means[place] += pull * own;
            for (cell, other) in self.covariance[place].iter_mut().zip(&shared) {
                *cell -= narrowing * own * other;
            }
        }
    }

    /// An effect's place, or else where it belongs in `places`.
    fn place_of(&self, effect: EffectId) -> Result<usize, usize> {
        let found = self.places.binary_search_by_key(&effect, |(known, _)| *known)?;
        Ok(self.places[found].1)
    }

    fn place_or_add(&mut self, term: &Term) -> usize {
        self.place_of(term.effect).unwrap_or_else(|sorted| {
            let place = self.means.len();
            self.places.insert(sorted, (term.effect, place));
            self.means.push(term.prior.mean);
            for row in &mut self.covariance {
                row.push(0.0);
            }
            let mut row = vec![0.0; place];
            row.push(term.prior.spread.powi(2));
            self.covariance.push(row);
            place
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn term(effect: EffectId) -> Term {
        Term { effect, weight: 1.0, prior: Guess { mean: 0.0, spread: 1.0 } }
    }

    fn assert_near(guess: Guess, mean: f64, spread: f64) {
        let is_near = (guess.mean - mean).abs() < 0.01 && (guess.spread - spread).abs() < 0.01;
        assert!(is_near, "{guess:?} is not {mean} ± {spread}");
    }

    #[test]
    fn a_sum_is_shared_among_its_effects_until_one_is_measured_alone() {
        let mut belief = Belief::default();
        belief.observe(&[term(2), term(1)], 4.0, 0.001);
        assert_near(belief.predict(&[term(1)]), 2.0, 0.5_f64.sqrt());
        belief.observe(&[term(2)], 1.0, 0.001);
        assert_near(belief.predict(&[term(1)]), 3.0, 0.0);
        assert_near(belief.predict(&difference(&[term(1), term(3)], &[term(2)])), 2.0, 1.0);
    }

    #[test]
    fn a_bound_gives_the_moments_of_the_truncated_normal_distribution() {
        let mut belief = Belief::default();
        belief.observe_above(&[term(1)], 0.0, 0.0);
        assert_near(belief.predict(&[term(1)]), 0.798, 0.603);
        belief.observe_below(&[term(2)], -10.0, 0.0);
        assert!(belief.predict(&[term(2)]).mean < -10.0);
    }
}
