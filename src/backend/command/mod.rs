//! Any server, run by its section's `gateway.command`.
//!
//! | Module | Job |
//! |---|---|
//! | [`line`] | finds the program, and fills in the placeholders |
//! | [`server`] | answers the methods of [`Backend`](super::Backend) |
//! | [`port`] | tells whether anything listens at the server's address |
//! | [`log`], [`failure`] | keep its last lines, and explain a failure by them |
//! | [`stop`] | runs `gateway.stop`, even if the gateway is killed |
//!
//! The command need not be the server. Behind `docker run` that is no descendant of ours, and a
//! launcher such as `docker start` may even exit while the server lives.

pub mod failure;
pub mod line;
pub mod log;
pub mod port;
pub mod server;
pub mod stop;
