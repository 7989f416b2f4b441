//! Readings of the cards, of RAM and of processes. The calls block, so they run on other threads.

pub mod cards;
pub mod cuda;
pub mod nvml;
pub mod ram_speed;
pub mod wddm;

use std::time::Duration;

use crate::base::devices::Ram;
use crate::base::units::Size;
use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::platform::{cpu, process_stats, ram};

/// What a process and its descendants have done so far. A figure is `None` if it cannot be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// The MiB that they have read, written and held.
    pub work_done: Option<u64>,
    pub cpu_time: Option<Duration>,
}

/// Reads a process's activity, on another thread.
pub async fn activity(pid: u32) -> Activity {
    let read = move || Activity {
        work_done: process_stats::work_done(pid),
        cpu_time: process_stats::cpu_time(pid),
    };
    blocking::run(format!("process {pid}"), BRIEF_TIMEOUT, read).await.unwrap_or_default()
}

/// [`ram`], read on another thread.
pub async fn read_ram() -> Option<Ram> {
    blocking::run("ram", BRIEF_TIMEOUT, ram).await?
}

/// The RAM that this process may use, and how much of it is available. `None` if that is unknown.
pub fn ram() -> Option<Ram> {
    ram::current()
}

/// The machine's RAM, whatever the cgroup allows of it.
pub async fn installed_ram() -> Option<Size> {
    blocking::run("ram", BRIEF_TIMEOUT, ram::installed).await?
}

/// The cores that this process may use, and their hardware threads. Neither is 0.
pub fn processors() -> (u64, u64) {
    let threads = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
    let has_siblings = cpu::has_smt() == Some(true);
    (if has_siblings { threads.div_ceil(2) } else { threads }, threads)
}
