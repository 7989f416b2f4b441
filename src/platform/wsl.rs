//! Linux inside Windows.

use std::path::Path;

/// What the user should know under WSL, and the next step.
pub const LIMITS: (&str, &str) = (
    "under WSL, the driver tells neither what a process holds of the card nor what has spilled into RAM, so a spill shows only as a low speed",
    "watch \"Shared GPU memory\" in Task Manager, or run warmbunk on Windows itself",
);

/// Whether the GPUs are Windows', and are lent to this system through WSL's device.
pub fn lends_gpus() -> bool {
    Path::new("/dev/dxg").exists()
}
