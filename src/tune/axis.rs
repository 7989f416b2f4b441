//! The option that is tuned, and how its values relate to the search's.

use crate::base::units::Size;
use crate::estimate::estimator::Estimator;

/// The option that is tuned. The search's own values count the layers that stay off the GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Axis {
    /// `n-cpu-moe`, for a model with experts.
    CpuMoe,
    /// `n-gpu-layers`, for a dense model of `all` layers.
    GpuLayers { all: u64 },
    /// There is no GPU to share the model with.
    None,
}

impl Axis {
    /// The option's key in a preset.
    pub fn key(self) -> &'static str {
        match self {
            Self::GpuLayers { .. } => "n-gpu-layers",
            _ => "n-cpu-moe",
        }
    }

    /// The option's value for one of the search's.
    pub fn setting(self, value: u64) -> u64 {
        match self {
            Self::GpuLayers { all } => all - value,
            _ => value,
        }
    }

    /// What the model takes of all GPUs at `value`, by the estimate.
    pub(super) fn takes(self, estimator: &Estimator, value: u64) -> Size {
        let mut settings = estimator.settings.clone();
        match self {
            Self::GpuLayers { .. } => settings.main.gpu_layers = Some(self.setting(value)),
            _ => settings.main.cpu_moe = value,
        }
        estimator.footprint_with(&settings).on_gpus(|usage| usage.total()).estimate
    }
}
