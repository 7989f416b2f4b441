//! What the section says before it is tuned, and what follows from that for the result.

use tracing::warn;

use super::axis::Axis;
use super::trial_runner::{Changes, PreparedTrial};
use crate::base::error::Error;
use crate::estimate::advice::AGENT_CONTEXT;

/// The section before it is tuned.
#[derive(Debug)]
pub struct Baseline {
    /// Its offload, as the search counts it. `None` if that is chosen at each load, or comes from
    /// outside the file.
    pub value: Option<u64>,
    /// The `ctx-size` of every trial, where the section has none.
    pub assumed_context: Option<u64>,
    /// An option that keeps weights in RAM at every value, as the section has it.
    pub conflict: Option<String>,
    /// Whether its engine has `--fit`.
    pub has_fit: bool,
}

impl Baseline {
    pub fn of(own: &PreparedTrial, axis: Axis) -> Self {
        Self {
            value: value(own, axis),
            assumed_context: assumed_context(own),
            conflict: conflict(own, axis),
            has_fit: has_fit(own),
        }
    }

    /// The context to assume, of which it warns. Call it once the cards' free memory is known.
    pub fn settle_context(own: &PreparedTrial, writes: bool) -> Result<Option<u64>, Error> {
        check_context(own, writes)?;
        let context = assumed_context(own);
        if let Some(tokens) = context {
            warn!(
                "'{}' sets no ctx-size, so --fit would trade context for speed; tuning for `ctx-size = {tokens}`, which you should add",
                own.entry.section.id
            );
        }
        Ok(context)
    }
}

/// The `ctx-size` to assume for a section that sets none and does not wholly fit. Without one,
/// `--fit` would trade context for speed.
fn assumed_context(own: &PreparedTrial) -> Option<u64> {
    let estimator = own.sizing.estimator()?;
    (estimator.settings.fit_chooses_context() && !estimator.fits())
        .then(|| estimator.model.header.trained_context().min(AGENT_CONTEXT))
}

/// Whether a section's engine has `--fit`.
pub fn has_fit(own: &PreparedTrial) -> bool {
    own.invocation.engine.flags.find("fit").is_some()
}

/// The line that sets an assumed context, if there is one.
pub fn with_context(tokens: Option<u64>) -> Changes {
    tokens.iter().map(|tokens| ("ctx-size".to_owned(), tokens.to_string())).collect()
}

/// Refuses `--write` for a section whose context has to be assumed. Only the tuned values would be
/// written, and they would not hold without that context.
pub fn check_context(own: &PreparedTrial, writes: bool) -> Result<(), Error> {
    let model = &own.entry.section.id;
    if !writes {
        return Ok(());
    }
    let Some(tokens) = assumed_context(own) else {
        return Ok(());
    };
    Err(Error::permanent(
        format!(
            "'{model}' sets no ctx-size and does not wholly fit, so a written value would hold only for an assumed context"
        ),
        format!(
            "run `warmbunk set {model} ctx-size {tokens}`, or with the size that you need, and then this again"
        ),
    ))
}

fn value(PreparedTrial { entry, sizing, .. }: &PreparedTrial, axis: Axis) -> Option<u64> {
    let setting = entry.section.options.get(axis.key());
    if setting.is_some_and(|setting| setting.span.is_none()) {
        return None;
    }
    let main = &sizing.settings.main;
    match axis {
        Axis::GpuLayers { all } => main.gpu_layers.map(|layers| all.saturating_sub(layers)),
        _ => (!sizing.is_auto).then_some(main.cpu_moe),
    }
}

fn conflict(
    PreparedTrial { invocation, sizing, .. }: &PreparedTrial,
    axis: Axis,
) -> Option<String> {
    let main = &sizing.settings.main;
    let all = sizing.model.as_ref()?.header.blocks() + 1;
    let key = if main.overrides.iter().any(|rule| rule.buffer.starts_with("CPU")) {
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
