//! On Windows and macOS nothing takes reports, or passes sockets on.

use std::io;
use std::time::Duration;

use crate::platform::listen::Listener;

pub fn wants_reports() -> bool {
    false
}

pub fn report_ready(_status: &str) {}

pub fn report_status(_status: &str) {}

pub fn report_reloading() {}

pub fn report_reloaded() {}

pub fn report_stopping(_status: &str) {}

pub fn watchdog_timeout() -> Option<Duration> {
    None
}

pub fn report_alive() {}

pub fn take_listeners() -> io::Result<Vec<Listener>> {
    Ok(Vec::new())
}

pub fn is_stderr_journal() -> bool {
    false
}
