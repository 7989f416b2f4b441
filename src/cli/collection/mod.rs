//! The commands that keep the collection of models: `init`, `add`, `remove` and `list`.
//!
//! [`append`] writes the sections, also for the commands that download.

pub mod add;
pub mod append;
pub mod download;
pub mod identity;
pub mod init;
pub mod list;
pub mod remove;
pub mod search;
