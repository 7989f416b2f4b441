//! Running under the service manager. Without one, the reports do nothing.

#[cfg(target_os = "linux")]
mod systemd;
#[cfg(not(target_os = "linux"))]
mod without_systemd;

#[cfg(target_os = "linux")]
pub use self::systemd::*;
#[cfg(not(target_os = "linux"))]
pub use self::without_systemd::*;
