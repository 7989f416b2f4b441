//! What to change in a section that is too large for its card.

use super::settings::Context;
use super::{Model, Settings, Spread, need, weights};

/// Single changes that would each make the section fit, such as `n-cpu-moe = 20`.
pub fn settings_that_fit(model: &Model, settings: &Settings, spread: &Spread) -> Vec<String> {
    let fits_with = |change: &dyn Fn(&mut Settings)| {
        let mut changed = settings.clone();
        change(&mut changed);
        let need = spread.with_reserve(need(model, &changed), changed.spare_for_fit());
        Some(need.full) <= spread.capacity()
    };
    let header = &model.header;
    let has_experts = header.tensors.iter().any(weights::is_experts);
    let cpu_moe = (1..=header.blocks())
        .filter(|_| has_experts)
        .find(|count| fits_with(&|s| s.cpu_moe = *count))
        .map(|count| format!("n-cpu-moe = {count}"));
    let context = (12..=18)
        .rev()
        .map(|power| 1 << power)
        .find(|tokens| fits_with(&|s| s.context = Context::Tokens(*tokens)))
        .map(|tokens| format!("ctx-size = {tokens}"));
    // Moving whole layers costs far more speed than moving their experts.
    let layers = (0..=header.blocks())
        .rev()
        .filter(|_| cpu_moe.is_none())
        .find(|count| fits_with(&|s| s.gpu_layers = Some(*count)))
        .map(|count| format!("n-gpu-layers = {count}"));
    [cpu_moe, context, layers].into_iter().flatten().collect()
}
