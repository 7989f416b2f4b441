//! Why a request or a command cannot go on, and what to do next.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The same request would fail again.
    Lasting,
    /// Worth another try after this long.
    Passing(Duration),
    NotFound,
    Unauthorized,
    Forbidden,
    TooLarge,
    TooSlow,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub cause: String,
    pub next_step: String,
}

impl Fault {
    pub fn new(kind: FaultKind, cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), next_step: next_step.into() }
    }

    pub fn lasting(cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self::new(FaultKind::Lasting, cause, next_step)
    }

    pub fn passing(cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self::new(FaultKind::Passing(Duration::from_secs(2)), cause, next_step)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.next_step)
    }
}
