//! warmbunk lets llama-server models take turns on one small GPU.
//!
//! The product is the `warmbunk` program and its HTTP API; the library only backs the binary.
//! `docs/architecture.md` maps the modules.

mod blocking;
mod catalog;
mod cli;
mod connect;
mod devices;
mod diagnostic;
mod engine;
mod estimate;
mod fault;
mod flags;
mod gateway;
mod gguf;
mod http;
mod outline;
mod preset;
mod probe;
mod registry;
mod remote;
mod schedule;
mod search;
mod secrets;
mod store;
mod tune;
mod units;
mod warm;

pub use cli::run;
