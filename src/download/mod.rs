//! Fetching files over HTTP, for models and for engines.
//!
//! [`client`] makes one request. [`range`] reads a part of a file, and mends broken connections.
//! [`transfer`] reads a whole file on several connections into a [`partial`] one, which gets its
//! final name only once its digest is right.

pub mod client;
pub mod error;
pub mod partial;
pub mod range;
pub mod thread;
pub mod transfer;
