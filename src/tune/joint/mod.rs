//! The search of `tune --all`, for the fastest combination of several options.
//!
//! There are thousands of combinations and time for twenty loads, so this is Bayesian optimisation:
//! it keeps a model of the machine, loads what that model finds most promising, and corrects the
//! model by the result. It only computes, and every answer follows from the trials alone. So a
//! stored list of trials is all that it takes to resume.
//!
//! | File | Job |
//! |---|---|
//! | [`space`] | the options, their values, and what the estimate and the forecast say of them |
//! | [`effects`] | what each value is guessed to do to speed and memory, before any trial |
//! | [`belief`] | the arithmetic by which a measurement corrects such guesses |
//! | [`trial`] | one load, and what it measured |
//! | [`findings`] | what all trials show together: speeds, what fits, and what has spilled |
//! | [`search`] | what to load next |
//! | [`winner`] | what is best, and which changes are too small to tell from noise |

pub mod belief;
pub mod effects;
pub mod findings;
pub mod search;
#[cfg(test)]
mod simulation;
pub mod space;
#[cfg(test)]
mod tests;
pub mod trial;
pub mod winner;
