//! Which version of CUDA this machine can run.

use nvml_wrapper::{Nvml, cuda_driver_version_major, cuda_driver_version_minor};

/// NVIDIA's driver, on a machine with one of its cards.
pub struct CudaDriver {
    /// The major and minor version of the newest CUDA that it runs, if it says.
    pub newest_cuda: Option<(u32, u32)>,
    /// The compute capability of the oldest card, if it says.
    pub oldest_card: Option<(u32, u32)>,
}

/// Asks the driver, and may block. `None` without an NVIDIA card.
pub fn driver() -> Option<CudaDriver> {
    let nvml = Nvml::init().ok().filter(|nvml| nvml.device_count().is_ok_and(|count| count > 0))?;
    let newest_cuda = nvml.sys_cuda_driver_version().ok().map(|version| {
        let (major, minor) =
            (cuda_driver_version_major(version), cuda_driver_version_minor(version));
        (major.unsigned_abs(), minor.unsigned_abs())
    });
    let capability = |index| {
        let capability = nvml.device_by_index(index).ok()?.cuda_compute_capability().ok()?;
        Some((capability.major.unsigned_abs(), capability.minor.unsigned_abs()))
    };
    let oldest_card = (0..nvml.device_count().ok()?).filter_map(capability).min();
    Some(CudaDriver { newest_cuda, oldest_card })
}
