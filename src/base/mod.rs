//! Sizes, ids, errors and diagnostics: what every other module is written in.

pub mod devices;
pub mod diagnostic;
pub mod error;
pub mod ids;
pub mod redact;
pub mod secret;
pub mod units;
pub mod usage;
