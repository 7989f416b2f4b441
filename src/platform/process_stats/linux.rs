//! The figures in `/proc`.

use std::collections::HashSet;
use std::iter::Sum;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::units::Size;
use crate::platform::procfs::{field, kib_field};

fn read(pid: u32, file: &str) -> Option<String> {
    std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok()
}

/// The name of a process's program.
pub fn name_of(pid: u32) -> Option<String> {
    read(pid, "comm").map(|name| name.trim().to_owned())
}

/// The id of a process's group: the third field after the name in `/proc/PID/stat`.
pub fn group_of(pid: u32) -> Option<u32> {
    read(pid, "stat")?.rsplit_once(") ")?.1.split(' ').nth(2)?.parse().ok()
}

/// The RAM that a process and its descendants hold, apart from mapped files.
pub fn resident(pid: u32) -> Option<Size> {
    sum_over_family(pid, |pid| {
        let status = read(pid, "status")?;
        Some(["RssAnon:", "RssShmem:"].iter().filter_map(|name| kib_field(&status, name)).sum())
    })
}

/// The CPU time that a process and its descendants have used so far.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    sum_over_family(pid, |pid| {
        let stat = read(pid, "stat")?;
        let user_and_system = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        let ticks: u64 = user_and_system.filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
        // Linux reports hundredths of a second on every architecture.
        Some(Duration::from_millis(ticks.saturating_mul(10)))
    })
}

/// The MiB that a process and its descendants have read from storage, written to it, and ever held
/// in RAM. It grows with a load or a download, but not with the answers to health checks.
pub fn work_done(pid: u32) -> Option<u64> {
    sum_over_family(pid, |pid| {
        let status = read(pid, "status")?;
        // Not every kernel accounts for I/O.
        let io = read(pid, "io").unwrap_or_default();
        let mib = |table, name, shift: u32| field(table, name).unwrap_or(0) >> shift;
        Some(
            mib(&io, "read_bytes:", 20) + mib(&io, "write_bytes:", 20) + mib(&status, "VmHWM:", 10),
        )
    })
}

/// Adds up a figure of a process and its descendants. `None` if the process's own is unknown. A
/// descendant without one has just ended, and is left out.
fn sum_over_family<T: Sum>(pid: u32, figure: impl Fn(u32) -> Option<T>) -> Option<T> {
    let own = figure(pid)?;
    let descendants = family(pid).into_iter().skip(1).filter_map(figure);
    Some(std::iter::once(own).chain(descendants).sum())
}

/// A process, and after it its descendants. Each thread lists only the children that it started
/// itself.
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

/// Whether a process or a descendant listens on a TCP port. `None` if that cannot be read.
pub fn listens_on(pid: u32, port: u16) -> Option<bool> {
    const LISTENING: &str = "0A";
    let tables = read(pid, "net/tcp")? + &read(pid, "net/tcp6").unwrap_or_default();
    let port = format!(":{port:04X}");
    let socket_of = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if local.ends_with(&port) => {
            Some(PathBuf::from(format!("socket:[{inode}]")))
        }
        _ => None,
    };
    let sockets: Vec<PathBuf> = tables.lines().filter_map(socket_of).collect();
    let folders =
        family(pid).into_iter().flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd")));
    let mut open = folders.flatten().flatten().flat_map(|entry| entry.path().read_link());
    Some(open.any(|file| sockets.contains(&file)))
}

/// The id of every process on the machine.
pub fn all_pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The process groups of every llama-server on the machine, and of any gateway's engines.
pub fn engine_groups() -> HashSet<u32> {
    let is_engine = |pid: &u32| match name_of(*pid).as_deref() {
        Some("sh") => {
            read(*pid, "cmdline").is_some_and(|line| line.ends_with("warmbunk-sentinel\0"))
        }
        name => matches!(name, Some("llama-server" | "llama")),
    };
    all_pids().filter(is_engine).filter_map(group_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_its_listeners_alone() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut other = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let found = [std::process::id(), other.id()].map(|pid| listens_on(pid, port));
        other.kill().unwrap();
        other.wait().unwrap();
        assert_eq!(found, [Some(true), Some(false)]);
    }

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
