//! What llama-server's `--fit` will do with a section that is too large.
//!
//! It first shrinks an unset context. If that is not enough, and the section leaves the weights to
//! it, it moves experts to RAM from the last block backwards, and then whole blocks from the first.

use super::Model;
use super::estimator::Estimator;
use super::footprint::{Footprint, Location};
use super::placement::Placement;
use super::settings::{CELL_STEP, Context, KeptInRam, Settings, Split};
use crate::base::devices::{MemorySource, Need};
use crate::base::units::Size;

/// What CUDA's own context holds of a card by the time that `--fit` reads its free memory.
const DRIVER_CONTEXT: Size = Size::mib(512);

/// A section as `--fit` leaves it.
pub struct Fitted {
    /// The settings with all that `--fit` decides written out.
    pub settings: Settings,
    pub shrinks_context: bool,
    pub moves_weights: bool,
    /// Whether `fit-target` stays free. If not, the engine tries to load all the same.
    pub meets_target: bool,
}

/// The layers that one GPU gets. The output counts as a layer.
#[derive(Clone, Copy, Default)]
struct GpuLayers {
    /// Layers that are wholly on the GPU.
    whole: u64,
    /// Layers that follow the whole ones, and have their experts in RAM.
    partial: u64,
}

/// Goes through the steps of `--fit`, with the estimate in place of the engine's own dry runs.
struct Fitter<'a> {
    estimator: Estimator<'a>,
    /// The memory that `--fit` watches, each with the most that it lets the buffers take of it.
    limits: Vec<(Location, Size)>,
    /// How many layers there are to place: the blocks that have weights, and the output.
    layers: u64,
    /// How many unused MTP blocks there are. They hold no weights, and yet count towards
    /// `n-gpu-layers`.
    skipped: u64,
}

impl Estimator<'_> {
    /// The section as `--fit` will leave it. `None` if `--fit` has nothing to decide.
    pub fn fitted(&self) -> Option<Fitted> {
        let context = self.fitted_context()?;
        let model = self.seen_by_fit();
        let fitter = Fitter::new(Estimator { model: &model, ..*self });
        let mut settings = self.settings.clone();
        settings.context = Context::Tokens(context);
        settings.fit_margins.clear();
        let shrinks_context = context < self.settings.context.largest(&model.header);
        // On one device, `--fit` trusts its own figure for the context.
        let is_done = fitter.fits(&settings)
            || (shrinks_context && fitter.limits.len() == 1 && context > fitter.smallest_context());
        let may_move = !is_done && fitter.may_move_weights();
        if may_move {
            settings = fitter.place_weights(&settings);
        }
        let meets_target = is_done || fitter.fits(&settings);
        let in_ram =
            |settings: &Settings| fitter.estimator.computed(settings).host.weights.estimate;
        let moves_weights = may_move && in_ram(&settings) > in_ram(self.settings);
        Some(Fitted { settings, shrinks_context, moves_weights, meets_target })
    }

    /// The `ctx-size` that it will load with. `None` if `--fit` has nothing to decide.
    pub(super) fn fitted_context(&self) -> Option<u64> {
        let may_change_something =
            self.settings.fit_chooses_context() || self.settings.fit_places_weights();
        // With unified memory, CUDA reports RAM as the card's free memory.
        if !may_change_something || self.settings.may_overflow {
            return None;
        }
        let model = self.seen_by_fit();
        Some(Fitter::new(Estimator { model: &model, ..*self }).context())
    }

    /// The files that `--fit` counts. Adapters load after it, and older builds overlook the draft
    /// and the projector too.
    fn seen_by_fit(&self) -> Model {
        if self.settings.rules.fits_whole_section {
            return Model { adapters: Vec::new(), ..self.model.clone() };
        }
        Model { header: self.model.header.clone(), ..Model::default() }
    }

    /// The footprint that the section will really have, after `--fit`.
    ///
    /// It differs from [`Self::footprint`] only if that is too large for the cards. A smaller
    /// section shares its cards only while `--fit` would leave it alone.
    pub fn footprint_after_fit(&self) -> Footprint {
        let unchanged = self.footprint();
        let Some(fitted) = self.fitted() else {
            return unchanged;
        };
        let is_left_alone = !fitted.shrinks_context && !fitted.moves_weights;
        let would_run_out = self.would_run_out_again(self.settings.main.cpu_moe);
        if would_run_out || (is_left_alone && self.has_room_for(&unchanged)) {
            return unchanged;
        }
        let mut footprint = self.footprint_with(&fitted.settings);
        if fitted.meets_target {
            // What `--fit` leaves free is all the reserve that there is.
            for (index, usage) in footprint.used_mut() {
                let left = self.devices[index].room - usage.buffers().estimate;
                usage.reserve = Need::estimated(usage.reserve.estimate.min(left));
            }
        }
        footprint
    }
}

impl<'a> Fitter<'a> {
    fn new(estimator: Estimator<'a>) -> Self {
        let Estimator { model, settings, devices, .. } = estimator;
        let placement = Placement::new(&model.header, &settings.main, settings, devices);
        let mut limits = Vec::new();
        for (nth, index) in placement.chosen.iter().copied().enumerate() {
            // A room that the engine has listed already allows for the device's own context.
            let taken = match devices[index].memory_source {
                MemorySource::Driver | MemorySource::Unknown => DRIVER_CONTEXT,
                MemorySource::Listing | MemorySource::Host | MemorySource::Worker => Size::ZERO,
            };
            let limit = devices[index].room - taken - settings.fit_margin(nth);
            limits.push((Location::Device(index), limit));
        }
        if limits.is_empty() {
            let ram = settings.installed_ram.unwrap_or(Size::MAX);
            limits.push((Location::Host, ram - settings.fit_margin(0)));
        }
        let header = &model.header;
        let skips =
            settings.rules.skips_unused_mtp && !settings.for_model(model).drafts_with("mtp");
        let skipped = if skips { header.blocks() - header.main_blocks() } else { 0 };
        Self { estimator, limits, layers: header.blocks() + 1 - skipped, skipped }
    }

    /// What the buffers take of each of `limits`.
    fn usage_of_limits(&self, settings: &Settings) -> Vec<Size> {
        let mut footprint = self.estimator.buffers(settings, settings.rules.fits_whole_section);
        let used = |(location, _): &(Location, Size)| {
            let usage = footprint.at(*location);
            usage.buffers().estimate + usage.backend_scratch
        };
        self.limits.iter().map(used).collect()
    }

    /// Whether the buffers stay within all limits.
    fn fits(&self, settings: &Settings) -> bool {
        self.usage_of_limits(settings)
            .iter()
            .zip(&self.limits)
            .all(|(used, (_, limit))| used <= limit)
    }

    /// Whether they stay within the limit of the `nth` GPU.
    fn fits_on(&self, nth: usize, settings: &Settings) -> bool {
        self.usage_of_limits(settings)[nth] <= self.limits[nth].1
    }

    fn smallest_context(&self) -> u64 {
        self.estimator.settings.context.smallest(&self.estimator.model.header)
    }

    /// The context that `--fit` chooses. It measures the largest and the smallest, takes memory to
    /// grow in a straight line between them, and rounds down to whole steps of cells.
    fn context(&self) -> u64 {
        let Estimator { model, settings, .. } = self.estimator;
        let largest = settings.context.largest(&model.header);
        let Context::Fitted { copies, .. } = settings.context else {
            return largest;
        };
        let used_at = |tokens| {
            let settings = Settings { context: Context::Tokens(tokens), ..settings.clone() };
            self.usage_of_limits(&settings).into_iter().sum::<Size>()
        };
        let limit: Size = self.limits.iter().map(|(_, limit)| *limit).sum();
        let used_at_largest = used_at(largest);
        if used_at_largest <= limit {
            return largest;
        }
        let smallest = self.smallest_context();
        let used_at_smallest = used_at(smallest);
        let spare = limit - self.split_allowance() - used_at_smallest;
        let extra_tokens = (u128::from(largest - smallest) * u128::from(spare.0))
            .checked_div(u128::from((used_at_largest - used_at_smallest).0))
            .unwrap_or(0);
        let tokens = smallest.saturating_add(extra_tokens as u64);
        (tokens - tokens % CELL_STEP.saturating_mul(copies)).clamp(smallest, largest)
    }

    /// The memory that `--fit` expects to lose because layers do not divide evenly among several
    /// GPUs. For n GPUs that is n + 1 halves of a layer, or as many sixths for a model with
    /// experts.
    fn split_allowance(&self) -> Size {
        let Estimator { model, settings, .. } = self.estimator;
        if self.limits.len() < 2 {
            return Size::ZERO;
        }
        let weights = self.estimator.computed(settings).on_gpus(|usage| usage.weights).estimate;
        let layers = settings.main.gpu_layers.unwrap_or(u64::MAX).min(self.layers - 1).max(1);
        let parts_of_layer = if model.header.has_experts() { 6.0 } else { 2.0 };
        weights.times((self.limits.len() + 1) as f64 / layers as f64 / parts_of_layer)
    }

    /// Whether `--fit` goes on to move weights. It needs a GPU, and leaves a split by
    /// `tensor-split` or by row alone.
    fn may_move_weights(&self) -> bool {
        let settings = self.estimator.settings;
        let has_own_split =
            settings.split == Split::Row || settings.shares.iter().any(|share| *share > 0.0);
        settings.fit_places_weights()
            && self.limits[0].0 != Location::Host
            && (self.limits.len() == 1 || !has_own_split)
    }

    /// The settings with the weights placed: first as many layers as possible without their
    /// experts, and if all have found room, as many experts as possible.
    fn place_weights(&self, base: &Settings) -> Settings {
        let gpus = self.fill_without_experts(base);
        let placed: u64 = gpus.iter().map(|gpu| gpu.whole + gpu.partial).sum();
        if placed < self.layers || !self.estimator.model.header.has_experts() {
            return self.with_layers(base, &gpus);
        }
        self.add_experts(base, gpus)
    }

    /// Gives each GPU, from the last to the first, as many layers as it holds without their
    /// experts.
    fn fill_without_experts(&self, base: &Settings) -> Vec<GpuLayers> {
        let has_experts = self.estimator.model.header.has_experts();
        let mut gpus = vec![GpuLayers::default(); self.limits.len()];
        let mut left = self.layers;
        for nth in (0..gpus.len()).rev() {
            let has_output = nth + 1 == gpus.len();
            let with_count = |count: u64| {
                let whole = if has_experts { count.min(u64::from(has_output)) } else { count };
                let mut changed = gpus.clone();
                changed[nth] = GpuLayers { whole, partial: count - whole };
                changed
            };
            let count = highest_fitting(left, |count| {
                self.fits_on(nth, &self.with_layers(base, &with_count(count)))
            });
            gpus = with_count(count);
            left -= count;
        }
        gpus
    }

    /// Gives each GPU, from the first to the last, as many whole layers as it holds.
    fn add_experts(&self, base: &Settings, mut gpus: Vec<GpuLayers>) -> Settings {
        for nth in 0..gpus.len() {
            let partial = gpus.iter().map(|gpu| gpu.partial).sum();
            let fits = |count| {
                self.fits_on(nth, &self.with_layers(base, &with_whole_layers(&gpus, nth, count)))
            };
            let count = highest_fitting(partial, fits);
            gpus = with_whole_layers(&gpus, nth, count);
            if gpus[nth].partial > 0 {
                return self.add_part_of_layer(nth, self.with_layers(base, &gpus));
            }
        }
        self.with_layers(base, &gpus)
    }

    /// Fills what is left of the `nth` GPU. Of the first layer whose experts are in RAM, one or two
    /// of their three tensors may still fit.
    fn add_part_of_layer(&self, nth: usize, mut settings: Settings) -> Settings {
        for kept in [KeptInRam::GateAndDown, KeptInRam::Down] {
            let mut changed = settings.clone();
            if let Some(mut first) = changed.main.kept_in_ram.first_entry() {
                first.insert(kept);
            }
            if !self.fits_on(nth, &changed) {
                break;
            }
            settings = changed;
        }
        settings
    }

    /// The settings that give each GPU these layers.
    fn with_layers(&self, base: &Settings, gpus: &[GpuLayers]) -> Settings {
        let mut counts: Vec<u64> = gpus.iter().map(|gpu| gpu.whole + gpu.partial).collect();
        let mut settings = base.clone();
        let mut block = self.layers - counts.iter().sum::<u64>();
        for gpu in gpus {
            block += gpu.whole;
            let partial = block..block + gpu.partial;
            settings.main.kept_in_ram.extend(partial.map(|block| (block, KeptInRam::Experts)));
            block += gpu.partial;
        }
        if let Some(last) = counts.iter_mut().rfind(|count| **count > 0) {
            *last += self.skipped;
        }
        settings.main.gpu_layers = Some(counts.iter().sum());
        settings.shares = counts.iter().map(|count| *count as f32).collect();
        settings
    }
}

/// The same GPUs, with the first `count` partial layers made whole and moved to the `nth`.
fn with_whole_layers(gpus: &[GpuLayers], nth: usize, mut count: u64) -> Vec<GpuLayers> {
    let mut gpus = gpus.to_vec();
    gpus[nth].whole += count;
    for gpu in &mut gpus {
        let taken = gpu.partial.min(count);
        gpu.partial -= taken;
        count -= taken;
    }
    gpus
}

/// The highest count up to `most` that `fits`, or 0 if none does. It bisects, since a lower count
/// always takes less.
fn highest_fitting(most: u64, fits: impl Fn(u64) -> bool) -> u64 {
    if fits(most) {
        return most;
    }
    let counts: Vec<u64> = (1..most).collect();
    counts.partition_point(|count| fits(*count)) as u64
}
