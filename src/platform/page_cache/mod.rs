//! Bringing parts of a file into the kernel's page cache. Every function here blocks.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

#[cfg(target_os = "linux")]
pub use self::linux::*;
#[cfg(not(target_os = "linux"))]
pub use self::other::*;

/// The bytes of one read.
const STEP: usize = 1 << 20;

/// Reads `range` until `should_stop`, and returns how many bytes that was.
///
/// Advice to the kernel would not do: it reads only a little for each call, cannot be called off,
/// and does nothing on some file systems.
pub fn fill(mut file: &File, range: Range<u64>, should_stop: impl Fn() -> bool) -> io::Result<u64> {
    let mut buffer = vec![0; STEP];
    let mut offset = range.start;
    file.seek(SeekFrom::Start(offset))?;
    while offset < range.end && !should_stop() {
        let length = (range.end - offset).min(STEP as u64);
        file.read_exact(&mut buffer[..length as usize])?;
        offset += length;
    }
    Ok(offset - range.start)
}
