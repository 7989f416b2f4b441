//! The signals that ask this process to stop or to reload.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Who has asked this process to stop.
#[derive(Clone, Copy, PartialEq)]
pub enum StopRequest {
    /// The user, with Ctrl-C.
    Interrupt,
    /// Another program.
    Terminate,
}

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

    /// Waits for the next request.
    pub async fn next(&mut self) {
        self.next_request().await;
    }

    /// Waits for the next request, and tells who has made it.
    pub async fn next_request(&mut self) -> StopRequest {
        tokio::select! {
            _ = self.terminate.recv() => StopRequest::Terminate,
            _ = self.interrupt.recv() => StopRequest::Interrupt,
        }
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
