//! Warm return: a conversation's state is saved before an engine loses it, and restored before the
//! conversation's next turn.
//!
//! A file is offered only to an engine with the same [key](WarmSetup::key), and that engine compares
//! the real tokens. So a wrong guess here costs a prefill, and never changes an answer.
//!
//! Each request enters through [`slot_manager`]. That asks [`index`] what to do, and leaves the
//! doing to [`saving`] and [`restoring`], which call the engine through [`slots`] and keep the files
//! in the [`archive`]. A save starts with a [`dump`], whose [`checkpoints`] it then trims.

pub mod archive;
mod budget;
pub mod checkpoints;
pub mod disk;
pub mod dump;
pub mod index;
pub mod question;
pub mod restoring;
pub mod saving;
pub mod signature;
pub mod slot_manager;
pub mod slots;
pub mod state;
pub mod stats;

use std::path::PathBuf;
use std::time::Duration;

use crate::base::units::Size;
use crate::state::stamp::{Stamp, fingerprint};

/// The fewest tokens that a conversation must have to be saved. Fewer are read again in a moment.
const MIN_KEPT_TOKENS: u64 = 1024;

/// The kind of a model's cache, which decides how far it can go back in what it has read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheKind {
    /// Plain attention, which can go back to any token.
    Full,
    /// A sliding window. It can go back a little way, and further only through [`checkpoints`].
    Sliding,
    /// A recurrent state, which can go back only through checkpoints.
    Recurrent,
}

/// What warm return must know of one engine process.
#[derive(Clone, Debug)]
pub struct WarmSetup {
    /// The start of its files' names: the same for all processes that can use each other's files.
    pub key: u64,
    /// Whether the model's state depends on the size of its context, which only the running
    /// engine can tell. That size then goes into the key before the first request.
    pub key_needs_context: bool,
    /// The model's files as they were when the key was made.
    pub files: Vec<(PathBuf, Option<Stamp>)>,
    pub cache_kind: CacheKind,
    /// The tokens in a sliding window.
    pub window: u64,
    /// The most tokens of one conversation that the cache for sliding windows holds.
    pub window_capacity: u64,
    /// Whether the engine keeps checkpoints, from which it can go back to the end of a prompt.
    pub can_rewind: bool,
    /// How many requests the engine serves at once.
    pub slots: usize,
    /// The most tokens that a slot takes.
    pub context: u64,
    /// Whether each new request moves the idle slots into the engine's prompt cache.
    pub clears_idle_slots: bool,
    /// The size of the engine's own cache in RAM, for conversations that have left their slots.
    pub prompt_cache: Size,
    /// The size of one token's state. It is a guess until a save has shown it.
    pub bytes_per_token: f64,
    /// What a file takes however few tokens it has: a recurrent state or a window, and checkpoints.
    pub fixed_bytes: Size,
    /// How long the engine is idle before its conversations are saved. `None` for never.
    pub idle_delay: Option<Duration>,
    /// The disk space for this engine's files: `gateway.warm-disk`.
    pub budget: Size,
    /// The section's own `slot-save-path`.
    pub own_folder: Option<PathBuf>,
}

impl WarmSetup {
    /// The start of its files' names, for an engine that has the context that is noted here.
    pub fn key_at_its_context(&self) -> u64 {
        if self.key_needs_context { fingerprint(&(self.key, self.context)) } else { self.key }
    }
}
