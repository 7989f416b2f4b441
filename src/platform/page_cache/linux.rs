//! What Linux tells of a file without reading it: its holes, and what is cached.

use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;

use rustix::fs::SeekFrom;
use rustix::io::{Errno, ReadWriteFlags};

use crate::platform::procfs::field;

/// The distance between the bytes that [`holds`] looks at.
const STEP: usize = 1 << 20;

/// The first offset at or after `from` that is on the disk. `None` if the rest of the file is a
/// hole, as in a sparse file. Reading a hole would only fill the cache with zeros.
pub fn next_data(file: &File, from: u64) -> Option<u64> {
    match rustix::fs::seek(file, SeekFrom::Data(from)) {
        Ok(offset) => Some(offset.max(from)),
        Err(Errno::NXIO) => None,
        Err(_) => Some(from),
    }
}

/// Whether `range` is in the cache, by one byte of each MiB. It is false on a file system that
/// cannot tell.
pub fn holds(file: &File, range: Range<u64>) -> bool {
    let before = read_from_storage();
    // From the end, because a read of what comes before brings in the start.
    let has_all = range.rev().step_by(STEP).all(|offset| {
        let mut byte = [0];
        let buffers = &mut [IoSliceMut::new(&mut byte)];
        rustix::io::preadv2(file, buffers, offset, ReadWriteFlags::NOWAIT) == Ok(1)
    });
    // A read that may not wait still asks the disk, and a fast one can answer in time.
    has_all && read_from_storage() == before
}

/// The bytes that this thread has had read from storage.
fn read_from_storage() -> Option<u64> {
    field(&std::fs::read_to_string("/proc/thread-self/io").ok()?, "read_bytes:")
}
