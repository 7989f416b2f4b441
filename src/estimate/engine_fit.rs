//! What llama-server's `--fit` will do with a section that is too large.
//!
//! It first shrinks an unset context. If that is not enough, and the section leaves the weights to
//! it, it moves experts to RAM from the last block backwards, and then whole blocks from the first.

use super::Model;
use super::estimator::Estimator;
use super::footprint::{Footprint, Place};
use super::placement::Placement;
use super::settings::{CELL_STEP, Context, Settings, Spill, Split};
use crate::base::devices::{MemorySource, Need};
use crate::base::units::Size;

/// What CUDA's own context holds of a card by the time that `--fit` reads its free memory.
const DRIVER_CONTEXT: Size = Size::mib(512);

/// A section as `--fit` leaves it.
pub struct Fitted {
    /// With all that `--fit` decides written out.
    pub settings: Settings,
    pub shrinks_context: bool,
    pub moves_weights: bool,
    /// Whether `fit-target` stays free. If not, the engine tries to load all the same.
    pub meets_target: bool,
}

/// What one GPU gets. The output counts as a layer.
#[derive(Clone, Copy, Default)]
struct Layers {
    whole: u64,
    /// These follow the whole ones, and have their experts in RAM.
    partial: u64,
}

struct Fitter<'a> {
    estimator: Estimator<'a>,
    /// The memory that `--fit` watches, each with the most that it lets the buffers take of it.
    limits: Vec<(Place, Size)>,
    /// The blocks that have weights, and the output.
    layers: u64,
    /// Unused MTP blocks hold no weights, and yet count towards `n-gpu-layers`.
    skipped: u64,
}

impl Estimator<'_> {
    /// `None` if `--fit` has nothing to decide.
    pub fn fitted(&self) -> Option<Fitted> {
        let context = self.fitted_context()?;
        let model = self.seen_by_fit();
        let fitter = Fitter::new(Estimator { model: &model, ..*self });
        let mut settings = self.settings.clone();
        settings.context = Context::Tokens(context);
        settings.fit_margins.clear();
        let shrinks_context = context < self.settings.context.largest(&model.header);
        // On one device, `--fit` trusts its own figure for the context.
        let is_done = fitter.holds(&settings)
            || (shrinks_context && fitter.limits.len() == 1 && context > fitter.floor());
        let may_move = !is_done && fitter.may_move_weights();
        if may_move {
            settings = fitter.place_weights(&settings);
        }
        let meets_target = is_done || fitter.holds(&settings);
        let in_ram = |it: &Settings| fitter.estimator.computed(it).host.weights.estimate;
        let moves_weights = may_move && in_ram(&settings) > in_ram(self.settings);
        Some(Fitted { settings, shrinks_context, moves_weights, meets_target })
    }

    /// The `ctx-size` that it will load with. `None` if `--fit` has nothing to decide.
    pub(super) fn fitted_context(&self) -> Option<u64> {
        let has_a_say = self.settings.fit_chooses_context() || self.settings.fit_places_weights();
        // With unified memory, CUDA reports RAM as the card's free memory.
        if !has_a_say || self.settings.may_overflow {
            return None;
        }
        let model = self.seen_by_fit();
        Some(Fitter::new(Estimator { model: &model, ..*self }).context())
    }

    /// Adapters load after `--fit`, and older builds overlook the draft and the projector too.
    fn seen_by_fit(&self) -> Model {
        if self.settings.rules.fits_whole_section {
            return Model { adapters: Vec::new(), ..self.model.clone() };
        }
        Model { header: self.model.header.clone(), ..Model::default() }
    }

    /// The footprint once `--fit` has had its say. It differs from `footprint` only if that is too
    /// large, since a section that is not shares its cards only while `--fit` would leave it alone.
    pub fn footprint_after_fit(&self) -> Footprint {
        let unchanged = self.footprint();
        let Some(fitted) = self.fitted() else {
            return unchanged;
        };
        let is_left_alone = !fitted.shrinks_context && !fitted.moves_weights;
        let has_run_out = self.has_run_out_at(self.settings.main.cpu_moe);
        if has_run_out || (is_left_alone && self.holds(&unchanged)) {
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
            // Any other figure is the engine's own, from after it had started the device.
            let taken = match devices[index].memory_source {
                MemorySource::Driver | MemorySource::Unknown => DRIVER_CONTEXT,
                MemorySource::Listing | MemorySource::Host | MemorySource::Worker => Size::ZERO,
            };
            let limit = devices[index].room - taken - settings.spare_for_fit(nth);
            limits.push((Place::Device(index), limit));
        }
        if limits.is_empty() {
            let ram = settings.installed_ram.unwrap_or(Size::MAX);
            limits.push((Place::Host, ram - settings.spare_for_fit(0)));
        }
        let header = &model.header;
        let skips =
            settings.rules.skips_unused_mtp && !settings.for_model(model).drafts_with("mtp");
        let skipped = if skips { header.blocks() - header.main_blocks() } else { 0 };
        Self { estimator, limits, layers: header.blocks() + 1 - skipped, skipped }
    }

    /// What the buffers take of each of `limits`.
    fn used(&self, settings: &Settings) -> Vec<Size> {
        let mut footprint = self.estimator.buffers(settings, settings.rules.fits_whole_section);
        let used = |(place, _): &(Place, Size)| {
            let usage = footprint.at(*place);
            usage.buffers().estimate + usage.backend_scratch
        };
        self.limits.iter().map(used).collect()
    }

    fn holds(&self, settings: &Settings) -> bool {
        self.used(settings).iter().zip(&self.limits).all(|(used, (_, limit))| used <= limit)
    }

    fn holds_on(&self, nth: usize, settings: &Settings) -> bool {
        self.used(settings)[nth] <= self.limits[nth].1
    }

    fn floor(&self) -> u64 {
        self.estimator.settings.context.smallest(&self.estimator.model.header)
    }

    /// `--fit` measures the largest and the smallest context, and draws a line between them.
    fn context(&self) -> u64 {
        let Estimator { model, settings, .. } = self.estimator;
        let largest = settings.context.largest(&model.header);
        let Context::Fitted { copies, .. } = settings.context else {
            return largest;
        };
        let used_at = |tokens| {
            let settings = Settings { context: Context::Tokens(tokens), ..settings.clone() };
            self.used(&settings).into_iter().sum::<Size>()
        };
        let limit: Size = self.limits.iter().map(|(_, limit)| *limit).sum();
        let most = used_at(largest);
        if most <= limit {
            return largest;
        }
        let floor = self.floor();
        let least = used_at(floor);
        let spare = limit - self.waste() - least;
        let gained = u128::from(largest - floor) * u128::from(spare.0);
        let gained = gained.checked_div(u128::from((most - least).0)).unwrap_or(0);
        let tokens = floor.saturating_add(gained as u64);
        (tokens - tokens % CELL_STEP.saturating_mul(copies)).clamp(floor, largest)
    }

    /// What it allows for layers that do not divide evenly among several GPUs.
    fn waste(&self) -> Size {
        let Estimator { model, settings, .. } = self.estimator;
        if self.limits.len() < 2 {
            return Size::ZERO;
        }
        let weights = self.estimator.computed(settings).on_gpus(|usage| usage.weights).estimate;
        let layers = settings.main.gpu_layers.unwrap_or(u64::MAX).min(self.layers - 1).max(1);
        let parts_of_layer = if model.header.has_experts() { 6.0 } else { 2.0 };
        weights.times((self.limits.len() + 1) as f64 / layers as f64 / parts_of_layer)
    }

    fn may_move_weights(&self) -> bool {
        let settings = self.estimator.settings;
        let has_own_split =
            settings.split == Split::Row || settings.shares.iter().any(|share| *share > 0.0);
        settings.fit_places_weights()
            && self.limits[0].0 != Place::Host
            && (self.limits.len() == 1 || !has_own_split)
    }

    fn place_weights(&self, base: &Settings) -> Settings {
        let gpus = self.fill_without_experts(base);
        let placed: u64 = gpus.iter().map(|gpu| gpu.whole + gpu.partial).sum();
        if placed < self.layers || !self.estimator.model.header.has_experts() {
            return self.with_layers(base, &gpus);
        }
        self.add_experts(base, gpus)
    }

    /// Gives each GPU, from the last to the first, as many layers as it holds without their experts.
    fn fill_without_experts(&self, base: &Settings) -> Vec<Layers> {
        let has_experts = self.estimator.model.header.has_experts();
        let mut gpus = vec![Layers::default(); self.limits.len()];
        let mut left = self.layers;
        for nth in (0..gpus.len()).rev() {
            let has_output = nth + 1 == gpus.len();
            let with_count = |count: u64| {
                let whole = if has_experts { count.min(u64::from(has_output)) } else { count };
                let mut changed = gpus.clone();
                changed[nth] = Layers { whole, partial: count - whole };
                changed
            };
            let count =
                highest(left, |it| self.holds_on(nth, &self.with_layers(base, &with_count(it))));
            gpus = with_count(count);
            left -= count;
        }
        gpus
    }

    /// Gives each GPU, from the first to the last, as many whole layers as it holds.
    fn add_experts(&self, base: &Settings, mut gpus: Vec<Layers>) -> Settings {
        for nth in 0..gpus.len() {
            let partial = gpus.iter().map(|gpu| gpu.partial).sum();
            let holds =
                |it| self.holds_on(nth, &self.with_layers(base, &completed(&gpus, nth, it)));
            let count = highest(partial, holds);
            gpus = completed(&gpus, nth, count);
            if gpus[nth].partial > 0 {
                return self.add_part_of_layer(nth, self.with_layers(base, &gpus));
            }
        }
        self.with_layers(base, &gpus)
    }

    /// Of the first layer whose experts are in RAM, one or two of their three tensors may still fit.
    fn add_part_of_layer(&self, nth: usize, mut settings: Settings) -> Settings {
        for spill in [Spill::GateAndDown, Spill::Down] {
            let mut changed = settings.clone();
            if let Some(mut first) = changed.main.spills.first_entry() {
                first.insert(spill);
            }
            if !self.holds_on(nth, &changed) {
                break;
            }
            settings = changed;
        }
        settings
    }

    fn with_layers(&self, base: &Settings, gpus: &[Layers]) -> Settings {
        let mut counts: Vec<u64> = gpus.iter().map(|gpu| gpu.whole + gpu.partial).collect();
        let mut settings = base.clone();
        let mut block = self.layers - counts.iter().sum::<u64>();
        for gpu in gpus {
            block += gpu.whole;
            let partial = block..block + gpu.partial;
            settings.main.spills.extend(partial.map(|block| (block, Spill::Experts)));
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

/// With the first `count` partial layers made whole, and moved to the `nth` GPU.
fn completed(gpus: &[Layers], nth: usize, mut count: u64) -> Vec<Layers> {
    let mut gpus = gpus.to_vec();
    gpus[nth].whole += count;
    for gpu in &mut gpus {
        let taken = gpu.partial.min(count);
        gpu.partial -= taken;
        count -= taken;
    }
    gpus
}

/// The highest count up to `most` that `holds`, or 0 if none does.
fn highest(most: u64, holds: impl Fn(u64) -> bool) -> u64 {
    if holds(most) {
        return most;
    }
    let counts: Vec<u64> = (1..most).collect();
    counts.partition_point(|count| holds(*count)) as u64
}
