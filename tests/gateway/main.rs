//! The real binary, from outside. `real_engine` runs it on llama-server and a real model; the
//! rest use the stand-in engine and card, which can fail on demand.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
#[allow(dead_code)]
#[path = "../../benches/memory/accuracy.rs"]
mod accuracy;
mod agents;
mod bad_input;
mod collection;
mod command_line;
mod connect;
mod control;
mod discovery;
mod downloads;
mod engines;
mod faults;
mod forecasts;
mod installing;
mod isolation;
mod learning;
mod limits;
mod observing;
mod plan;
mod pools;
mod preset_commands;
mod proxying;
mod quants;
mod read_ahead;
mod real_engine;
mod reloading;
mod router_routes;
mod running;
mod service;
#[path = "../../benches/memory/shapes.rs"]
mod shapes;
mod shutdown;
mod snapshots;
mod support;
mod swapping;
mod tune_all;
mod tuning;
mod vram;
mod warm_parity;
mod warm_return;
