//! What stands for signals on Windows: the console's events, the end of the session, and a named
//! event by which another program asks a warmbunk to stop.
#![allow(unsafe_code)]

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, CtrlShutdown};
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};
use tokio::sync::watch;
use tracing::debug;
use windows::Win32::Foundation::{HANDLE, WAIT_OBJECT_0};
use windows::Win32::System::Threading::{
    CreateEventW, EVENT_MODIFY_STATE, INFINITE, OpenEventW, SetEvent, WaitForSingleObject,
};
use windows::core::HSTRING;

use super::request::StopRequest;
use super::windows_session;

/// How long Windows waits for a process whose console is closed, or whose user logs off.
const TIME_AT_CLOSE: Duration = Duration::from_secs(5);

/// Changes whenever this process's event is set.
static ASKED: LazyLock<watch::Sender<()>> = LazyLock::new(|| {
    let asked = watch::Sender::new(());
    if let Err(error) = relay_event(asked.clone()) {
        debug!("other programs cannot ask this one to stop: {error}");
    }
    asked
});

/// The name of a process's event. Only its own account and administrators can set it.
fn event_name(pid: u32) -> HSTRING {
    HSTRING::from(format!(r"Local\warmbunk-stop-{pid}"))
}

/// Makes this process's event, and a thread that tells `asked` whenever that is set.
fn relay_event(asked: watch::Sender<()>) -> io::Result<()> {
    let name = event_name(std::process::id());
    // SAFETY: the handle is new, and has no other owner.
    let event = unsafe { OwnedHandle::from_raw_handle(CreateEventW(None, false, false, &name)?.0) };
    std::thread::Builder::new().spawn(move || {
        // SAFETY: `event` keeps the handle open.
        while unsafe { WaitForSingleObject(HANDLE(event.as_raw_handle()), INFINITE) }
            == WAIT_OBJECT_0
        {
            asked.send_replace(());
        }
    })?;
    Ok(())
}

/// Asks the warmbunk with this process id to stop, as SIGTERM would. Fails for any other program.
pub fn ask_to_stop(pid: u32) -> io::Result<()> {
    // SAFETY: the handle is new, and is closed after its only use.
    unsafe {
        let event = OpenEventW(EVENT_MODIFY_STATE, false, &event_name(pid))?;
        let _event = OwnedHandle::from_raw_handle(event.0);
        Ok(SetEvent(event)?)
    }
}

/// The requests to stop: Ctrl-C, Ctrl-Break, closing the console, logoff, and [`ask_to_stop`].
pub struct StopSignals {
    interrupt: CtrlC,
    ctrl_break: CtrlBreak,
    close: CtrlClose,
    shutdown: CtrlShutdown,
    session_end: watch::Receiver<()>,
    asked: watch::Receiver<()>,
    time_allowed: Option<Duration>,
}

impl StopSignals {
    /// Installs the handlers. From now on these requests no longer end the process at once.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: ctrl_c()?,
            ctrl_break: ctrl_break()?,
            close: ctrl_close()?,
            shutdown: ctrl_shutdown()?,
            session_end: windows_session::watch_end(),
            asked: ASKED.subscribe(),
            time_allowed: None,
        })
    }

    /// Waits for the next request, and tells who has made it.
    pub async fn next_request(&mut self) -> StopRequest {
        tokio::select! {
            _ = self.interrupt.recv() => return StopRequest::Interrupt,
            _ = self.ctrl_break.recv() => return StopRequest::Terminate,
            _ = self.asked.changed() => return StopRequest::Terminate,
            _ = self.close.recv() => {}
            _ = self.shutdown.recv() => {}
            _ = self.session_end.changed() => {}
        }
        self.time_allowed = Some(TIME_AT_CLOSE);
        StopRequest::Terminate
    }

    /// How long the system lets this process live after the last request. `None` for no limit.
    pub fn time_allowed(&self) -> Option<Duration> {
        self.time_allowed
    }
}

/// The requests to read the settings again. Windows has none.
pub struct ReloadSignals;

impl ReloadSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self)
    }

    /// Waits for the next request. `None` if no more can come.
    pub async fn next(&mut self) -> Option<()> {
        None
    }
}
