//! The host's RAM.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
pub use self::linux::*;
#[cfg(target_os = "macos")]
pub use self::macos::*;
#[cfg(windows)]
pub use self::windows::*;

#[test]
fn the_figures_of_this_machine_agree() {
    let ram = current().unwrap();
    assert!(ram.available.0 > 0 && ram.available <= ram.total);
    assert!(ram.total <= installed().unwrap() && for_page_cache().unwrap() <= ram.total);
}
