//! Reading the small text files of other programs.

use std::io::{self, Read};
use std::path::Path;

use crate::platform::fs::open_file;

/// The most bytes that are read: far more than any manifest or file of settings has.
const LARGEST_FILE: u64 = 1 << 20;

/// Reads a short text file, without a byte order mark or the space around its text.
pub fn read_small(path: &Path) -> Option<String> {
    let text = io::read_to_string(open_file(path).ok()?.take(LARGEST_FILE)).ok()?;
    Some(text.trim_start_matches('\u{feff}').trim().to_owned())
}
