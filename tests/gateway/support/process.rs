//! What `/proc` says of a gateway, for the soak and the benchmark.
#![allow(dead_code)]

use std::fs;
use std::time::Duration;

fn of_each_thread(pid: u32, file: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok()).collect()
}

/// The ids of the processes that it has started.
pub fn children(pid: u32) -> Vec<u32> {
    of_each_thread(pid, "children")
        .join(" ")
        .split_whitespace()
        .map(|child| child.parse().unwrap())
        .collect()
}

/// How many files and sockets it has open.
pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

pub fn resident_mib(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}

/// The CPU time of the threads that it has now.
pub fn cpu_time(pid: u32) -> Duration {
    let nanos = |line: &String| line.split(' ').next().unwrap().parse::<u64>().unwrap();
    Duration::from_nanos(of_each_thread(pid, "schedstat").iter().map(nanos).sum())
}
