//! Facts about llama-server: its options, and what it prints. Nothing here runs it.

pub mod buffer_sizes;
pub mod conflicts;
pub mod flags;
pub mod list_devices;
pub mod load_modes;
pub mod log_parser;
pub mod names;
pub mod option_groups;
pub mod options;
pub mod renames;
pub mod request_defaults;
pub mod samplers;
pub mod timings;
pub mod values;
