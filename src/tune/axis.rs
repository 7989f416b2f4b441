//! The option that is tuned, and how its values relate to the search's.

use crate::base::units::Size;
use crate::estimate::estimator::Estimator;
use crate::estimate::settings::Settings;
use crate::planner::sizing::SizedModel;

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
    /// A section's axis, with the value that keeps all that it can off the GPU.
    pub fn of(sizing: &SizedModel) -> (Self, u64) {
        let Some(estimator) = sizing.estimator() else {
            return (Self::None, 0);
        };
        let header = &estimator.model.header;
        if estimator.footprint().used().next().is_none() {
            (Self::None, 0)
        } else if header.has_experts() {
            (Self::CpuMoe, header.blocks())
        } else {
            (Self::GpuLayers { all: header.blocks() + 1 }, header.blocks() + 1)
        }
    }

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

    /// `settings` with the option at `value`.
    pub(super) fn applied_to(self, settings: &Settings, value: u64) -> Settings {
        let mut settings = settings.clone();
        match self {
            Self::GpuLayers { .. } => settings.main.gpu_layers = Some(self.setting(value)),
            _ => settings.main.cpu_moe = value,
        }
        settings
    }

    /// What the model takes of all GPUs at `value`, by the estimate.
    pub(super) fn takes(self, estimator: &Estimator, value: u64) -> Size {
        let settings = self.applied_to(estimator.settings, value);
        estimator.footprint_with(&settings).on_gpus(|usage| usage.total()).estimate
    }
}
