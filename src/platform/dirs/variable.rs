//! Folders that environment variables name.

use std::path::PathBuf;

/// The path in an environment variable. An empty or relative one counts as unset.
pub fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
