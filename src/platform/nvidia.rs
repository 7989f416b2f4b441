//! What the system says of NVIDIA's driver, without asking NVML.

use std::path::Path;

/// Whether the driver's kernel module is loaded. NVML's library may be missing even so.
pub fn is_driver_loaded() -> bool {
    Path::new("/proc/driver/nvidia").exists()
}
