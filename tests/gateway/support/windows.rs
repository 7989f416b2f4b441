//! What the tests do differently on Windows than on Linux and macOS.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::process::Command;

use windows::Win32::Foundation::{HANDLE, LPARAM, WAIT_TIMEOUT, WPARAM};
use windows::Win32::System::IO::DeviceIoControl;
use windows::Win32::System::Threading::{
    EVENT_MODIFY_STATE, OpenEventW, OpenProcess, PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, SetEvent,
    TerminateProcess, WaitForSingleObject,
};
use windows::Win32::UI::WindowsAndMessaging::{FindWindowW, SendNotifyMessageW, WM_ENDSESSION};
use windows::core::{HSTRING, Owned};

use super::eventually;

/// The name under which the gateway looks for NVML.
pub const NVML: &str = "nvml.dll";

/// The signals that have a counterpart here, by their names elsewhere.
#[allow(clippy::upper_case_acronyms)]
#[derive(Clone, Copy)]
pub enum Signal {
    INT,
    TERM,
    KILL,
}

pub fn signal(pid: u32, kind: Signal) {
    let event = HSTRING::from(format!(r"Local\warmbunk-stop-{pid}"));
    unsafe {
        if let Signal::KILL = kind {
            let process = Owned::new(OpenProcess(PROCESS_TERMINATE, false, pid).unwrap());
            TerminateProcess(*process, 1).unwrap();
        } else {
            SetEvent(*Owned::new(OpenEventW(EVENT_MODIFY_STATE, false, &event).unwrap())).unwrap();
        }
    }
}

/// Tells one gateway what Windows tells every program at a logoff.
pub fn end_session_of(pid: u32) {
    let name = HSTRING::from(format!("warmbunk-{pid}"));
    let find = || unsafe { FindWindowW(&name, &name) };
    eventually("it has a window", || find().is_ok());
    unsafe { SendNotifyMessageW(find().unwrap(), WM_ENDSESSION, WPARAM(1), LPARAM(0)) }.unwrap();
}

/// Whether the process exists and has not ended.
pub fn is_alive(pid: u32) -> bool {
    unsafe {
        let process = OpenProcess(PROCESS_SYNCHRONIZE, false, pid);
        process.is_ok_and(|process| WaitForSingleObject(*Owned::new(process), 0) == WAIT_TIMEOUT)
    }
}

/// Makes a program or a library appear at `path` too.
pub fn provide(file: &Path, path: &Path) {
    fs::copy(file, path).unwrap();
}

/// Writes a script that runs `program` and stays its parent. Returns its name.
pub fn write_wrapper(folder: &Path, program: &Path) -> &'static str {
    fs::write(folder.join("wrapper.cmd"), format!("@\"{}\" %*\r\n", program.display())).unwrap();
    "wrapper.cmd"
}

/// Makes `folder` the only one that a command knows as its user's. Settings and state get the places
/// that they have on Linux.
pub fn confine(command: &mut Command, folder: &Path) {
    command.envs(["USERPROFILE", "TMP", "TEMP", "PROGRAMDATA"].map(|name| (name, folder)));
    command.env("APPDATA", folder.join(".config"));
    command.env("LOCALAPPDATA", folder.join(r".local\state"));
    command.env("PATHEXT", ".EXE;.CMD");
    // Sockets do not work without it.
    command.env("SystemRoot", std::env::var_os("SystemRoot").unwrap());
}

/// Sets a file's length, without taking space for what is added.
pub fn extend_sparsely(file: &File, length: u64) {
    const FSCTL_SET_SPARSE: u32 = 0x900C4;
    let (handle, mut written) = (HANDLE(file.as_raw_handle()), 0);
    let written = Some(&raw mut written);
    unsafe { DeviceIoControl(handle, FSCTL_SET_SPARSE, None, 0, None, 0, written, None) }.unwrap();
    file.set_len(length).unwrap();
}
