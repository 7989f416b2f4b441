//! Finding the models that people already have, for `init` and `add`: in nested folders, in the
//! stores of LM Studio and Ollama, and in the hub's cache. Every file is used where it lies.
//!
//! All of it blocks on the disk. `--models-dir` has the router's simpler rules, in
//! [`folder`](super::folder).

pub mod findings;
pub mod lm_studio;
pub mod ollama;
pub mod pairing;
pub mod settings;
pub mod walk;

use std::path::PathBuf;

use super::hf_cache::HubCache;

/// The folders in which other programs keep models on this machine, as far as they exist.
pub fn known_folders(hub: &HubCache) -> Vec<PathBuf> {
    let mut folders = lm_studio::folders();
    folders.extend(ollama::folders());
    folders.extend(hub.root().map(PathBuf::from));
    folders.retain(|folder| folder.is_dir());
    folders
}
