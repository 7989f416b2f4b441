//! The rule for "an engine's GPU memory has come back after its exit".
//!
//! A driver frees the memory of a process some time after the process has gone. Whatever starts
//! the next engine waits for that, or the engine would find the card still full.

use std::time::Duration;

use crate::base::devices::NOISE;
use crate::base::units::Size;

/// How long to wait for memory after an exit. What is still in use then counts as another
/// program's.
pub const RELEASE_TIMEOUT: Duration = Duration::from_secs(15);

/// How often to read the cards while a load waits for memory to come back.
pub const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Whether the memory of a pool is back. `outstanding` is how much more of the pool is in use than
/// other programs used before the load. Up to [`NOISE`] is put down to those programs.
pub fn is_released(outstanding: Size) -> bool {
    outstanding <= NOISE
}
