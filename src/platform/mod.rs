//! The only code that knows the operating system. What it cannot know is `None`, never 0.

pub mod amdgpu;
pub mod process;
pub mod process_stats;
pub mod procfs;
pub mod ram;
pub mod signals;
pub mod sockets;
