//! A library for `LD_PRELOAD` that plays a mount which stops answering, and audits a thread.
//!
//! While the test's folder holds `mount-is-dead`, every call on a path below `nas` hangs. While it
//! holds `audit`, with a process id, that process's main thread notes each call in `audited`.
//!
//! Like libc, each function trusts its caller's pointers.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn gettid() -> c_int;
}

thread_local! {
    /// Set while this library makes calls of its own.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

fn before(call: &str, path: &CStr) {
    if IS_INSIDE.replace(true) {
        return;
    }
    let folder = PathBuf::from(std::env::var_os("STAND_IN_DIR").unwrap_or_default());
    let path = path.to_string_lossy();
    if fs::read_to_string(folder.join("audit")).is_ok_and(|pid| pid == gettid().to_string()) {
        let notes = fs::File::options().create(true).append(true).open(folder.join("audited"));
        let _ = notes.and_then(|mut file| writeln!(file, "{call} {path}"));
    }
    let is_on_mount = Path::new(&*path).iter().any(|part| part == "nas");
    while is_on_mount && folder.join("mount-is-dead").exists() {
        std::thread::sleep(Duration::from_millis(20));
    }
    IS_INSIDE.set(false);
}

/// Defines a function that runs [`before`] on `$path`, and then libc's function of that name.
macro_rules! intercept {
    ($name:ident($($argument:ident: $kind:ty),*) -> $result:ty, $path:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            type Real = unsafe extern "C" fn($($kind),*) -> $result;
            unsafe {
                // Rust's library passes no path when it asks whether the kernel has `statx`.
                if !$path.is_null() {
                    before(stringify!($name), CStr::from_ptr($path));
                }
                let real = dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                std::mem::transmute::<*mut c_void, Real>(real)($($argument),*)
            }
        }
    };
}

type Text = *const c_char;
type Buffer = *mut c_void;

intercept!(open64(path: Text, flags: c_int, mode: c_uint) -> c_int, path);
intercept!(statx(at: c_int, path: Text, flags: c_int, mask: c_uint, out: Buffer) -> c_int, path);
intercept!(opendir(path: Text) -> Buffer, path);
intercept!(realpath(path: Text, out: Buffer) -> Buffer, path);
intercept!(mkdir(path: Text, mode: c_uint) -> c_int, path);
intercept!(unlink(path: Text) -> c_int, path);
intercept!(rename(from: Text, to: Text) -> c_int, to);
intercept!(symlink(target: Text, link: Text) -> c_int, link);
const NO_PATH: Text = c"".as_ptr();
intercept!(fork() -> c_int, NO_PATH);
