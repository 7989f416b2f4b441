//! The folders in which the system expects a program's settings and state.

use std::path::PathBuf;

use etcetera::base_strategy::{BaseStrategy, Xdg};

/// The user's home folder.
pub fn home() -> Option<PathBuf> {
    etcetera::home_dir().ok()
}

/// The folder for the user's settings, which all programs share: `~/.config` by default.
pub fn config() -> Option<PathBuf> {
    match Xdg::new() {
        Ok(folders) => Some(folders.config_dir()),
        // An account without a home folder, as in a container, can still name one.
        Err(_) => absolute_path_in("XDG_CONFIG_HOME"),
    }
}

/// The folder for the user's state, which all programs share: `~/.local/state` by default.
pub fn state() -> Option<PathBuf> {
    match Xdg::new() {
        Ok(folders) => folders.state_dir(),
        Err(_) => absolute_path_in("XDG_STATE_HOME"),
    }
}

/// The folder for the user's data, which all programs share: `~/.local/share` by default.
pub fn data() -> Option<PathBuf> {
    match Xdg::new() {
        Ok(folders) => Some(folders.data_dir()),
        Err(_) => absolute_path_in("XDG_DATA_HOME"),
    }
}

/// The state folder that the service manager has made for this service alone.
pub fn service_state() -> Option<PathBuf> {
    absolute_path_in("STATE_DIRECTORY")
}

/// The folder for the settings of the whole machine.
pub fn system_config() -> PathBuf {
    PathBuf::from("/etc")
}

/// The path in an environment variable. An empty or relative one counts as unset.
fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
