//! Telling whether a file, or anything that stored state depends on, has changed.
//!
//! Both results end up in the state folder, in records and in the names of files. So neither the
//! fields of [`Stamp`] nor the hash may change.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::platform::fs::{change_time, inode};

/// One version of a file. It changes whenever the file is written or replaced, even by one of the
/// same size and date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    length: u64,
    inode: u64,
    changed: (i64, i64),
}

impl Stamp {
    /// The stamp of the file at `path`. `None` for anything but a plain file.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        if !metadata.is_file() {
            return None;
        }
        Some(Self {
            length: metadata.len(),
            inode: inode(&metadata),
            changed: change_time(&metadata),
        })
    }
}

/// A hash of `key`'s JSON, which is the same in every version and on every machine.
pub fn fingerprint(key: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(key).unwrap_or_default())
}

#[test]
fn stored_stamps_and_fingerprints_stay_what_they_are() {
    let stamp = Stamp { length: 1, inode: 2, changed: (3, 4) };
    assert_eq!(serde_json::to_string(&stamp).unwrap(), r#"{"length":1,"inode":2,"changed":[3,4]}"#);
    assert_eq!(fingerprint(&("model", 7, [Some(stamp), None])), 18372311709596579843);
}
