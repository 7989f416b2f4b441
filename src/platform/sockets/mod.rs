//! Where the children listen, and connecting to them.

mod backlog;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::path::PathBuf;

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;
use crate::blocking::{self, BRIEF_TIMEOUT};

/// Whether each child needs a key of its own, because any program can reach its port.
pub const NEEDS_KEYS: bool = cfg!(windows);

/// Whether a reset connection proves that the child has not read its request. Windows resets all
/// connections of a process that dies.
pub const RESET_MEANS_UNREAD: bool = cfg!(unix);

/// Removes the socket of a child that has ended.
pub async fn remove(path: PathBuf) {
    blocking::run("sockets", BRIEF_TIMEOUT, move || std::fs::remove_file(path)).await;
}
