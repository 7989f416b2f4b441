//! How a command fails.

use crate::base::error::Error;
use crate::platform::hints::OUT_OF_DESCRIPTORS;

/// Why a command stopped.
pub enum Failure {
    /// It could not do its work, and exits with 1.
    Problem(Error),
    /// Its arguments are wrong, and it exits with 2.
    Usage(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Problem(error)
    }
}

/// The error for a runtime or a signal handler that the system refuses.
pub fn cannot_start(error: std::io::Error) -> Error {
    Error::retryable(format!("cannot start: {error}"), OUT_OF_DESCRIPTORS)
}
