//! The RAM on Windows, which promises no more memory than RAM and the page files can hold.

use windows::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

use crate::base::devices::Ram;
use crate::base::units::Size;

#[allow(unsafe_code)]
fn status() -> Option<MEMORYSTATUSEX> {
    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the struct states its own size.
    unsafe { GlobalMemoryStatusEx(&mut status) }.ok()?;
    Some(status)
}

/// The RAM and swap that this process can have now, within the commit limit.
pub fn current() -> Option<Ram> {
    status().as_ref().map(within_commit_limit)
}

fn within_commit_limit(status: &MEMORYSTATUSEX) -> Ram {
    // Despite its name, this is what the commit limit leaves, of RAM and page files together.
    let uncommitted = Size(status.ullAvailPageFile);
    let available = Size(status.ullAvailPhys).min(uncommitted);
    Ram { total: Size(status.ullTotalPhys), available, free_swap: uncommitted - available }
}

/// The RAM that cached files can fill, those that are cached now included. They need no commit.
pub fn for_page_cache() -> Option<Size> {
    Some(Size(status()?.ullAvailPhys))
}

/// The machine's whole RAM.
pub fn installed() -> Option<Size> {
    Some(Size(status()?.ullTotalPhys))
}

#[test]
fn free_ram_beyond_the_commit_limit_is_not_available() {
    let with_uncommitted = |bytes| {
        let status =
            MEMORYSTATUSEX { ullAvailPhys: 10, ullAvailPageFile: bytes, ..Default::default() };
        let ram = within_commit_limit(&status);
        (ram.available.0, ram.free_swap.0)
    };
    assert_eq!([4, 25].map(with_uncommitted), [(4, 0), (10, 15)]);
}
