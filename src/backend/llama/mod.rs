//! llama-server as a back end: finding the program, asking it questions, and running it.

pub mod assumed_options;
pub mod binary;
pub mod config_file;
pub mod environment;
pub mod failure;
pub mod help;
pub mod install;
pub mod invocation;
pub mod listing;
pub mod progress;
pub mod query;
pub mod server;
pub mod warm;
