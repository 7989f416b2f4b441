//! llama-server as a back end.

pub mod binary;
pub mod config_file;
pub mod environment;
pub mod failure;
pub mod help;
pub mod invocation;
pub mod listing;
pub mod progress;
pub mod query;
pub mod warm;
