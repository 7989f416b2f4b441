//! Runs of the engine that only print something.

use std::process::Output;
use std::time::Duration;

use tokio::process::Command;

use crate::backend::failure::cannot_run;
use crate::base::error::Error;
use crate::llama::log_parser::EngineLog;
use crate::platform::process;

/// How long a query may take. A CUDA build can take many seconds from a cold disk.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs `command` to its end, and returns what it has printed.
pub async fn query(command: Command) -> Result<Output, Error> {
    let program = command.as_std().get_program().display().to_string();
    match tokio::time::timeout(QUERY_TIMEOUT, process::output(command)).await {
        Ok(Ok(output)) => match process::loader_failure(&output.status) {
            Some((cause, next_step)) => {
                Err(Error::permanent(format!("cannot run {program}: {cause}"), next_step))
            }
            None => Ok(output),
        },
        Ok(Err(error)) => Err(cannot_run(&program, &error)),
        Err(_) => Err(Error::retryable(
            format!("{program} hangs before it has read its options"),
            "check that the files which its options name can be read, and that the GPU driver answers",
        )),
    }
}

/// Why the engine has failed, as it says on stderr.
pub fn startup_error(output: &Output) -> Option<String> {
    let mut log = EngineLog::default();
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        log.push(line, Duration::ZERO);
    }
    log.startup_error()
}
