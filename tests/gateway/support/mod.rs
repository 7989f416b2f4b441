//! A scratch folder with a preset, and a gateway running in it.

pub mod bare;
#[path = "../../stand_ins/card.rs"]
mod card;
mod client;
pub mod dialect;
mod gateway;
mod home;
pub mod hub;
mod models;
pub mod process;
mod programs;
mod router;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub mod system;
pub mod tiny;

use std::time::{Duration, Instant};

pub use card::{Card, OTHER_PID};
pub use client::{CHAT, Reply};
pub use gateway::Gateway;
pub use home::{Home, TWO_MODELS};
#[cfg(windows)]
pub use models::write_adapter;
pub use models::{
    write_dense_model, write_hybrid_model, write_model, write_model_with, write_projector,
};
pub use programs::{real_engine, real_model, stand_in_disk, stand_in_engine};
pub use router::Router;
pub use system::{Signal, is_alive, signal};

/// An empty first card of 16,000 MiB whose driver works.
pub const CARD: Card = Card {
    index: 0,
    total_mib: 16_000,
    other_mib: 0,
    release_ms: 0,
    hides_processes: false,
    is_lost: false,
};

/// The longest that a test waits for anything. Only a hang reaches it; no test measures speed.
pub const TIMEOUT: Duration = Duration::from_secs(90);

/// The value for a limit on silence that a test waits out. It is long enough that an engine which
/// is merely short of CPU time does not reach it.
pub const SILENCE_LIMIT: &str = "3s";

/// Waits until `holds` does, and fails after [`TIMEOUT`].
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Asserts that `text` contains each phrase.
#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in: {text}");
    }
}
