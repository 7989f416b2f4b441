//! A shell in a group of its own, which waits for the gateway's end of its input to close.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};

use crate::blocking::{self, DISK_TIMEOUT};

/// What a guardian adds to the name of its file while it runs its command.
pub const AT_WORK_SUFFIX: &str = ".stopping";

/// Its arguments are the file, its name at work, the seconds allowed, and the command. The command
/// stays in words, and never becomes a part of the script.
const SCRIPT: &str = r#"read -r _
file=$1 at_work=$2 seconds=$3
shift 3
[ -z "$file" ] || command -p mv "$file" "$at_work"
(command -p sleep "$seconds"; kill -KILL 0) &
"$@" >/dev/null && [ -n "$file" ] && command -p rm "$at_work"
kill -KILL 0"#;

/// A waiting guardian. Dropping it has it run its command.
pub struct Guardian(Child);

impl Guardian {
    /// Starts a guardian that gives `command` as long as `limit`. It shares the lock on `file` for
    /// as long as it lives, and removes the file once the command has succeeded.
    pub async fn start(
        command: Command,
        limit: Duration,
        file: Option<(&File, &Path)>,
    ) -> io::Result<Self> {
        let command = command.as_std();
        let mut shell = Command::new("/bin/sh");
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        let path = file.map(|(_, path)| path.as_os_str()).unwrap_or_default();
        let mut at_work = path.to_owned();
        at_work.push(AT_WORK_SUFFIX);
        let lock = file.map(|(lock, _)| lock.try_clone()).transpose()?;
        shell.args(["-c", SCRIPT, "warmbunk-guardian"]).arg(path).arg(at_work);
        shell.arg(limit.as_secs().to_string()).arg(command.get_program()).args(command.get_args());
        shell.process_group(0).stdin(Stdio::piped()).stderr(Stdio::null());
        shell.stdout(lock.map_or_else(Stdio::null, Stdio::from));
        let started = blocking::run("guardians", DISK_TIMEOUT, move || shell.spawn()).await;
        started.ok_or(io::ErrorKind::TimedOut)?.map(Self)
    }

    /// Ends it before it has run its command.
    pub async fn dismiss(mut self) {
        let _ = self.0.kill().await;
    }
}
