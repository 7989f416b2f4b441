//! One section's plan: its size, whether it fits, and what would change that.
//!
//! The names of the serialised fields are those of `plan --json`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::machine::Machine;
use super::sizing::{MemoryPlanner, SizedModel};
use super::speed::SpeedPlanner;
use super::too_large::memory_warnings;
use crate::backend::llama::invocation::Invocation;
use crate::base::devices::{Available, Device, MemorySource, RamClaim, ram_demand};
use crate::base::error::Error;
use crate::base::ids::{ModelName, PoolId};
use crate::base::units::Size;
use crate::catalog::entry::Entry;
use crate::catalog::files::Files;
use crate::estimate::advice::SmallerCache;
use crate::estimate::context;
use crate::estimate::engine_fit::Fitted;
use crate::estimate::estimator::Estimator;
use crate::estimate::footprint::{Basis, Footprint, MemoryUsage};
use crate::estimate::speed::forecast::GenerationSpeed;
use crate::gguf::{Header, Role};

const REPACKING_WARNING: &str = "without a GPU, --fit overlooks the weights that the engine repacks \
    for the processor, so it may choose a longer context than RAM holds; set ctx-size";

/// What a section takes of one GPU, or of RAM.
#[derive(Default, Serialize)]
pub struct PoolPlan {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// The size of each of [`MemoryUsage::PARTS`].
    #[serde(flatten)]
    pub sizes: BTreeMap<&'static str, Size>,
    /// Where each of those figures comes from.
    pub basis: BTreeMap<&'static str, Basis>,
    pub total: Size,
    /// What can be had of it.
    pub available: Option<Size>,
}

impl PoolPlan {
    /// Unless `is_settled`, the engine may still move things at the load, so that no figure counts
    /// as exact.
    fn new(name: &str, usage: &MemoryUsage, available: Option<Size>, is_settled: bool) -> Self {
        let mut pool = Self {
            name: name.to_owned(),
            total: usage.total().estimate,
            available,
            ..Self::default()
        };
        for (part, (size, basis)) in MemoryUsage::PARTS.into_iter().zip(usage.parts()) {
            let may_change = basis == Basis::Exact && !is_settled;
            pool.sizes.insert(part, size);
            pool.basis.insert(part, if may_change { Basis::Estimated } else { basis });
        }
        pool
    }
}

/// What `--fit` is expected to change.
#[derive(Serialize)]
pub struct FitChanges {
    /// The context for all slots together; `None` if it is not shrunk.
    pub ctx_size: Option<u64>,
    /// The layers left on the GPUs; `None` if all stay.
    pub n_gpu_layers: Option<u64>,
    /// Of the layers on the GPUs, how many of the last have experts in RAM.
    pub layers_with_experts_in_ram: usize,
}

impl FitChanges {
    fn new(fitted: &Fitted, header: &Header) -> Self {
        let main = &fitted.settings.main;
        let mut changes =
            Self { ctx_size: None, n_gpu_layers: None, layers_with_experts_in_ram: 0 };
        if fitted.shrinks_context {
            changes.ctx_size = Some(fitted.settings.context.largest(header));
        }
        if fitted.moves_weights {
            changes.n_gpu_layers = main.gpu_layers.filter(|layers| *layers <= header.blocks());
            let experts = header.tensors.iter().filter(|tensor| tensor.role == Role::Experts);
            let blocks: BTreeSet<u64> = experts.filter_map(|tensor| tensor.block).collect();
            changes.layers_with_experts_in_ram =
                blocks.iter().filter(|block| main.kept_in_ram.contains_key(block)).count();
        }
        changes
    }

    /// The changes in words.
    fn warning(&self) -> String {
        let mut steps = Vec::new();
        if let Some(tokens) = self.ctx_size {
            steps.push(format!("shrink its context to {tokens} tokens"));
        }
        if let Some(layers) = self.n_gpu_layers {
            steps.push(format!("keep only {layers} layers on the GPU"));
        }
        if self.layers_with_experts_in_ram > 0 {
            steps
                .push(format!("move experts of {} layers to RAM", self.layers_with_experts_in_ram));
        }
        format!(
            "llama-server's --fit will {}; set the values yourself to decide what goes",
            steps.join(", and ")
        )
    }
}

/// What a section takes of a GPU when it comes to sharing it.
struct PoolDemand {
    /// All of `room` on a GPU that takes one model at a time.
    need: Size,
    room: Size,
}

/// What one section needs, whether it fits, and with which settings it would.
#[derive(Default, Serialize)]
pub struct SectionPlan {
    pub id: ModelName,
    pub fits: bool,
    /// The size of the weights' files together.
    pub file_size: Size,
    /// What is yet to be downloaded of its weights, projector and draft.
    pub download_size: Size,
    pub devices: Vec<PoolPlan>,
    pub host: PoolPlan,
    /// What `auto` comes to, or the section's own value.
    pub n_cpu_moe: Option<u64>,
    /// The tokens that one request may use.
    pub context_length: Option<u64>,
    /// What `--fit` will change; `None` if it loads as it is written.
    pub fit: Option<FitChanges>,
    pub lowest_n_cpu_moe: Option<u64>,
    pub largest_ctx_size: Option<u64>,
    /// Under `n-cpu-moe = auto`, the largest that fits once more experts have gone to RAM.
    pub largest_ctx_size_with_auto: Option<u64>,
    pub most_n_gpu_layers: Option<u64>,
    pub smaller_caches: Vec<SmallerCache>,
    /// The sections that each fit beside this one.
    pub runs_beside: Vec<ModelName>,
    /// `None` until [`Self::add_speed`], and where there is no telling.
    pub generation_tps: Option<GenerationSpeed>,
    /// The speed of reading a prompt, once it has been measured with these settings.
    pub prompt_tps: Option<f64>,
    /// Why the speed of a chat model cannot be forecast.
    #[serde(skip)]
    pub speed_error: Option<Error>,
    pub warnings: Vec<String>,
    /// Why it cannot load, or cannot be sized.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip)]
    pub is_auto: bool,
    #[serde(skip)]
    pub has_experts: bool,
    /// `n-gpu-layers`, if that leaves some layers in RAM beside a GPU.
    #[serde(skip)]
    pub layers_on_gpu: Option<u64>,
    #[serde(skip)]
    demands: BTreeMap<PoolId, PoolDemand>,
    #[serde(skip)]
    ram: RamClaim,
    /// What the figures were worked out from.
    #[serde(skip)]
    sized: Option<SizedModel>,
}

impl SectionPlan {
    /// The plan of a section of the preset, against what is `available` of each card.
    pub async fn of_entry(
        entry: &Entry,
        files: &Files,
        planner: &MemoryPlanner,
        available: &Available,
    ) -> Self {
        let sized = planner.size(&mut entry.invocation(), files, available).await;
        let mut plan = Self::new(entry.section.id.clone(), files, sized, &planner.machine);
        plan.error = entry.check(files).err().map(|error| error.to_string()).or(plan.error);
        plan.apply_declared(entry.section.policy.vram, &planner.machine);
        plan
    }

    /// The plan of a model that has no section yet, against what is usually free.
    pub async fn of_invocation(
        id: ModelName,
        mut invocation: Invocation,
        files: &Files,
        planner: &MemoryPlanner,
    ) -> Self {
        let sized = planner.size(&mut invocation, files, &planner.machine.usually_available).await;
        let mut plan = Self::new(id, files, sized, &planner.machine);
        let problem = files.error().map(|problem| format!("{}; {}", problem.message, problem.hint));
        plan.error = problem.or(plan.error);
        plan
    }

    fn new(
        id: ModelName,
        files: &Files,
        sized: Result<SizedModel, Error>,
        machine: &Machine,
    ) -> Self {
        let ram = machine.total_ram();
        let host = PoolPlan::new("RAM", &MemoryUsage::default(), ram, false);
        let mut plan = Self {
            id,
            host,
            file_size: files.file_size,
            download_size: files.download_size,
            ..Self::default()
        };
        let mut sized = match sized {
            Ok(sized) => sized,
            Err(error) => return Self { error: Some(error.to_string()), ..plan },
        };
        let is_cut_to_ram =
            sized.estimator().is_some_and(|estimator| is_cut_to_ram(&estimator, machine));
        if is_cut_to_ram {
            sized.settings.installed_ram = machine.installed_ram;
        }
        let Some(estimator) = sized.estimator() else {
            let reason = "its weights are not on this machine yet; load it once to download them";
            return Self { error: Some(reason.to_owned()), ..plan };
        };
        let listed: Vec<&str> = estimator.devices.iter().map(|device| &*device.name).collect();
        plan.error = estimator.unknown_device().map(|name| {
            format!("the engine has no device {name}; it lists [{}]", listed.join(", "))
        });
        plan.describe(&sized, &estimator, ram);
        if is_cut_to_ram {
            plan.warnings.push(REPACKING_WARNING.to_owned());
        }
        Self { sized: Some(sized), ..plan }
    }

    /// Forecasts its speed with `depth` tokens in the context. The figures take it to fit.
    pub fn add_speed(&mut self, speeds: &SpeedPlanner, depth: u64) {
        let Some(sized) = self.sized.as_ref().filter(|sized| !sized.settings.embeds) else {
            return;
        };
        // The forecast would measure RAM before it found that it has to fail.
        let is_unknown = |gpu: &Device| {
            *gpu == Device::imagined(gpu.capacity) && speeds.gpu_bandwidth(gpu).is_none()
        };
        if !self.devices.is_empty() && sized.devices.iter().any(is_unknown) {
            let next_step = "give its nominal GB/s with --gpu-bandwidth";
            self.speed_error = Some(Error::permanent("the card is only imagined", next_step));
            return;
        }
        match speeds.forecast(sized, depth) {
            Ok(forecast) => {
                self.generation_tps = Some(forecast.generation);
                self.prompt_tps = forecast.prompt_tps;
            }
            Err(error) => self.speed_error = Some(error),
        }
    }

    /// The plan of a model that cannot be sized.
    pub fn unusable(id: ModelName, error: &Error) -> Self {
        let host = PoolPlan::new("RAM", &MemoryUsage::default(), None, false);
        Self { id, host, error: Some(error.to_string()), ..Self::default() }
    }

    /// What it takes of RAM, with its mapped weights and any integrated GPU's buffers.
    pub fn ram_need(&self) -> Size {
        self.ram.private.estimate + self.ram.mapped
    }

    /// Whether there are any figures. There are none without the model's header.
    pub fn is_sized(&self) -> bool {
        self.host.total > Size::ZERO
    }

    /// Fills in the figures for each GPU and for RAM. `footprint` is what the section takes after
    /// `--fit`.
    fn describe_pools(&mut self, estimator: &Estimator, footprint: &Footprint, ram: Option<Size>) {
        let is_settled = self.fit.is_none();
        for (index, usage) in footprint.used() {
            let device = &estimator.devices[index];
            let is_settled = is_settled && estimator.is_split_fixed(footprint);
            let pool = PoolPlan::new(&device.name, usage, Some(device.room), is_settled);
            self.devices.push(PoolPlan { description: device.description.clone(), ..pool });
        }
        self.host = PoolPlan::new("RAM", &footprint.host, ram, is_settled);

        // A section shares a card only where `--fit` would leave all of it there.
        for (index, usage) in estimator.footprint().used() {
            let device = &estimator.devices[index];
            let need = match device.memory_source {
                MemorySource::Host if !device.is_metal() => continue,
                MemorySource::Unknown | MemorySource::Worker => device.room.max(Size(1)),
                MemorySource::Driver | MemorySource::Listing | MemorySource::Host => {
                    usage.total().estimate.min(device.room)
                }
            };
            self.demands.insert(device.pool.clone(), PoolDemand { need, room: device.room });
        }
    }

    /// Fills in the figures, the advice and the warnings.
    fn describe(&mut self, sized: &SizedModel, estimator: &Estimator, ram: Option<Size>) {
        let settings = estimator.settings;
        let header = &estimator.model.header;
        let footprint = estimator.footprint_after_fit();
        self.ram = estimator.ram_claim(&footprint, sized.weights_id);
        let in_ram = ram.is_none_or(|ram| self.ram_need() <= ram);
        self.fits = in_ram && estimator.has_room_with_overflow(&footprint);
        let fitted =
            estimator.fitted().filter(|fitted| fitted.shrinks_context || fitted.moves_weights);
        self.fit = fitted.map(|fitted| FitChanges::new(&fitted, header));
        self.describe_pools(estimator, &footprint, ram);
        self.is_auto = sized.is_auto;
        self.has_experts = header.has_experts();
        self.n_cpu_moe = self.has_experts.then_some(settings.main.cpu_moe.min(header.blocks()));
        self.context_length = Some(estimator.context_length()).filter(|tokens| *tokens > 0);
        self.warnings = memory_warnings(estimator, &footprint, ram);
        let advisor = Estimator { ram, ..*estimator };
        self.largest_ctx_size = advisor.largest_context();
        self.smaller_caches = advisor.smaller_caches();
        if !self.devices.is_empty() {
            self.lowest_n_cpu_moe = estimator.lowest_cpu_moe();
            self.layers_on_gpu = settings.main.gpu_layers.filter(|count| *count <= header.blocks());
            if self.is_auto && self.has_experts {
                self.largest_ctx_size_with_auto = advisor.largest_context_with_auto();
            }
            if !estimator.fits() {
                self.most_n_gpu_layers = estimator.most_gpu_layers();
            }
        }
        self.warnings.extend(self.fit.as_ref().map(FitChanges::warning));
        if !context::is_cache_described(header) && estimator.history.nearest_load(0).is_none() {
            let source = match estimator.history.fit_params {
                Some(_) => "so its figures follow llama-fit-params",
                None => {
                    "and llama-fit-params is not beside the engine or fails, so its context is a guess"
                }
            };
            self.warnings.push(format!(
                "the header of `{}` does not describe its cache, {source}",
                header.architecture()
            ));
        }
    }

    /// Lets `gateway.vram`, if it is set, decide whether the section fits and what runs beside it.
    fn apply_declared(&mut self, declared: Option<Size>, machine: &Machine) {
        let (Some(size), Some(sized)) = (declared, &self.sized) else {
            return;
        };
        let (claim, _) = sized.claims(machine, declared).unwrap_or_default();
        for (pool, demand) in &mut self.demands {
            demand.need = claim.get(pool).map_or(size, |need| need.estimate);
        }
        self.fits = self.demands.values().all(|demand| demand.need <= demand.room);
        self.warnings.push(format!(
            "`gateway.vram` declares {size}, which counts in place of these figures"
        ));
    }

    /// Whether the section does not fit, or has an error.
    pub fn is_problem(&self) -> bool {
        !self.fits || self.error.is_some()
    }
}

/// Whether it is a section without a GPU whose trained context exceeds RAM, so that `--fit` will
/// shrink that. How far can be told only roughly.
fn is_cut_to_ram(estimator: &Estimator, machine: &Machine) -> bool {
    let settings = estimator.settings;
    if !settings.fit_chooses_context() || settings.installed_ram.is_some() {
        return false;
    }
    let footprint = estimator.footprint();
    footprint.used().next().is_none()
        && machine.installed_ram.is_some_and(|ram| estimator.ram_need(&footprint) > ram)
}

/// Whether these sections can all be loaded at once.
fn fit_together(plans: &[&SectionPlan], ram: Option<Size>) -> bool {
    let mut taken = Available::new();
    for (pool, demand) in plans.iter().flat_map(|plan| &plan.demands) {
        let sum = taken.entry(pool.clone()).or_default();
        *sum += demand.need;
        if *sum > demand.room {
            return false;
        }
    }
    ram.is_none_or(|ram| ram_demand(plans.iter().map(|plan| plan.ram), ram) <= ram)
}

/// Fills in `runs_beside`, and says whether all fit at once.
pub fn find_neighbours(reports: &mut [SectionPlan], ram: Option<Size>) -> bool {
    let usable: Vec<usize> =
        (0..reports.len()).filter(|index| !reports[*index].is_problem()).collect();
    for &index in &usable {
        let beside = usable.iter().filter(|other| **other != index).map(|other| &reports[*other]);
        let beside = beside.filter(|other| fit_together(&[&reports[index], other], ram));
        reports[index].runs_beside = beside.map(|other| other.id.clone()).collect();
    }
    usable.len() == reports.len() && fit_together(&reports.iter().collect::<Vec<_>>(), ram)
}
