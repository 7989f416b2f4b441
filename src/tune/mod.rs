//! Measuring real loads: `tune` for the fastest setting, and `bench` for a table of them.

pub mod all;
pub mod axis;
pub mod baseline;
pub mod bench;
pub mod completion;
pub mod joint;
pub mod measurement;
pub mod refine;
pub mod release;
pub mod reservation;
pub mod search;
pub mod text;
pub mod trial_runner;
pub mod tuner;
pub mod workload;
