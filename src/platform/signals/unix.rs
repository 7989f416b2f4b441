//! The signals of Linux and macOS.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::request::StopRequest;

/// The requests to stop: SIGTERM and Ctrl-C.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// Installs the handlers. From now on these signals no longer end the process.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Waits for the next request, and tells who has made it.
    pub async fn next_request(&mut self) -> StopRequest {
        tokio::select! {
            _ = self.terminate.recv() => StopRequest::Terminate,
            _ = self.interrupt.recv() => StopRequest::Interrupt,
        }
    }

    /// How long the system lets this process live after the last request. `None` for no limit.
    pub fn time_allowed(&self) -> Option<Duration> {
        None
    }
}

/// The requests to read the settings again: SIGHUP.
pub struct ReloadSignals(Signal);

impl ReloadSignals {
    /// Installs the handler. From now on the signal no longer ends the process.
    pub fn listen() -> io::Result<Self> {
        signal(SignalKind::hangup()).map(Self)
    }

    /// Waits for the next request. `None` if no more can come.
    pub async fn next(&mut self) -> Option<()> {
        self.0.recv().await
    }
}
