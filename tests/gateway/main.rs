//! The real binary, from outside. `real_engine` runs it on llama-server and a real model; the
//! rest use the stand-in engine and card, which can fail on demand.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// The tests of the other systems use only a part of `support`.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

// These run on every system.
mod commands;
mod control;
mod downloads;
mod llama_swap;
mod ollama;
mod preset_commands;
mod proxying;
mod reloading;
mod shutdown;
mod support;
mod swapping;
mod systems;
mod warm_return;

// There is no NVML for macOS.
#[cfg(not(target_os = "macos"))]
mod vram;

// These need `/proc`, shell scripts or the real engine, or test what is alike on every system.
#[cfg(target_os = "linux")]
mod access;
#[cfg(target_os = "linux")]
#[allow(dead_code)]
#[path = "../../benches/memory/accuracy.rs"]
mod accuracy;
#[cfg(target_os = "linux")]
mod agents;
#[cfg(target_os = "linux")]
mod bad_input;
#[cfg(target_os = "linux")]
mod collection;
#[cfg(target_os = "linux")]
mod command_line;
#[cfg(target_os = "linux")]
mod connect;
#[cfg(target_os = "linux")]
mod dashboard;
#[cfg(target_os = "linux")]
mod discovery;
#[cfg(target_os = "linux")]
mod engines;
#[cfg(target_os = "linux")]
mod faults;
#[cfg(target_os = "linux")]
mod forecasts;
#[cfg(target_os = "linux")]
mod gateway_downloads;
#[cfg(target_os = "linux")]
mod installing;
#[cfg(target_os = "linux")]
mod isolation;
#[cfg(target_os = "linux")]
mod learning;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod observing;
#[cfg(target_os = "linux")]
mod plan;
#[cfg(target_os = "linux")]
mod pools;
#[cfg(target_os = "linux")]
mod quants;
#[cfg(target_os = "linux")]
mod read_ahead;
#[cfg(target_os = "linux")]
mod real_engine;
#[cfg(target_os = "linux")]
mod router_routes;
#[cfg(target_os = "linux")]
mod running;
#[cfg(target_os = "linux")]
mod service;
#[cfg(target_os = "linux")]
#[path = "../../benches/memory/shapes.rs"]
mod shapes;
#[cfg(target_os = "linux")]
mod snapshots;
#[cfg(target_os = "linux")]
mod tune_all;
#[cfg(target_os = "linux")]
mod tuning;
#[cfg(target_os = "linux")]
mod warm_parity;
