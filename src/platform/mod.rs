//! The only code that knows the operating system. What it cannot know is `None`, never 0.

pub mod amdgpu;
pub mod clock;
pub mod cpu;
pub mod dirs;
pub mod fs;
pub mod listen;
pub mod net;
pub mod nvidia;
pub mod page_cache;
pub mod process;
pub mod process_stats;
pub mod procfs;
pub mod ram;
pub mod service;
pub mod signals;
pub mod sockets;
pub mod system;
pub mod user;
