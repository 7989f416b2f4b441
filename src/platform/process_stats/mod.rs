//! What the system says of processes.
//!
//! A figure is `None` if it cannot be read: the process has gone, or the system does not tell.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

#[cfg(target_os = "linux")]
pub use self::linux::*;
#[cfg(not(target_os = "linux"))]
pub use self::other::*;

#[test]
fn the_figures_of_a_process_that_cannot_be_read_are_unknown() {
    let nobody = u32::MAX;
    assert_eq!((resident(nobody), cpu_time(nobody), work_done(nobody)), (None, None, None));
    let own = std::process::id();
    assert!(resident(own).unwrap() > crate::base::units::Size::ZERO);
    assert!(cpu_time(own).is_some() && work_done(own).is_some());
}
