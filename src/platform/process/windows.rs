//! Job objects: Windows ends every process in one when the gateway's handle to it closes.

use std::io;
use std::os::windows::io::OwnedHandle;
use std::process::{ExitStatus, Output, Stdio};
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
use tokio::process::Command;
use tokio::time::timeout;
use windows::Win32::Foundation::{
    NTSTATUS, STATUS_DLL_NOT_FOUND, STATUS_ENTRYPOINT_NOT_FOUND, STATUS_ILLEGAL_INSTRUCTION,
    STATUS_INVALID_IMAGE_FORMAT, STATUS_STACK_BUFFER_OVERRUN,
};
use windows::Win32::System::Threading::CREATE_NO_WINDOW;

use super::start::{KILL_TIMEOUT, start_on_own_thread};
use crate::platform::signals::ask_to_stop;

/// The variable that lists further folders of shared libraries.
pub const LIBRARY_PATH_VARIABLE: &str = "PATH";

/// A child's stdout and stderr, as one stream.
pub type OutputPipe = tokio::fs::File;

/// Starts a process in a new job. It has a hidden console of its own, so that Ctrl-C and closing the
/// user's console reach only the gateway.
async fn spawn_in_job(mut command: Command) -> io::Result<Box<dyn ChildWrapper>> {
    hide_error_dialogs();
    command.stdin(Stdio::null());
    let start = || {
        let mut command = CommandWrap::from(command);
        command.wrap(CreationFlags(CREATE_NO_WINDOW.0)).wrap(KillOnDrop).wrap(JobObject).spawn()
    };
    Ok(start_on_own_thread(start).await?.0)
}

/// Has children exit when they lack a DLL or crash. They would otherwise wait for a click.
#[allow(unsafe_code)]
fn hide_error_dialogs() {
    const SEM_FAILCRITICALERRORS: u32 = 1;
    const SEM_NOGPFAULTERRORBOX: u32 = 2;
    windows::core::link!("kernel32.dll" "system" fn SetErrorMode(mode: u32) -> u32);
    // SAFETY: it takes only flags. Children inherit them.
    unsafe { SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX) };
}

/// Runs a command to its end. Dropping the future kills it, and whatever it has started.
pub async fn output(mut command: Command) -> io::Result<Output> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    Box::into_pin(spawn_in_job(command).await?.wait_with_output()).await
}

/// A child and whatever it starts. Dropping it kills them all.
pub struct ProcessGroup {
    job: Box<dyn ChildWrapper>,
    id: u32,
}

impl ProcessGroup {
    /// Starts `command` as the leader of a new group.
    pub async fn spawn(mut command: Command) -> io::Result<(Self, OutputPipe)> {
        let (output, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let job = spawn_in_job(command).await?;
        let id = job.id().ok_or_else(|| io::Error::other("the process has no id"))?;
        Ok((Self { job, id }, OutputPipe::from_std(OwnedHandle::from(output).into())))
    }

    /// The group's id, which is also its leader's.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Waits for the leader to end.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.job.inner_mut().wait().await
    }

    /// Asks a warmbunk to stop, and kills it after `grace`. Any other program is killed at once,
    /// since there is no way to ask it.
    pub async fn stop(&mut self, grace: Duration) -> io::Result<ExitStatus> {
        if !grace.is_zero()
            && ask_to_stop(self.id).is_ok()
            && let Ok(status) = timeout(grace, self.wait()).await
        {
            return status;
        }
        let _ = self.job.start_kill();
        timeout(KILL_TIMEOUT, self.job.wait()).await?
    }
}

/// The exit code as a shell reports it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(1)
}

/// Whether the process is known to have been killed. Windows does not tell.
pub fn was_killed(_status: ExitStatus) -> bool {
    false
}

/// Whether the process has called `abort`, as at a failed assertion. Older C runtimes exit with 3.
pub fn has_aborted(status: ExitStatus) -> bool {
    [3, STATUS_STACK_BUFFER_OVERRUN.0].contains(&exit_code(status))
}

/// Why the system could not run a program, and the next step, where only the exit status tells.
pub fn loader_failure(status: &ExitStatus) -> Option<(String, &'static str)> {
    let code = exit_code(*status);
    let (cause, next_step) = match NTSTATUS(code) {
        STATUS_DLL_NOT_FOUND => (
            "a DLL that it needs is missing",
            "keep all files of llama.cpp's archive in one folder, with those of the cudart archive \
             for CUDA, and install Microsoft's Visual C++ Redistributable",
        ),
        STATUS_ENTRYPOINT_NOT_FOUND | STATUS_INVALID_IMAGE_FORMAT => (
            "a DLL that it needs belongs to another build",
            "unpack llama.cpp's archive into an empty folder, and take older builds out of PATH",
        ),
        STATUS_ILLEGAL_INSTRUCTION => (
            "it was built for a newer processor",
            "use one of llama.cpp's own releases, which suit any",
        ),
        _ => return None,
    };
    Some((format!("{cause} (exit code {code:#X})"), next_step))
}

#[test]
fn a_missing_dll_is_explained() {
    use std::os::windows::process::ExitStatusExt;
    let (cause, _) = loader_failure(&ExitStatus::from_raw(0xC000_0135)).unwrap();
    assert_eq!(cause, "a DLL that it needs is missing (exit code 0xC0000135)");
    assert!(loader_failure(&ExitStatus::from_raw(1)).is_none());
}
