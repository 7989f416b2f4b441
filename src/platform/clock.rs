//! The system's wall clock.

use std::time::SystemTime;

/// The seconds since 1970. They are for showing and storing: timers use a monotonic clock.
pub fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
