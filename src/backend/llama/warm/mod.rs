//! Warm return: a conversation's state is saved before an engine loses it, and restored before the
//! conversation's next turn.
//!
//! The engine compares the real tokens whatever is restored, so a wrong guess here costs a
//! prefill, and never changes an answer.

pub mod archive;
pub mod disk;
pub mod index;
pub mod saving;
pub mod signature;
pub mod slot_manager;
pub mod slots;
pub mod stats;

use std::path::PathBuf;

use crate::base::units::Size;

/// Fewer tokens are read again in a moment.
const SHORTEST_KEPT: u64 = 1024;

/// How far back a model can go in what it has read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheKind {
    /// To any token.
    Full,
    /// A little way, and further only through checkpoints, which most builds do not save.
    Sliding,
    /// Only through checkpoints.
    Recurrent,
}

#[derive(Clone, Debug)]
pub struct WarmSetup {
    /// The same for all processes that can use each other's files.
    pub key: u64,
    pub memory: CacheKind,
    pub can_rewind: bool,
    pub slots: usize,
    /// The most tokens that a slot takes.
    pub context: u64,
    /// Whether each new request moves the idle slots into the engine's prompt cache.
    pub clears_idle_slots: bool,
    pub prompt_cache: Size,
    /// A first guess, until a save has shown it.
    pub bytes_per_token: f64,
    pub budget: Size,
    /// The section's own `slot-save-path`.
    pub own_folder: Option<PathBuf>,
}
