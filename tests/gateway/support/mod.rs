//! A scratch folder with a preset, and a gateway running in it.

#[path = "../../stand_ins/card.rs"]
mod card;
mod client;
mod gateway;
mod home;
mod models;
pub mod process;
mod programs;
mod router;

use std::time::{Duration, Instant};

pub use card::Card;
pub use client::{CHAT, Reply};
pub use gateway::{Gateway, is_alive, signal};
pub use home::{Home, TWO_MODELS};
pub use models::{write_dense_model, write_hybrid_model, write_model, write_projector};
pub use programs::{real_engine, real_model, stand_in_disk, stand_in_engine};
pub use router::Router;

pub const CARD: Card =
    Card { total_mib: 16_000, other_mib: 0, release_ms: 0, hides_processes: false, is_lost: false };

/// Only a hang reaches it; no test measures speed.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in: {text}");
    }
}
