//! Where a model is checked and sized for this machine, before anything is evicted for it.

pub mod expectation;
pub mod forecast;
pub mod machine;
pub mod preflight;
pub mod sizing;
pub mod starter_preset;
pub mod too_large;
pub mod warm_setup;
