//! Finding them by their variables in `/proc`.

use rustix::process::{Pid, Signal, kill_process};

use crate::platform::process_stats::{all_pids, group_of};

/// Asks each process outside `group` to end that was started with `variable`, as `NAME=value`. With
/// `is_forced`, it kills them. It may block.
pub fn stop(variable: &str, group: u32, is_forced: bool) {
    let is_stray = |pid: &u32| {
        let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        variables.split(|byte| *byte == 0).any(|found| found == variable.as_bytes())
            && group_of(*pid) != Some(group)
    };
    let signal = if is_forced { Signal::KILL } else { Signal::TERM };
    for pid in all_pids().filter(is_stray).filter_map(|pid| Pid::from_raw(pid.try_into().ok()?)) {
        let _ = kill_process(pid, signal);
    }
}
