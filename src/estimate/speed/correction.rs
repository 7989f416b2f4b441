//! Corrects a typical machine's [`Cost`] by what this machine has shown.
//!
//! Each part of the cost gets a factor for the machine. The model gets one more, and so does its
//! setup. The factors are those that best explain the replies while straying least from 1: a
//! regression on logarithms, with a normal prior. So a reply with its experts in RAM mostly
//! corrects RAM's part, and says little of a model that is all on the GPU.

use std::array::from_fn;

use super::cost::{Cost, PARTS};

/// The factors: one for each part, then the model's, then the setup's.
const FACTORS: usize = PARTS + 2;
const MODEL: usize = PARTS;
const SETUP: usize = PARTS + 1;

// Each spread is the standard deviation of a logarithm, and so about a share.
/// How far a model strays from its cost, for its architecture and its quant.
const MODEL_SPREAD: f64 = 0.08;
/// The same for one way to run it.
const SETUP_SPREAD: f64 = 0.02;
/// The same for one with a booster, or with a number of threads that has not been seen.
const UNUSUAL_SETUP_SPREAD: f64 = 0.3;
/// How far the median of a few replies strays.
const REPLY_SPREAD: f64 = 0.04;
/// A reply that is off by more than so many spreads pulls no harder than one that is off by this.
const OUTLIER: f64 = 2.0;
/// The steps of Gauss-Newton. The problem is nearly linear, so a few are enough.
const STEPS: usize = 8;

type Vector = [f64; FACTORS];
type Matrix = [Vector; FACTORS];

/// How a reply is related to the setup that is forecast.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kinship {
    SameSetup,
    SameModel,
    OtherModel,
    /// It ran on other GPUs, or with another number of threads.
    Distant,
}

/// One measured speed.
pub struct Evidence {
    pub cost: Cost,
    /// What a token really took.
    pub seconds: f64,
    pub kinship: Kinship,
    /// How many pieces of evidence, this one included, share its model's quirks.
    pub siblings: usize,
}

impl Evidence {
    fn spread(&self) -> f64 {
        match self.kinship {
            Kinship::SameSetup => REPLY_SPREAD,
            Kinship::SameModel => REPLY_SPREAD.hypot(SETUP_SPREAD),
            Kinship::OtherModel => REPLY_SPREAD.hypot(MODEL_SPREAD),
            Kinship::Distant => UNUSUAL_SETUP_SPREAD,
        }
    }
}

/// A cost as this machine will have it.
pub struct Corrected {
    pub cost: Cost,
    /// The standard deviation of the logarithm of its total.
    pub spread: f64,
}

/// Corrects `cost`, whose parts differ between machines by `spread`.
pub fn correct(cost: &Cost, spread: &Cost, is_unusual: bool, evidence: &[Evidence]) -> Corrected {
    let mut priors = [MODEL_SPREAD; FACTORS];
    priors[..PARTS].copy_from_slice(&spread.parts());
    priors[SETUP] = if is_unusual { UNUSUAL_SETUP_SPREAD } else { SETUP_SPREAD };

    let mut logs = [0.0; FACTORS];
    for _ in 0..STEPS {
        let (precision, pull) = normal_equations(&logs, &priors, evidence);
        let step = solve(precision, pull);
        logs = from_fn(|factor| logs[factor] + step[factor].clamp(-1.0, 1.0));
    }
    let (precision, _) = normal_equations(&logs, &priors, evidence);
    let (cost, slopes) = apply(&logs, cost, Kinship::SameSetup);
    let solved = solve(precision, slopes);
    let variance: f64 = slopes.iter().zip(solved).map(|(slope, solved)| slope * solved).sum();
    Corrected { cost, spread: variance.sqrt().hypot(REPLY_SPREAD) }
}

/// A cost with the factors whose logarithms are `logs`, and the slope of its own logarithm in each.
fn apply(logs: &Vector, cost: &Cost, kinship: Kinship) -> (Cost, Vector) {
    let mut slopes = [0.0; FACTORS];
    slopes[MODEL] = f64::from(matches!(kinship, Kinship::SameSetup | Kinship::SameModel));
    slopes[SETUP] = f64::from(kinship == Kinship::SameSetup);
    let own = slopes[MODEL] * logs[MODEL] + slopes[SETUP] * logs[SETUP];
    let typical = cost.parts();
    let cost = Cost::from_parts(from_fn(|part| typical[part] * (logs[part] + own).exp()));
    slopes[..PARTS].copy_from_slice(&cost.parts().map(|seconds| seconds / cost.total()));
    (cost, slopes)
}

/// The equations whose solution is the next step from `logs`.
fn normal_equations(logs: &Vector, priors: &Vector, evidence: &[Evidence]) -> (Matrix, Vector) {
    let mut precision = [[0.0; FACTORS]; FACTORS];
    let mut pull = [0.0; FACTORS];
    for factor in 0..FACTORS {
        precision[factor][factor] = priors[factor].powi(-2);
        pull[factor] = -logs[factor] * precision[factor][factor];
    }
    for piece in evidence {
        let (cost, slopes) = apply(logs, &piece.cost, piece.kinship);
        let error = (piece.seconds / cost.total()).ln();
        let mut weight = piece.spread().powi(-2) / piece.siblings as f64;
        if piece.kinship != Kinship::SameSetup {
            weight *= (OUTLIER * piece.spread() / error.abs()).min(1.0);
        }
        for row in 0..FACTORS {
            pull[row] += weight * slopes[row] * error;
            for column in 0..FACTORS {
                precision[row][column] += weight * slopes[row] * slopes[column];
            }
        }
    }
    (precision, pull)
}

/// Solves `matrix × x = right` by Gauss-Jordan. The matrix is positive definite, so no pivot is 0.
fn solve(mut matrix: Matrix, mut right: Vector) -> Vector {
    for pivot in 0..FACTORS {
        for row in (0..FACTORS).filter(|row| *row != pivot) {
            let ratio = matrix[row][pivot] / matrix[pivot][pivot];
            matrix[row] = from_fn(|column| matrix[row][column] - ratio * matrix[pivot][column]);
            right[row] -= ratio * right[pivot];
        }
    }
    from_fn(|row| right[row] / matrix[row][row])
}
