//! The settings with which a section fits.

use std::collections::BTreeSet;

use serde::Serialize;

use super::estimator::Estimator;
use super::load_history::{LoadHistory, Tuned};
use super::settings::{CELL_STEP, Context, Settings};
use crate::base::devices::NOISE;
use crate::base::ids::PoolId;
use crate::base::units::Size;
use crate::gguf::Role;
use crate::gguf::types::bytes_per_element;

/// Enough for a coding agent.
pub const AGENT_CONTEXT: u64 = 32768;

/// What another type for both halves of the cache would change.
#[derive(Serialize)]
pub struct SmallerCache {
    pub cache_type: &'static str,
    pub saves: Size,
    pub lowest_n_cpu_moe: Option<u64>,
    pub largest_ctx_size: Option<u64>,
}

/// The lowest of `low..=high` that `holds`, if every higher one does too.
fn lowest(mut low: u64, mut high: u64, holds: impl Fn(u64) -> bool) -> Option<u64> {
    // The first is tried by itself, because moving anything at all costs a compute buffer.
    if holds(low) {
        return Some(low);
    }
    if !holds(high) {
        return None;
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        if holds(middle) {
            high = middle;
        } else {
            low = middle;
        }
    }
    Some(high)
}

impl Estimator<'_> {
    fn fits_with(&self, base: &Settings, change: impl Fn(&mut Settings)) -> bool {
        let mut changed = base.clone();
        change(&mut changed);
        self.holds(&self.footprint_with(&changed))
    }

    pub fn fits(&self) -> bool {
        self.holds(&self.footprint())
    }

    fn lowest_cpu_moe_by(&self, holds: impl Fn(u64) -> bool) -> Option<u64> {
        let header = &self.model.header;
        if header.has_experts() { lowest(0, header.blocks(), holds) } else { None }
    }

    pub fn lowest_cpu_moe(&self) -> Option<u64> {
        self.lowest_cpu_moe_by(|count| self.holds(&self.footprint_at(count)))
    }

    pub fn largest_context(&self) -> Option<u64> {
        let found = self.largest_context_of(self.settings);
        // A measurement at its own size is surer than any reckoning for others.
        match self.settings.context {
            Context::Tokens(own) if self.fits() => found.max(Some(own)),
            _ => found,
        }
    }

    /// Up to what the slots can use together.
    fn largest_context_of(&self, base: &Settings) -> Option<u64> {
        let header = &self.model.header;
        let useful = base.longest_request(header).unwrap_or(0).saturating_mul(base.streams());
        let step = CELL_STEP.saturating_mul(base.streams());
        let steps = useful.max(base.context.largest(header)).div_ceil(step).clamp(1, 1 << 24);
        let tokens = |fewer: u64| (steps - fewer).saturating_mul(step);
        let fits = |fewer| self.fits_with(base, |it| it.context = Context::Tokens(tokens(fewer)));
        lowest(0, steps - 1, fits).map(tokens)
    }

    pub fn most_gpu_layers(&self) -> Option<u64> {
        let most = self.model.header.blocks();
        let fits =
            |fewer| self.fits_with(self.settings, |it| it.main.gpu_layers = Some(most - fewer));
        lowest(0, most, fits).map(|fewer| most - fewer)
    }

    /// `--fit` keeps its margins, which settings with the context written out would not.
    fn within_fit_margins<T>(&self, ask: impl Fn(&Estimator, &Settings) -> T) -> T {
        let mut devices = self.devices.to_vec();
        for (nth, device) in devices.iter_mut().enumerate() {
            device.room = device.room - self.settings.spare_for_fit(nth);
        }
        let base = Settings { fit_margins: Vec::new(), ..self.settings.clone() };
        ask(&Estimator { devices: &devices, ..*self }, &base)
    }

    /// What `n-cpu-moe = auto` comes to, if anything is enough. Where `--fit` chooses the context,
    /// it leaves room for an agent's, and not for all that the model was trained with.
    pub fn auto_cpu_moe(&self) -> Option<u64> {
        let lowest = self.tuned_or_lowest()?;
        match &self.experience.shortage {
            Some(shortage) if self.has_run_out_at(shortage.cpu_moe) => {
                Some(lowest.max(self.next_after_shortage(shortage.cpu_moe)?))
            }
            _ => Some(lowest),
        }
    }

    /// Each shortage moves twice as many blocks' experts as the one before, so that few loads are
    /// needed however wrong the estimate is. `None` if all experts were in RAM already.
    fn next_after_shortage(&self, failed: u64) -> Option<u64> {
        let experience = LoadHistory { shortage: None, ..self.experience.clone() };
        let first_try = Estimator { experience: &experience, ..*self }.tuned_or_lowest()?;
        let experts = self.model.header.tensors.iter().filter(|it| it.role == Role::Experts);
        let blocks: BTreeSet<u64> = experts.filter_map(|tensor| tensor.block).collect();
        let moved_so_far = blocks.range(first_try.min(failed)..failed).count();
        let next = blocks.range(failed..).take(moved_so_far + 1).last()?.saturating_add(1);
        let has_loaded = self.experience.loads.keys().copied().find(|value| *value > failed);
        Some(has_loaded.map_or(next, |value| value.min(next)))
    }

    fn tuned_or_lowest(&self) -> Option<u64> {
        let Some(Tuned { cpu_moe, free }) = &self.experience.tuned else {
            return self.lowest_for_auto();
        };
        let has = |(pool, had): (&PoolId, &Size)| {
            self.devices.iter().any(|it| it.pool == *pool && it.room + NOISE >= *had)
        };
        let has_run_out = self.experience.shortage_at(*cpu_moe).is_some();
        let has_as_much = !free.is_empty() && free.iter().all(has);
        if has_as_much && !has_run_out {
            return Some(*cpu_moe);
        }
        // A lower value may fit, and has been measured to be slower.
        self.lowest_for_auto().map(|lowest| lowest.max(*cpu_moe))
    }

    fn lowest_for_auto(&self) -> Option<u64> {
        if !self.settings.fit_chooses_context() {
            return self.lowest_cpu_moe();
        }
        let context = Context::Tokens(self.model.header.trained_context().min(AGENT_CONTEXT));
        let ran_out = |count| self.experience.shortage_at(count).is_some();
        self.within_fit_margins(|estimator, base| {
            let fits = |count| {
                estimator.fits_with(base, |it| (it.context, it.main.cpu_moe) = (context, count))
            };
            estimator.lowest_cpu_moe_by(|count| !ran_out(count) && fits(count))
        })
    }

    /// What one request will be allowed, once `--fit` has had its say.
    pub fn context_length(&self) -> u64 {
        let Self { model, settings, .. } = self;
        let largest = settings.context.largest(&model.header);
        let tokens = self.fitted_context().unwrap_or(largest);
        let load = self.experience.loads.get(&settings.main.cpu_moe);
        // What `--fit` left of it at a busier time says nothing where all of it fits.
        if (tokens < largest || !settings.fit_chooses_context())
            && let Some(seen) = load.and_then(|load| load.context_length)
        {
            return seen;
        }
        settings.context_per_request(tokens, &model.header)
    }

    /// The usual quantised types, where they would save anything.
    pub fn smaller_caches(&self) -> Vec<SmallerCache> {
        let context = |settings: &Settings| self.footprint_with(settings).context();
        let now = context(self.settings);
        let smaller = |cache_type: &'static str| {
            let mut changed = self.settings.clone();
            for own in &mut changed.main.cache_types {
                if bytes_per_element(own).is_some_and(|it| Some(it) > bytes_per_element(cache_type))
                {
                    *own = cache_type.to_owned();
                }
            }
            let saves = now - context(&changed);
            (saves > Size::ZERO && changed.flash_attention).then(|| SmallerCache {
                cache_type,
                saves,
                lowest_n_cpu_moe: self.lowest_cpu_moe_by(|count| {
                    self.fits_with(&changed, |it| it.main.cpu_moe = count)
                }),
                largest_ctx_size: self.largest_context_of(&changed),
            })
        };
        ["q8_0", "q4_0"].into_iter().filter_map(smaller).collect()
    }

    /// Changes that would each be enough, such as `n-cpu-moe = 20`.
    pub fn single_changes(&self) -> Vec<String> {
        let cpu_moe = self.lowest_cpu_moe();
        // Moving whole layers costs far more speed than moving their experts.
        let layers = self.most_gpu_layers().filter(|_| cpu_moe.is_none());
        // A power of two, because OpenCode retries an error with digits such as 503 in it.
        let context = self.largest_context().filter(|tokens| *tokens >= 4096);
        let context = context.map(|tokens| 1 << tokens.ilog2().min(18));
        let changes = [("n-cpu-moe", cpu_moe), ("ctx-size", context), ("n-gpu-layers", layers)];
        changes.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?))).collect()
    }
}
