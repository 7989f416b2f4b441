//! What the section says before it is tuned, and what follows from that for the result.

use super::axis::Axis;
use super::trial_runner::Prepared;
use crate::estimate::advice::AGENT_CONTEXT;

#[derive(Debug)]
pub struct Baseline {
    /// In the search's terms. `None` if it is chosen at each load, or comes from outside the file.
    pub value: Option<u64>,
    /// The `ctx-size` of every trial, where the section has none.
    pub assumed_context: Option<u64>,
    /// An option that keeps weights in RAM at every value, as the section has it.
    pub rival: Option<String>,
}

impl Baseline {
    pub fn of(own: &Prepared, axis: Axis) -> Self {
        Self {
            value: value(own, axis),
            assumed_context: assumed_context(own),
            rival: rival(own, axis),
        }
    }
}

/// Without one, --fit would trade context for speed.
pub fn assumed_context(own: &Prepared) -> Option<u64> {
    let estimator = own.sizing.estimator()?;
    (estimator.settings.fit_chooses_context() && !estimator.fits())
        .then(|| estimator.model.header.trained_context().min(AGENT_CONTEXT))
}

fn value(Prepared { entry, sizing, .. }: &Prepared, axis: Axis) -> Option<u64> {
    let (setting, main) = (entry.section.options.get(axis.key()), &sizing.settings.main);
    match axis {
        _ if setting.is_some_and(|it| it.span.is_none()) => None,
        Axis::GpuLayers { all } => main.gpu_layers.map(|layers| all.saturating_sub(layers)),
        _ => (!sizing.is_auto).then_some(main.cpu_moe),
    }
}

fn rival(Prepared { invocation, sizing, .. }: &Prepared, axis: Axis) -> Option<String> {
    let (main, all) = (&sizing.settings.main, sizing.model.as_ref()?.header.blocks() + 1);
    let key = if main.overrides.iter().any(|it| it.buffer.starts_with("CPU")) {
        "override-tensor"
    } else if axis == Axis::CpuMoe && main.gpu_layers.is_some_and(|layers| layers < all) {
        "n-gpu-layers"
    } else if main.cpu_ffn > 0 {
        "n-cpu-ffn"
    } else {
        return None;
    };
    Some(format!("{key} = {}", invocation.effective_options().text(key)?))
}
