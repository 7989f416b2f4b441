//! llama-server: the program, and the life of each child.

pub mod exchange;
pub mod launcher;
pub mod llama;
pub mod output;
pub mod recent_output;
pub mod supervisor;
pub mod upstream;
pub mod watchdog;
