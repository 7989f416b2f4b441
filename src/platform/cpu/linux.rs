//! The processors, as Linux describes them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use crate::platform::procfs::number_in;

/// Whether each core runs more than one hardware thread (simultaneous multithreading).
pub fn has_smt() -> Option<bool> {
    number_in(Path::new("/sys/devices/system/cpu/smt/active")).map(|active| active == 1)
}

/// The processor's product name.
pub fn name() -> Option<String> {
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines();
    let line = lines.map_while(Result::ok).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
