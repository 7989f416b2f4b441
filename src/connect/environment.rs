//! The parts of the user's environment that decide where a client looks for its config.

use std::path::{Path, PathBuf};

/// The home folder, the variables and the disk. Tests give their own.
pub struct Environment {
    pub home: PathBuf,
    /// Reads a variable that holds a path.
    pub variable: fn(&str) -> Option<PathBuf>,
    pub exists: fn(&Path) -> bool,
}

impl Environment {
    /// The folder that `variable` names, or else `in_home` under the home folder.
    pub fn folder(&self, variable: &str, in_home: &str) -> PathBuf {
        (self.variable)(variable).unwrap_or_else(|| self.home.join(in_home))
    }
}
