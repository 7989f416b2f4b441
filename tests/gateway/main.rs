//! The real binary, from outside. `real_engine` runs it on llama-server and a real model; the
//! rest use the stand-in engine and card, which can fail on demand.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod bad_input;
mod command_line;
mod discovery;
mod engines;
mod faults;
mod preset_commands;
mod proxying;
mod real_engine;
mod reloading;
mod router_routes;
mod shutdown;
mod support;
mod swapping;
mod vram;
