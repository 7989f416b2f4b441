//! On Windows and macOS, all of a file counts as on the disk and not in the cache.

use std::fs::File;
use std::ops::Range;

/// The first offset at or after `from` that is on the disk.
pub fn next_data(_file: &File, from: u64) -> Option<u64> {
    Some(from)
}

/// Whether `range` is known to be in the cache.
pub fn holds(_file: &File, _range: Range<u64>) -> bool {
    false
}
