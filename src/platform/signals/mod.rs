//! The signals that ask this process to stop or to reload.

mod request;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
mod windows_session;

pub use self::request::StopRequest;
#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

impl StopSignals {
    /// Waits for the next request.
    pub async fn next(&mut self) {
        self.next_request().await;
    }
}
