//! The machine's processors.

use std::path::Path;

use super::procfs::number_in;

/// Whether each core runs more than one hardware thread (simultaneous multithreading).
pub fn has_smt() -> Option<bool> {
    number_in(Path::new("/sys/devices/system/cpu/smt/active")).map(|active| active == 1)
}
