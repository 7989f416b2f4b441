//! The folders in which the system expects a program's settings and state.

#[cfg(unix)]
mod unix;
mod variable;
#[cfg(windows)]
mod windows;

use std::path::PathBuf;

#[cfg(unix)]
pub use self::unix::*;
use self::variable::absolute_path_in;
#[cfg(windows)]
pub use self::windows::*;

/// The user's home folder.
pub fn home() -> Option<PathBuf> {
    etcetera::home_dir().ok()
}

/// The state folder that the service manager has made for this service alone.
pub fn service_state() -> Option<PathBuf> {
    absolute_path_in("STATE_DIRECTORY")
}
