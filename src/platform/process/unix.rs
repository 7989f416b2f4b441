//! Process groups on Linux and macOS.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output, Stdio};
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::timeout;
use tracing::debug;

use super::start::{KILL_TIMEOUT, ParentThread, start_on_own_thread};

/// The variable that lists further folders of shared libraries.
pub const LIBRARY_PATH_VARIABLE: &str =
    if cfg!(target_os = "macos") { "DYLD_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };

/// A child's stdout and stderr, as one stream.
pub type OutputPipe = pipe::Receiver;

/// Starts a group leader. Linux kills it when the calling thread ends. On macOS only a sentinel does.
fn spawn_tied(mut command: Command) -> io::Result<Box<dyn ChildWrapper>> {
    command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    let mut command = CommandWrap::from(command);
    #[cfg(target_os = "linux")]
    command.wrap(process_wrap::tokio::PropagateThreadDeath::new(Signal::KILL.as_raw())?);
    command.spawn()
}

fn group_of(leader: &dyn ChildWrapper) -> io::Result<Pid> {
    let id = leader.id().and_then(|id| Pid::from_raw(i32::try_from(id).ok()?));
    id.ok_or_else(|| io::Error::other("the process has no id"))
}

/// Kills a process group when it is dropped.
struct GroupGuard(Pid);

impl Drop for GroupGuard {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// Runs a command to its end. Dropping the future kills it, and whatever it has started.
pub async fn output(mut command: Command) -> io::Result<Output> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let (child, _parent) = start_on_own_thread(|| spawn_tied(command)).await?;
    let guard = GroupGuard(group_of(&*child)?);
    #[cfg(target_os = "macos")]
    let _sentinel = spawn_sentinel(guard.0);
    let output = Box::into_pin(child.wait_with_output()).await;
    // Once the leader is reaped, its id may be given to another process.
    std::mem::forget(guard);
    output
}

/// A child and whatever it starts. Dropping it kills them all.
pub struct ProcessGroup {
    group: GroupGuard,
    leader: Box<dyn ChildWrapper>,
    _sentinel: Option<tokio::process::Child>,
    _parent: ParentThread,
}

impl ProcessGroup {
    /// Starts `command` as the leader of a new group.
    pub async fn spawn(mut command: Command) -> io::Result<(Self, OutputPipe)> {
        let (writer, output) = pipe::pipe()?;
        let writer = writer.into_blocking_fd()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let start = || {
            let leader = spawn_tied(command)?;
            let group = GroupGuard(group_of(&*leader)?);
            let sentinel = spawn_sentinel(group.0);
            Ok((group, leader, sentinel.inspect_err(|error| debug!("no sentinel: {error}")).ok()))
        };
        let ((group, leader, _sentinel), _parent) = start_on_own_thread(start).await?;
        Ok((Self { group, leader, _sentinel, _parent }, output))
    }

    /// The group's id, which is also its leader's.
    pub fn id(&self) -> u32 {
        self.group.0.as_raw_pid().unsigned_abs()
    }

    /// Waits for the leader to end.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.leader.wait().await
    }

    /// Sends the group SIGTERM, and SIGKILL after `grace`.
    pub async fn stop(&mut self, grace: Duration) -> io::Result<ExitStatus> {
        if !grace.is_zero() {
            let _ = kill_process_group(self.group.0, Signal::TERM);
            if let Ok(status) = timeout(grace, self.wait()).await {
                return status;
            }
        }
        let _ = kill_process_group(self.group.0, Signal::KILL);
        timeout(KILL_TIMEOUT, self.wait()).await?
    }
}

/// Starts a shell in `group` that kills the group when the gateway's end of its input closes.
///
/// The kernel's own signal reaches only a direct child, not the server behind a wrapper script.
/// The shell also keeps the group's id from being reused before the last signal is sent.
fn spawn_sentinel(group: Pid) -> io::Result<tokio::process::Child> {
    Command::new("/bin/sh")
        .args(["-c", "trap '' TERM; read -r _; kill -KILL 0", "warmbunk-sentinel"])
        .env_clear()
        .process_group(group.as_raw_pid())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

/// The exit code as a shell reports it: 128 and the number, for a signal.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Whether a person has killed the process, or the kernel for lack of RAM. Its log then does not
/// hold the reason.
pub fn was_killed(status: ExitStatus) -> bool {
    [Signal::KILL, Signal::TERM].iter().any(|signal| status.signal() == Some(signal.as_raw()))
}

/// Whether the process has called `abort`, as at a failed assertion.
pub fn has_aborted(status: ExitStatus) -> bool {
    status.signal() == Some(Signal::ABORT.as_raw())
}

/// Why the system could not run a program, and the next step, where only the exit status tells.
/// Here the loader prints its reason, so it is always `None`.
pub fn loader_failure(_status: &ExitStatus) -> Option<(String, &'static str)> {
    None
}
