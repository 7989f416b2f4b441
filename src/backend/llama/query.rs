//! Runs of the engine that only print something.

use std::process::Output;
use std::time::Duration;

use tokio::process::Command;

use crate::base::error::Error;
use crate::llama::log_parser::EngineLog;
use crate::platform::process;

/// A CUDA build can take many seconds from a cold disk.
const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn query(command: Command) -> Result<Output, Error> {
    let program = command.as_std().get_program().display().to_string();
    match tokio::time::timeout(TIMEOUT, process::output(command)).await {
        Ok(output) => output.map_err(|error| cannot_run(&program, &error)),
        Err(_) => Err(Error::retryable(
            format!("{program} hangs before it has read its options"),
            "check that the files which its options name can be read, and that the GPU driver answers",
        )),
    }
}

pub fn cannot_run(program: &str, error: &std::io::Error) -> Error {
    Error::retryable(
        format!("cannot run {program}: {error}"),
        "check that it is a program for this machine, and that memory is not exhausted",
    )
}

pub fn complaint(output: &Output) -> Option<String> {
    let mut log = EngineLog::default();
    String::from_utf8_lossy(&output.stderr).lines().for_each(|line| drop(log.push(line)));
    log.complaint()
}
