//! The error of a request or a command: what went wrong, and what to do next.

use std::fmt;
use std::time::Duration;

/// What a caller can do about an [`Error`]. It decides the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The same request would fail again.
    Permanent,
    /// It is worth another try after this long.
    Retryable(Duration),
    /// The model is already in the state that was asked for.
    AlreadyDone,
    NotFound,
    Unauthorized,
    Forbidden,
    TooLarge,
    TooSlow,
}

/// What an error's cause is said of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A section or a process, by its name.
    Model(String),
    ToolServer,
}

/// An error for people to read. It prints as `SUBJECT CAUSE; NEXT STEP`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    /// Kept apart from the cause, so that each section of a shared process is told of its
    /// process's failure under its own name.
    pub subject: Option<Subject>,
    /// What went wrong. With a subject it starts with a verb: `crashed (signal 9)`.
    pub cause: String,
    pub next_step: String,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self { kind, subject: None, cause: cause.into(), next_step: next_step.into() }
    }

    /// An error that another try would meet again.
    pub fn permanent(cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self::new(ErrorKind::Permanent, cause, next_step)
    }

    /// An error that may be gone in a moment.
    pub fn retryable(cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self::new(ErrorKind::Retryable(Duration::from_secs(2)), cause, next_step)
    }

    /// Makes the model `name` the subject of the cause.
    pub fn about_model(self, name: &str) -> Self {
        Self { subject: Some(Subject::Model(name.to_owned())), ..self }
    }

    /// Replaces the subject. An error without one is left as it is.
    pub fn with_other_subject(mut self, subject: Subject) -> Self {
        if self.subject.is_some() {
            self.subject = Some(subject);
        }
        self
    }

    /// The subject and the cause, without the next step.
    pub fn summary(&self) -> String {
        match &self.subject {
            Some(Subject::Model(name)) => format!("model '{name}' {}", self.cause),
            Some(Subject::ToolServer) => format!("the tool server {}", self.cause),
            None => self.cause.clone(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}; {}", self.summary(), self.next_step)
    }
}

impl std::error::Error for Error {}

#[test]
fn another_subject_leaves_the_name_alone_where_the_cause_quotes_it() {
    let section = || Subject::Model("fast".to_owned());
    let error = Error::retryable("crashed: 'a' is odd", "try again");
    let renamed = error.clone().about_model("a").with_other_subject(section());
    assert_eq!(renamed.to_string(), "model 'fast' crashed: 'a' is odd; try again");
    assert_eq!(error.clone().with_other_subject(section()), error);
}
