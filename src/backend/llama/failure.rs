//! Why a llama-server has failed, in words that name the next step.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use crate::backend::failure::Symptom;
use crate::base::error::Error;
use crate::llama::log_parser::{EngineLog, OomKind};
use crate::platform::hints::SYSTEM_LOG;
use crate::platform::process;

/// What is known of a run that has failed.
pub struct FailedRun<'a> {
    /// Whether it was run only to fetch the model's files.
    pub is_download: bool,
    pub log: &'a EngineLog,
}

impl FailedRun<'_> {
    pub fn explain(&self, symptom: &Symptom) -> Error {
        match symptom {
            Symptom::LoadStalled(duration) => self.stalled(*duration),
            Symptom::Hung(duration) => hung(*duration),
            Symptom::Died { status, was_ready } => self.died(status, *was_ready),
        }
    }

    fn failed_to_start(&self) -> &'static str {
        if self.is_download { "failed to download" } else { "failed to load" }
    }

    fn stalled(&self, duration: Duration) -> Error {
        let duration = humantime::format_duration(duration);
        let last = self.log.last_line().map(|line| format!(", after: {line}")).unwrap_or_default();
        Error::retryable(
            format!("{}: no progress for {duration}{last}", self.failed_to_start()),
            "check the disk, the network and the GPU driver, or raise gateway.load-timeout",
        )
    }

    fn died(&self, status: &io::Result<ExitStatus>, was_ready: bool) -> Error {
        if let Some((cause, next_step)) = status.as_ref().ok().and_then(process::loader_failure) {
            return Error::permanent(format!("cannot run: {cause}"), next_step);
        }
        let was_killed = status.as_ref().is_ok_and(|status| process::was_killed(*status));
        let how = status.as_ref().map_or_else(ToString::to_string, ToString::to_string);
        let has_aborted = status.as_ref().is_ok_and(|status| process::has_aborted(*status));
        let what = if was_ready { "crashed" } else { self.failed_to_start() };
        let logged =
            if was_ready { self.log.last_errors(has_aborted) } else { self.log.startup_error() };
        let mut cause = format!("{what} ({how})");
        if !was_killed && let Some(logged) = logged {
            cause = format!("{cause}: {logged}");
        }
        if was_killed {
            Error::retryable(
                cause,
                format!(
                    "try again; if nobody killed it, the machine ran out of RAM (see {SYSTEM_LOG})"
                ),
            )
        } else if self.log.oom() == Some(OomKind::Ram) {
            Error::retryable(cause, "free some RAM, lower ctx-size, or let it map its weights")
        } else if self.log.oom().is_some() {
            Error::retryable(
                cause,
                "free some memory, or lower ctx-size; `warmbunk plan` shows what else would fit",
            )
        } else if cause.contains("couldn't bind HTTP server socket, hostname: 127.0.0.1") {
            Error::retryable(cause, "another program took its port; the next request picks another")
        } else if self.is_download {
            Error::permanent(
                cause,
                "check the address or name that it is downloaded from, the network, and free disk space",
            )
        } else if self.log.prints_prompts_unmarked() {
            Error::retryable(
                cause,
                "the next request starts it again; its errors are left out while `verbose` mixes them with prompts",
            )
        } else if was_ready {
            Error::retryable(cause, "the next request starts it again")
        } else {
            Error::permanent(
                cause,
                "check its section and files, and that this llama-server is new enough for the model",
            )
        }
    }
}

fn hung(duration: Duration) -> Error {
    Error::retryable(
        format!("stopped answering, and did no work for {}", humantime::format_duration(duration)),
        format!(
            "the next request starts it again; see {SYSTEM_LOG} for a fault of the GPU, or raise gateway.stall-timeout"
        ),
    )
}
