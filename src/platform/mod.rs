//! The only code that knows the operating system. What it cannot know is `None`, never 0.
//!
//! A topic that differs between systems is a folder. Its `mod.rs` has what they share, and takes the
//! rest from the system's own file. Those files offer the same names.

pub mod allocator;
pub mod amdgpu;
pub mod clock;
pub mod cpu;
pub mod dirs;
pub mod fs;
pub mod guardian;
pub mod hints;
pub mod listen;
pub mod net;
pub mod nvidia;
pub mod page_cache;
pub mod process;
pub mod process_stats;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub mod procfs;
pub mod ram;
pub mod service;
pub mod signals;
pub mod sockets;
pub mod strays;
pub mod system;
pub mod user;
pub mod volume;
pub mod wddm;
pub mod wsl;
