//! The descendants of a server that have left its process group, as a daemon does.
//!
//! They are known by a variable that they have inherited. On Windows none can leave its job, and on
//! macOS they are not found.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

#[cfg(target_os = "linux")]
pub use self::linux::*;
#[cfg(not(target_os = "linux"))]
pub use self::other::*;
