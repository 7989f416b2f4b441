//! llama-server's `models-preset.ini`: reading it, editing it and writing it back.

pub mod command_line;
pub mod document;
pub mod edit;
pub mod engine_config;
pub mod export;
pub mod keys;
pub mod lines;
pub mod pasted;
pub mod quoting;
pub mod scope;
pub mod sections;
#[cfg(test)]
pub mod tests;
pub mod text;
