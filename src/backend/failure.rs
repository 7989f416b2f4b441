//! The ways in which a child fails, whatever kind of server it is.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use crate::base::error::Error;
use crate::llama::log_parser::OomKind;

/// A failure, as the supervisor sees it from outside.
#[derive(Debug)]
pub enum Symptom {
    /// The load made no progress for this long.
    LoadStalled(Duration),
    /// The ready server neither answered nor worked for this long.
    Hung(Duration),
    /// The process ended without being told to.
    Died { status: io::Result<ExitStatus>, was_ready: bool },
}

/// A back end's explanation of a [`Symptom`].
#[derive(Debug)]
pub struct Diagnosis {
    /// Its cause starts with a verb, since the supervisor adds the subject.
    pub error: Error,
    /// Which memory ran out, if any did.
    pub oom: Option<OomKind>,
}

/// The error for a program that could not be started.
pub fn cannot_run(program: &str, error: &io::Error) -> Error {
    Error::retryable(
        format!("cannot run {program}: {error}"),
        "check that it is a program for this machine, and that memory is not exhausted",
    )
}
