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
    // Wine does not tell a process's private bytes.
    assert!(resident(own).map_or(cfg!(windows), |size| size.0 > 0));
    assert!(work_done(own).unwrap() > 0);
    // CPU time is counted in ticks, and asking takes some.
    assert!((0..10_000).any(|_| cpu_time(own).is_some_and(|time| !time.is_zero())));
    assert!(name_of(own).unwrap().starts_with("warmbunk") && group_of(own).is_some());
}
