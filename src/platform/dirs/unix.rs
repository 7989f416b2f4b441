//! The XDG folders. On macOS too they are where llama.cpp and most command-line tools look.

use std::path::PathBuf;

use etcetera::base_strategy::{BaseStrategy, Xdg};

use super::variable::absolute_path_in;

/// The variable that names the user's home folder.
pub const HOME_VARIABLE: &str = "HOME";
/// The variable that moves the [`config`] folder.
pub const CONFIG_VARIABLE: &str = "XDG_CONFIG_HOME";

/// The folder for the user's settings, which all programs share: `~/.config` by default.
pub fn config() -> Option<PathBuf> {
    match Xdg::new() {
        Ok(folders) => Some(folders.config_dir()),
        // An account without a home folder, as in a container, can still name one.
        Err(_) => absolute_path_in(CONFIG_VARIABLE),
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

/// The folder for the settings of the whole machine.
pub fn system_config() -> PathBuf {
    PathBuf::from("/etc")
}
