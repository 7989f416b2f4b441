//! `tune --all`: the [joint search](super::joint) on real loads.
//!
//! [`levers`] finds the values that this engine and model have, and [`survey`] sizes them into the
//! search's space. [`tuner`] runs the loads, and keeps them in a [`record`], from which [`start`]
//! resumes.

pub mod levers;
pub mod record;
pub mod start;
pub mod survey;
pub mod tuner;
