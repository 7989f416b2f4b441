//! Installing llama.cpp's official builds.
//!
//! [`releases`] finds the archives for this system, [`archive`] unpacks them, and [`installed`] keeps
//! the builds side by side and knows which one is in use.

pub mod archive;
pub mod installed;
pub mod releases;
