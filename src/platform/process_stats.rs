//! What `/proc` says of other processes.

use std::collections::HashSet;
use std::time::Duration;

use super::procfs::{field, kib_field};
use crate::base::units::Size;

fn read(pid: u32, file: &str) -> Option<String> {
    std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok()
}

pub fn name_of(pid: u32) -> Option<String> {
    read(pid, "comm").map(|name| name.trim().to_owned())
}

/// The third field after the name in `/proc/PID/stat`.
pub fn group_of(pid: u32) -> Option<u32> {
    read(pid, "stat")?.rsplit_once(") ")?.1.split(' ').nth(2)?.parse().ok()
}

/// The RAM that a process and its descendants hold, apart from mapped files.
pub fn resident(pid: u32) -> Size {
    let own = |pid| -> Size {
        let status = read(pid, "status").unwrap_or_default();
        ["RssAnon:", "RssShmem:"].iter().filter_map(|name| kib_field(&status, name)).sum()
    };
    family(pid).into_iter().map(own).sum()
}

/// What a process and its descendants have used so far.
pub fn cpu_time(pid: u32) -> Duration {
    let own = |pid| {
        let stat = read(pid, "stat").unwrap_or_default();
        let after_name = stat.rsplit_once(") ").map_or("", |(_, rest)| rest);
        let ticks: u64 =
            after_name.split(' ').skip(11).take(2).filter_map(|it| it.parse::<u64>().ok()).sum();
        // Linux reports hundredths of a second on every architecture.
        Duration::from_millis(ticks.saturating_mul(10))
    };
    family(pid).into_iter().map(own).sum()
}

/// Grows with a load or a download, but not with the answers to health checks: the MiB that a
/// process and its descendants have read from storage, written to it, and ever held in RAM.
pub fn work_done(pid: u32) -> u64 {
    let own = |pid| {
        let [io, status] = ["io", "status"].map(|file| read(pid, file).unwrap_or_default());
        let mib = |table, name, shift: u32| field(table, name).unwrap_or(0) >> shift;
        mib(&io, "read_bytes:", 20) + mib(&io, "write_bytes:", 20) + mib(&status, "VmHWM:", 10)
    };
    family(pid).into_iter().map(own).sum()
}

/// A process and its descendants. Each thread lists only the children that it started itself.
fn family(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut members = vec![pid];
    for thread in threads {
        let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        let children = children.split_whitespace().filter_map(|child| child.parse().ok());
        members.extend(children.flat_map(family));
    }
    members
}

/// The process groups of every llama-server on the machine, and of any gateway's engines.
pub fn engine_groups() -> HashSet<u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_engine = |pid: &u32| match name_of(*pid).as_deref() {
        Some("sh") => {
            read(*pid, "cmdline").is_some_and(|line| line.ends_with("warmbunk-sentinel\0"))
        }
        name => matches!(name, Some("llama-server" | "llama")),
    };
    pids.filter(is_engine).filter_map(group_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_of_any_thread_is_of_the_family() {
        let in_a_thread = || {
            let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
            let is_found = family(std::process::id()).contains(&child.id());
            child.kill().unwrap();
            child.wait().unwrap();
            is_found
        };
        assert!(std::thread::spawn(in_a_thread).join().unwrap());
    }
}
