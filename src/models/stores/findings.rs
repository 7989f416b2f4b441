//! The result of a search for models.

use crate::base::error::Error;
use crate::config::merge::DiscoveredModel;

/// The models that were found, and what the user should know of the search.
#[derive(Debug, Default)]
pub struct Findings {
    pub models: Vec<DiscoveredModel>,
    /// What was left out, or may not work.
    pub warnings: Vec<Error>,
}

impl Findings {
    pub fn warn(&mut self, cause: impl Into<String>, next_step: impl Into<String>) {
        self.warnings.push(Error::permanent(cause, next_step));
    }
}
