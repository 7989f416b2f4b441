//! The system's own tools and variables, for the next step of an error.

/// Where the system logs the faults of drivers, and the processes that it has killed.
pub const SYSTEM_LOG: &str = if cfg!(windows) {
    "Event Viewer"
} else if cfg!(target_os = "macos") {
    "the Console app"
} else {
    "dmesg"
};

/// What to do when no more files or sockets can be opened.
pub const OUT_OF_DESCRIPTORS: &str = if cfg!(windows) {
    "see in Task Manager which program holds the most handles or memory"
} else {
    "check `ulimit -n`"
};

/// The variable that names the folder for temporary files.
pub const TEMP_VARIABLE: &str = if cfg!(windows) { "TMP" } else { "TMPDIR" };
