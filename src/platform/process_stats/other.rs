//! The figures of Windows and macOS.
//!
//! Windows does not tell which job a process is in. So a *group* here is a child of a gateway with
//! its descendants, and any other process is alone in its own.

use std::collections::HashSet;
use std::iter::{Sum, successors};
use std::time::Duration;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::base::units::Size;

/// The most ancestors that are followed. Process ids are used again, so they might form a circle.
const MOST_ANCESTORS: usize = 32;

/// All processes, with their names and parents.
fn all_processes() -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing());
    system
}

fn name(process: &Process) -> String {
    let name = process.name().to_string_lossy();
    name.strip_suffix(std::env::consts::EXE_SUFFIX).unwrap_or(&name).to_owned()
}

/// A process's parent, unless that has ended and a later process has its id.
fn parent<'a>(system: &'a System, process: &Process) -> Option<&'a Process> {
    system.process(process.parent()?).filter(|parent| parent.start_time() <= process.start_time())
}

/// A process, and after it its ancestors.
fn lineage<'a>(system: &'a System, process: &'a Process) -> impl Iterator<Item = &'a Process> {
    successors(Some(process), |process| parent(system, process)).take(MOST_ANCESTORS)
}

fn is_child_of_gateway(system: &System, process: &Process) -> bool {
    parent(system, process).is_some_and(|parent| name(parent) == env!("CARGO_PKG_NAME"))
}

fn group(system: &System, process: &Process) -> u32 {
    let leader = lineage(system, process).find(|member| is_child_of_gateway(system, member));
    leader.unwrap_or(process).pid().as_u32()
}

/// The name of a process's program.
pub fn name_of(pid: u32) -> Option<String> {
    all_processes().process(Pid::from_u32(pid)).map(name)
}

/// The id of a process's group.
pub fn group_of(pid: u32) -> Option<u32> {
    let system = all_processes();
    Some(group(&system, system.process(Pid::from_u32(pid))?))
}

/// The RAM that a process and its descendants hold, apart from mapped files.
pub fn resident(pid: u32) -> Option<Size> {
    sum_over_family(pid, |process| private_memory(process).map(Size))
}

/// The working set has mapped files too, and the private bytes have pages that are not in RAM.
#[cfg(windows)]
fn private_memory(process: &Process) -> Option<u64> {
    Some(process.memory().min(process.virtual_memory())).filter(|bytes| *bytes > 0)
}

/// The footprint, which Activity Monitor shows as a process's memory.
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
fn private_memory(process: &Process) -> Option<u64> {
    let pid = process.pid().as_u32().try_into().ok()?;
    // SAFETY: zeros are valid in this struct of numbers, and it is the one that the flavour names.
    unsafe {
        let mut usage: libc::rusage_info_v2 = std::mem::zeroed();
        let outcome = libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V2, (&raw mut usage).cast());
        (outcome == 0).then_some(usage.ri_phys_footprint)
    }
}

/// The CPU time that a process and its descendants have used so far.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    sum_over_family(pid, |process| Some(Duration::from_millis(process.accumulated_cpu_time())))
        .filter(|time| !time.is_zero())
}

/// The MiB that a process and its descendants have read and written, and hold in RAM. It changes
/// with a load or a download, but not with the answers to health checks.
pub fn work_done(pid: u32) -> Option<u64> {
    sum_over_family(pid, |process| {
        let disk = process.disk_usage();
        let bytes = [disk.total_read_bytes, disk.total_written_bytes, process.memory()];
        Some(bytes.iter().map(|bytes| bytes >> 20).sum())
    })
}

/// Adds up a figure of a process and its descendants. `None` if the process's own is unknown.
fn sum_over_family<T: Sum>(pid: u32, figure: impl Fn(&Process) -> Option<T>) -> Option<T> {
    let pid = Pid::from_u32(pid);
    let mut system = all_processes();
    let is_of_family =
        |process: &&Process| lineage(&system, process).any(|ancestor| ancestor.pid() == pid);
    let family: Vec<Pid> =
        system.processes().values().filter(is_of_family).map(Process::pid).collect();
    let figures = ProcessRefreshKind::nothing().with_cpu().with_memory().with_disk_usage();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&family), true, figures);
    // sysinfo gives zeros for a process that it may not look at.
    let read = |pid: &Pid| figure(system.process(*pid).filter(|process| process.memory() > 0)?);
    let own = read(&pid)?;
    let descendants = family.iter().filter(|member| **member != pid).filter_map(read);
    Some(std::iter::once(own).chain(descendants).sum())
}

/// Whether a process or a descendant listens on a TCP port, which is not known here.
pub fn listens_on(_pid: u32, _port: u16) -> Option<bool> {
    None
}

/// The groups of every llama-server on the machine, and of any gateway's engines.
pub fn engine_groups() -> HashSet<u32> {
    let system = all_processes();
    let is_engine = |process: &&Process| match name(process).as_str() {
        "llama-server" | "llama" => true,
        // A gateway's other children: a console, a sentinel, and the gateway of `run`.
        "conhost" | "sh" | "bash" | env!("CARGO_PKG_NAME") => false,
        _ => is_child_of_gateway(&system, process),
    };
    system.processes().values().filter(is_engine).map(|engine| group(&system, engine)).collect()
}
