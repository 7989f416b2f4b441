//! What the tests do differently on Linux and macOS than on Windows.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, test_kill_process};

/// The name under which the gateway looks for NVML.
pub const NVML: &str = "libnvidia-ml.so.1";

pub fn signal(pid: u32, kind: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), kind).unwrap();
}

/// Whether the process exists and, where `/proc` tells, is no zombie.
pub fn is_alive(pid: u32) -> bool {
    if cfg!(target_os = "linux") {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
        return stat.is_ok_and(|stat| !stat.contains(") Z "));
    }
    test_kill_process(Pid::from_raw(pid as i32).unwrap()).is_ok()
}

/// Makes a program or a library appear at `path` too.
pub fn provide(file: &Path, path: &Path) {
    symlink(file, path).unwrap();
}

/// Writes an executable shell script.
pub fn write_script(path: &Path, lines: &str) {
    let draft = path.with_file_name("script.txt");
    fs::write(&draft, format!("#!/bin/sh\n{lines}\n")).unwrap();
    // Copied by another process: a file that this one has open for writing when another test forks
    // cannot be run.
    assert!(Command::new("cp").arg(draft).arg(path).status().unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Writes a script that runs `program` and stays its parent. Returns its name.
pub fn write_wrapper(folder: &Path, program: &Path) -> &'static str {
    write_script(&folder.join("wrapper"), &format!("'{}' \"$@\"\nexit $?", program.display()));
    "wrapper"
}

/// Makes `folder` the only one that a command knows as its user's.
pub fn confine(command: &mut Command, folder: &Path) {
    command.envs(["HOME", "TMPDIR", "LD_LIBRARY_PATH"].map(|name| (name, folder)));
}

/// Sets a file's length, without taking space for what is added.
pub fn extend_sparsely(file: &File, length: u64) {
    file.set_len(length).unwrap();
}
