//! Readings of the cards, of RAM and of processes. The calls block, so they run on other threads.

mod amd;
mod cards;
mod nvml;
mod processes;
mod ram;

use std::path::Path;
use std::time::Duration;

pub use cards::Probe;
pub use nvml::version as nvidia_driver;
pub use processes::{cpu_time, engine_groups, resident};

use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::devices::{Card, Ram};
use crate::units::Size;

#[derive(Clone, Debug)]
pub struct CardReading {
    pub card: Card,
    pub free: Size,
    pub busy_percent: Option<u32>,
    /// Empty where the driver does not tell.
    pub processes: Vec<CardProcess>,
}

#[derive(Clone, Debug)]
pub struct CardProcess {
    pub pid: u32,
    /// By this an engine is recognised, also behind a wrapper script.
    pub group: Option<u32>,
    pub name: Option<String>,
    pub held: Size,
}

/// What a process and its descendants have done so far. Both figures only grow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// The MiB that they have read, written and held.
    pub work_done: u64,
    pub cpu_time: Duration,
}

pub async fn activity(pid: u32) -> Option<Activity> {
    let read = move || Activity { work_done: processes::work_done(pid), cpu_time: cpu_time(pid) };
    blocking::run(format!("process {pid}"), BRIEF_TIMEOUT, read).await
}

/// [`ram`], read on another thread.
pub async fn read_ram() -> Option<Ram> {
    blocking::run("ram", BRIEF_TIMEOUT, ram).await?
}

/// `None` without `/proc`.
pub fn ram() -> Option<Ram> {
    ram::read(Path::new("/"))
}

/// The machine's RAM, whatever the cgroup allows of it.
pub async fn installed_ram() -> Option<Size> {
    let read = || kib_field(&std::fs::read_to_string("/proc/meminfo").ok()?, "MemTotal:");
    blocking::run("ram", BRIEF_TIMEOUT, read).await?
}

/// The cores that this process may use, and their hardware threads. Neither is 0.
pub fn processors() -> (u64, u64) {
    let threads = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
    let has_siblings = number_in(Path::new("/sys/devices/system/cpu/smt/active")) == Some(1);
    (if has_siblings { threads.div_ceil(2) } else { threads }, threads)
}

/// The number that a file holds and nothing else.
fn number_in(path: &Path) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The last number on the line of `table` that starts with the word `name`.
fn field(table: &str, name: &str) -> Option<u64> {
    let line = table.lines().find(|line| line.split_whitespace().next() == Some(name))?;
    line.split_whitespace().rev().find_map(|word| word.parse().ok())
}

fn kib_field(table: &str, name: &str) -> Option<Size> {
    field(table, name).map(|kib| Size(kib.saturating_mul(1024)))
}

#[cfg(test)]
fn files(contents: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in contents {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    root
}
