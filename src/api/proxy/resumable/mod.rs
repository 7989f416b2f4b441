//! Resumable streams: with `X-Conversation-Id`, a generation goes on after its client has left.
//!
//! The engine keeps the stream's bytes. The gateway stays connected to it in the client's place,
//! and so holds the lease and the slot until the generation ends.

pub mod registry;
pub mod routes;
pub mod session;
