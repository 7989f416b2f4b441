//! llama-server's `models-preset.ini`: reading it, editing it and writing it back.

pub mod document;
pub mod edit;
pub mod encoding;
pub mod engine_config;
pub mod export;
pub mod lines;
pub mod pasted;
pub mod quoting;
#[cfg(test)]
pub mod tests;

pub use self::encoding as text;
pub use super::{command_line, keys, merge as sections, resolver as scope};
