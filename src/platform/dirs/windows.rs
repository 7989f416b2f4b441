//! The folders of a Windows profile.

use std::path::PathBuf;

use etcetera::base_strategy::{BaseStrategy, Windows};

use super::variable::absolute_path_in;

/// The variable that names the user's home folder.
pub const HOME_VARIABLE: &str = "USERPROFILE";
/// The variable that moves the [`config`] folder.
pub const CONFIG_VARIABLE: &str = "APPDATA";

/// The folder for the user's settings, which all programs share: `%APPDATA%`.
pub fn config() -> Option<PathBuf> {
    Some(Windows::new().ok()?.config_dir())
}

/// The folder for the user's state, which all programs share: `%LOCALAPPDATA%`. Unlike
/// [`config`], it does not follow the user to other machines.
pub fn state() -> Option<PathBuf> {
    Some(Windows::new().ok()?.cache_dir())
}

/// The folder for the user's own programs: `%LOCALAPPDATA%\Programs`.
pub fn data() -> Option<PathBuf> {
    Some(state()?.join("Programs"))
}

/// The folder for the settings of the whole machine.
pub fn system_config() -> PathBuf {
    absolute_path_in("PROGRAMDATA").unwrap_or_else(|| PathBuf::from(r"C:\ProgramData"))
}
