//! Why a command has failed, in words that name the next step.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use hyper::StatusCode;

use super::log::CommandLog;
use crate::backend::failure::Symptom;
use crate::base::error::Error;
use crate::platform::hints::SYSTEM_LOG;
use crate::platform::process;

/// What is known of a run that has failed.
pub struct FailedCommand<'a> {
    pub log: &'a CommandLog,
    /// The host and port at which it was expected.
    pub address: &'a str,
    pub health_path: &'a str,
    /// The last answer to a health check. `None` if there has been none.
    pub health_status: Option<StatusCode>,
}

impl FailedCommand<'_> {
    pub fn explain(&self, symptom: &Symptom) -> Error {
        let mut error = match symptom {
            Symptom::LoadStalled(duration) => self.stalled(*duration),
            Symptom::Hung(duration) => Error::retryable(
                format!("stopped answering for {}", humantime::format_duration(*duration)),
                "the next request starts it again; if it was at work, raise gateway.stall-timeout",
            ),
            Symptom::Died { status, was_ready } => self.died(status, *was_ready),
        };
        error.cause += &self.log.ending();
        error
    }

    fn stalled(&self, duration: Duration) -> Error {
        let Self { address, health_path, .. } = self;
        let duration = humantime::format_duration(duration);
        let Some(status) = self.health_status else {
            return Error::retryable(
                format!("failed to load: no answer on {address}, and no progress for {duration}"),
                "have it listen on `${PORT}` of 127.0.0.1, name its address in gateway.url, or raise gateway.load-timeout",
            );
        };
        let cause =
            format!("failed to load: {health_path} still answers {status} after {duration}");
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Error::permanent(cause, "give its key as gateway.api-key")
            }
            _ if is_wrong_request(status) => Error::permanent(
                cause,
                "set gateway.health to a path that it answers once it is ready, or to `none`",
            ),
            _ => Error::retryable(cause, "see `warmbunk logs`, or raise gateway.load-timeout"),
        }
    }

    fn died(&self, status: &io::Result<ExitStatus>, was_ready: bool) -> Error {
        let how = match status {
            Ok(status) => {
                process::loader_failure(status).map_or(status.to_string(), |found| found.0)
            }
            Err(error) => error.to_string(),
        };
        let cause = format!("{} ({how})", if was_ready { "has ended" } else { "failed to load" });
        let status = status.as_ref().ok();
        if status.is_some_and(|status| process::was_killed(*status)) {
            let next_step = format!(
                "try again; if nobody killed it, the machine ran out of RAM (see {SYSTEM_LOG})"
            );
            Error::retryable(cause, next_step)
        } else if self.log.oom.is_some() {
            Error::retryable(cause, "free some VRAM, or have its command take less")
        } else if was_ready {
            Error::retryable(cause, "the next request starts it again")
        } else if status.is_some_and(ExitStatus::success) {
            Error::permanent(
                cause,
                "check its gateway.command; one that leaves its server in the background needs a gateway.stop",
            )
        } else {
            Error::permanent(cause, "check its gateway.command; `warmbunk logs` has all its output")
        }
    }
}

/// Whether a health check that gets `status` asks for the wrong thing, so that waiting cannot help.
pub fn is_wrong_request(status: StatusCode) -> bool {
    status.is_redirection() || matches!(status.as_u16(), 401 | 403 | 404 | 405 | 501)
}
