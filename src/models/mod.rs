//! Model files on this machine: finding them, and reading their headers.

pub mod abilities;
pub mod discovery;
pub mod folder;
pub mod hf_cache;
pub mod hub;
pub mod locate;
pub mod modalities;
pub mod paths;
pub mod shards;
pub mod stores;
