//! Finds the settings with which a section fits, for `plan`, for error messages, and for `n-cpu-moe
//! = auto`.
//!
//! Each search varies one option and bisects on the estimate.

use std::collections::BTreeSet;

use serde::Serialize;

use super::context::caches_by_block;
use super::estimator::Estimator;
use super::footprint::Footprint;
use super::load_history::{LoadHistory, Tuned};
use super::settings::{CELL_STEP, Context, Settings};
use crate::base::devices::{Device, NOISE};
use crate::base::ids::PoolId;
use crate::base::units::Size;
use crate::gguf::Role;
use crate::gguf::types::bytes_per_element;

/// A context that is enough for a coding agent, in tokens.
pub const AGENT_CONTEXT: u64 = 32768;

/// A smaller context than this is not worth advising.
const MIN_ADVISED_CONTEXT: u64 = 4096;
/// Nor is a larger one named in an error.
const MAX_ADVISED_CONTEXT: u64 = 1 << 18;
/// Limits the search for a context, whatever a header says.
const MAX_CONTEXT_STEPS: u64 = 1 << 24;

/// What a quantised type for the cache's keys and values would change. `plan --json` prints it.
#[derive(Serialize)]
pub struct SmallerCache {
    pub cache_type: &'static str,
    pub saves: Size,
    pub lowest_n_cpu_moe: Option<u64>,
    pub largest_ctx_size: Option<u64>,
}

/// The lowest of `low..=high` that `fits`, by bisection. Above `low`, every value higher than one
/// that fits must fit too.
fn lowest_fitting(mut low: u64, mut high: u64, fits: impl Fn(u64) -> bool) -> Option<u64> {
    // `low` may fit although the next does not, because moving anything at all to RAM enlarges the
    // compute buffer.
    if fits(low) {
        return Some(low);
    }
    if !fits(high) {
        return None;
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        if fits(middle) {
            high = middle;
        } else {
            low = middle;
        }
    }
    Some(high)
}

impl Estimator<'_> {
    /// Whether the section would fit with a `change` to `base`.
    fn fits_with(&self, base: &Settings, change: impl Fn(&mut Settings)) -> bool {
        let mut changed = base.clone();
        change(&mut changed);
        self.has_room_for(&self.footprint_with(&changed))
    }

    /// Whether the section fits with its settings as they are.
    pub fn fits(&self) -> bool {
        self.has_room_for(&self.footprint())
    }

    /// The highest `n-cpu-moe` that is of use. On an Apple chip the experts would stay in the same
    /// memory, and only run slower.
    pub fn highest_useful_cpu_moe(&self) -> u64 {
        if self.devices.iter().any(Device::is_metal) { 0 } else { self.model.header.blocks() }
    }

    fn lowest_cpu_moe_by(&self, fits: impl Fn(u64) -> bool) -> Option<u64> {
        let highest = self.highest_useful_cpu_moe();
        if self.model.header.has_experts() { lowest_fitting(0, highest, fits) } else { None }
    }

    /// The lowest `n-cpu-moe` that fits. `None` if none does, or the model has no experts.
    pub fn lowest_cpu_moe(&self) -> Option<u64> {
        self.lowest_cpu_moe_by(|count| self.has_room_for(&self.footprint_at(count)))
    }

    /// The largest `ctx-size` that fits.
    pub fn largest_context(&self) -> Option<u64> {
        let found = self.largest_context_of(self.settings);
        // The section's own size may have been measured, which is surer than the estimate for
        // others.
        match self.settings.context {
            Context::Tokens(own) if self.fits() => found.max(Some(own)),
            _ => found,
        }
    }

    /// The largest `ctx-size` that fits with the settings `base`, up to what the slots can use
    /// together.
    fn largest_context_of(&self, base: &Settings) -> Option<u64> {
        let header = &self.model.header;
        let useful = base.longest_request(header).unwrap_or(0).saturating_mul(base.streams());
        let step = CELL_STEP.saturating_mul(base.streams());
        let steps =
            useful.max(base.context.largest(header)).div_ceil(step).clamp(1, MAX_CONTEXT_STEPS);
        let tokens = |fewer: u64| (steps - fewer).saturating_mul(step);
        let fits = |fewer| {
            self.fits_with(base, |settings| settings.context = Context::Tokens(tokens(fewer)))
        };
        lowest_fitting(0, steps - 1, fits).map(tokens)
    }

    /// The highest `n-gpu-layers` that fits, short of all.
    pub fn most_gpu_layers(&self) -> Option<u64> {
        let most = self.model.header.blocks();
        let fits = |fewer| {
            self.fits_with(self.settings, |settings| settings.main.gpu_layers = Some(most - fewer))
        };
        lowest_fitting(0, most, fits).map(|fewer| most - fewer)
    }

    /// Calls `ask` with the margins of `--fit` taken off the devices' room. Settings with the
    /// context written out would otherwise not count them.
    fn within_fit_margins<T>(&self, ask: impl Fn(&Estimator, &Settings) -> T) -> T {
        let mut devices = self.devices.to_vec();
        for (nth, device) in devices.iter_mut().enumerate() {
            device.room = device.room - self.settings.fit_margin(nth);
        }
        let base = Settings { fit_margins: Vec::new(), ..self.settings.clone() };
        ask(&Estimator { devices: &devices, ..*self }, &base)
    }

    /// What `n-cpu-moe = auto` comes to: the tuned value or else the lowest that fits, and above
    /// any that has run out of memory. `None` if no value is enough.
    pub fn auto_cpu_moe(&self) -> Option<u64> {
        let first_choice = self.tuned_or_lowest()?;
        match &self.history.last_oom {
            Some(oom) if self.would_run_out_again(oom.cpu_moe) => {
                Some(first_choice.max(self.next_after_oom(oom.cpu_moe)?))
            }
            _ => Some(first_choice),
        }
    }

    /// The `n-cpu-moe` to try after the value `failed` has run out of memory. `None` if all experts
    /// were in RAM already.
    ///
    /// Each retry moves twice as many blocks' experts as the one before, so that few loads are
    /// needed however wrong the estimate is. It goes no higher than a value that has loaded before.
    fn next_after_oom(&self, failed: u64) -> Option<u64> {
        let history = LoadHistory { last_oom: None, ..self.history.clone() };
        let first_try = Estimator { history: &history, ..*self }.tuned_or_lowest()?;
        let experts =
            self.model.header.tensors.iter().filter(|tensor| tensor.role == Role::Experts);
        let blocks: BTreeSet<u64> = experts.filter_map(|tensor| tensor.block).collect();
        let moved_so_far = blocks.range(first_try.min(failed)..failed).count();
        let next = blocks.range(failed..).take(moved_so_far + 1).last()?.saturating_add(1);
        let has_loaded = self.history.loads.keys().copied().find(|value| *value > failed);
        Some(has_loaded.map_or(next, |value| value.min(next)))
    }

    /// The tuned `n-cpu-moe` if there is as much room as when it was tuned, and otherwise the
    /// lowest that fits.
    fn tuned_or_lowest(&self) -> Option<u64> {
        let Some(Tuned { cpu_moe, free }) = &self.history.tuned else {
            return self.lowest_for_auto();
        };
        let has_as_much_of = |(pool, had): (&PoolId, &Size)| {
            self.devices.iter().any(|device| device.pool == *pool && device.room + NOISE >= *had)
        };
        let has_run_out = self.history.oom_at(*cpu_moe).is_some();
        let has_as_much = !free.is_empty() && free.iter().all(has_as_much_of);
        if has_as_much && !has_run_out && !self.has_outgrown_room(*cpu_moe) {
            return Some(*cpu_moe);
        }
        // A lower value may fit, and has been measured to be slower.
        self.lowest_for_auto().map(|lowest| lowest.max(*cpu_moe))
    }

    /// Whether a load with this `n-cpu-moe` has needed more than there is, as one that spills does.
    fn has_outgrown_room(&self, cpu_moe: u64) -> bool {
        let need_of =
            |device: &Device| self.history.loads.get(&cpu_moe)?.devices.get(&device.pool)?.process;
        self.devices
            .iter()
            .any(|device| need_of(device).is_some_and(|need| need > device.room + NOISE))
    }

    /// The lowest `n-cpu-moe` that fits. Where `--fit` chooses the context, it leaves room for an
    /// agent's, and not for all that the model was trained with.
    fn lowest_for_auto(&self) -> Option<u64> {
        if !self.settings.fit_chooses_context() {
            return self.lowest_cpu_moe();
        }
        let context = Context::Tokens(self.model.header.trained_context().min(AGENT_CONTEXT));
        let has_run_out = |count| self.history.oom_at(count).is_some();
        self.within_fit_margins(|estimator, base| {
            let fits = |count| {
                estimator.fits_with(base, |settings| {
                    settings.context = context;
                    settings.main.cpu_moe = count;
                })
            };
            estimator.lowest_cpu_moe_by(|count| !has_run_out(count) && fits(count))
        })
    }

    /// The tokens that one request will be allowed, after `--fit`.
    pub fn context_length(&self) -> u64 {
        let Self { model, settings, .. } = self;
        let largest = settings.context.largest(&model.header);
        let tokens = self.fitted_context().unwrap_or(largest);
        let load = self.history.loads.get(&settings.main.cpu_moe);
        // An earlier load knows best, unless all of the context fits now: `--fit` may have shrunk
        // it then, at a busier time.
        if (tokens < largest || !settings.fit_chooses_context())
            && let Some(measured) = load.and_then(|load| load.context_length)
        {
            return measured;
        }
        settings.context_per_request(tokens, &model.header)
    }

    /// Whether the engine takes a quantised cache for this model. That needs flash attention, and
    /// heads that are a whole number of the type's blocks.
    pub fn can_quantise_cache(&self) -> bool {
        const QUANT_BLOCK: u64 = 32;
        let header = &self.model.header;
        let types = &self.settings.main.cache_types;
        let caches = caches_by_block(header, self.settings, types, 0..header.main_blocks());
        let keys = caches.iter().map(|cache| cache.key_length);
        let values = ["attention.value_length", "attention.value_length_swa"];
        let mut heads = keys.chain(values.into_iter().filter_map(|key| header.number(key)));
        // The engine turns flash attention off for Grok.
        self.settings.flash_attention
            && header.architecture() != "grok"
            && heads.all(|length| length.is_multiple_of(QUANT_BLOCK))
    }

    /// What all of the section takes of RAM, its mapped weights included.
    pub fn ram_need(&self, footprint: &Footprint) -> Size {
        let claim = self.ram_claim(footprint, 0);
        claim.private.estimate + claim.mapped
    }

    /// The largest `ctx-size` that fits if `n-cpu-moe` makes way for it, as `auto` does.
    pub fn largest_context_with_auto(&self) -> Option<u64> {
        let blocks = self.highest_useful_cpu_moe();
        let fits_ram = |kept_on_gpu| {
            let need = self.ram_need(&self.footprint_at(blocks - kept_on_gpu));
            self.ram.is_none_or(|ram| need <= ram)
        };
        let mut settings = self.settings.clone();
        settings.main.cpu_moe = blocks - lowest_fitting(0, blocks, fits_ram)?;
        self.largest_context_of(&settings).max(self.largest_context())
    }

    /// What each of the usual quantised cache types would save, if anything.
    pub fn smaller_caches(&self) -> Vec<SmallerCache> {
        if !self.can_quantise_cache() {
            return Vec::new();
        }
        let context = |settings: &Settings| self.footprint_with(settings).context();
        let now = context(self.settings);
        let smaller = |cache_type: &'static str| {
            let mut changed = self.settings.clone();
            for own in &mut changed.main.cache_types {
                if bytes_per_element(own)
                    .is_some_and(|bytes| Some(bytes) > bytes_per_element(cache_type))
                {
                    *own = cache_type.to_owned();
                }
            }
            let saves = now - context(&changed);
            (saves > Size::ZERO).then(|| SmallerCache {
                cache_type,
                saves,
                lowest_n_cpu_moe: self.lowest_cpu_moe_by(|count| {
                    self.fits_with(&changed, |settings| settings.main.cpu_moe = count)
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
        let layers = if cpu_moe.is_none() { self.most_gpu_layers() } else { None };
        // It is rounded down to a power of two, because OpenCode retries an error with digits such
        // as 503 in it.
        let context = self.largest_context().filter(|tokens| *tokens >= MIN_ADVISED_CONTEXT);
        let context = context.map(|tokens| 1 << tokens.min(MAX_ADVISED_CONTEXT).ilog2());
        let changes = [("n-cpu-moe", cpu_moe), ("ctx-size", context), ("n-gpu-layers", layers)];
        changes.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?))).collect()
    }
}
