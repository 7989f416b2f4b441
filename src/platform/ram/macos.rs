//! The RAM on macOS.

use std::path::Path;

use sysinfo::System;

use crate::base::devices::Ram;
use crate::base::units::Size;
use crate::platform::fs::free_space;

/// The volume on which macOS adds swap files as it needs them.
const SWAP_VOLUME: &str = "/System/Volumes/VM";

/// The RAM and swap that this process can have now.
pub fn current() -> Option<Ram> {
    let mut system = System::new();
    system.refresh_memory();
    // Used is what Activity Monitor calls so: programs, wired and compressed, but no cached files.
    let (total, used) = (Size(system.total_memory()), Size(system.used_memory()));
    // sysinfo gives zeros for what it cannot read.
    if total == Size::ZERO || used == Size::ZERO {
        return None;
    }
    // The swap files that exist say little, so room for more counts too, up to the size of RAM.
    let growth = free_space(Path::new(SWAP_VOLUME)).unwrap_or(total).min(total);
    Some(Ram { total, available: total - used, free_swap: Size(system.free_swap()) + growth })
}

/// The RAM that cached files can fill, those that are cached now included.
pub fn for_page_cache() -> Option<Size> {
    Some(current()?.available)
}

/// The machine's whole RAM.
pub fn installed() -> Option<Size> {
    Some(current()?.total)
}
