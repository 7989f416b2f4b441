//! Reading the small text files of `/proc` and `/sys`.

use std::path::Path;

use crate::base::units::Size;

/// The number that a file holds and nothing else.
pub fn number_in(path: &Path) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The last number on the line of `table` that starts with the word `name`.
pub fn field(table: &str, name: &str) -> Option<u64> {
    let line = table.lines().find(|line| line.split_whitespace().next() == Some(name))?;
    line.split_whitespace().rev().find_map(|word| word.parse().ok())
}

/// A [`field`] that is given in KiB, as those of `meminfo` and `status` are.
pub fn kib_field(table: &str, name: &str) -> Option<Size> {
    field(table, name).map(|kib| Size(kib.saturating_mul(1024)))
}

/// Makes a folder that stands for `/` in a test, with each text at its relative path.
#[cfg(test)]
pub fn files(contents: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in contents {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    root
}
