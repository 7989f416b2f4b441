//! The manual, checked against the product: its links, its references, the messages that it quotes,
//! and its examples.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic)]

mod examples;
mod links;
mod page;
mod presets;
mod reference;
mod shell;
mod source;

#[allow(dead_code)]
#[path = "../../benches/memory/shapes.rs"]
mod shapes;
#[allow(dead_code, unused_imports)]
#[path = "../gateway/support/mod.rs"]
mod support;
