//! warmbunk lets llama-server models take turns on one small GPU.
//!
//! The product is the `warmbunk` program and its HTTP API; the library only backs the binary.
//! `docs/architecture.md` maps the modules.

mod api;
mod backend;
mod base;
mod blocking;
mod catalog;
mod cli;
mod config;
mod connect;
mod download;
mod estimate;
mod gateway;
mod gguf;
mod hardware;
mod llama;
mod models;
mod planner;
mod platform;
mod schedule;
mod state;
mod tune;

pub use cli::run;
