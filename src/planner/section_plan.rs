//! One section's plan: its size, whether it fits, and what would change that.
//!
//! The names of the serialised fields are those of `plan --json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::command_memory::CommandMemory;
use super::fit::{Balance, Fit, Needs, Verdict};
use super::fit_changes::{FitChanges, expect_cut_to_ram};
use super::machine::Machine;
use super::pool_plan::PoolPlan;
use super::remedy::{Remedy, remedies};
use super::sizing::{MemoryPlanner, SizedModel};
use super::speed::SpeedPlanner;
use super::too_large::memory_warnings;
use crate::backend::llama::invocation::Invocation;
use crate::base::devices::{Device, MemorySource, RamClaim};
use crate::base::error::Error;
use crate::base::ids::{ModelName, PoolId};
use crate::base::units::Size;
use crate::catalog::entry::Entry;
use crate::catalog::files::Files;
use crate::config::server::ServerKind;
use crate::estimate::advice::SmallerCache;
use crate::estimate::context;
use crate::estimate::estimator::Estimator;
use crate::estimate::footprint::{Footprint, MemoryUsage};
use crate::estimate::speed::forecast::GenerationSpeed;
use crate::schedule::room::Room;

const REPACKING_WARNING: &str = "without a GPU, --fit overlooks the weights that the engine repacks \
    for the processor, so it may choose a longer context than RAM holds; set ctx-size";

/// What a section takes of a GPU when it comes to sharing it.
pub(super) struct PoolDemand {
    /// All of `room` on a GPU that takes one model at a time.
    pub need: Size,
    pub room: Size,
}

/// What one section needs, whether it fits, and with which settings it would.
#[derive(Default, Serialize)]
pub struct SectionPlan {
    pub id: ModelName,
    pub kind: ServerKind,
    /// For a command or a peer, which have no other figures: what it takes, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// What a command takes of all GPUs together, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vram: Option<Size>,
    /// Whether the verdict is [`Verdict::Fits`].
    pub fits: bool,
    /// What would become of a load now. `None` if it cannot be sized.
    pub verdict: Option<Verdict>,
    /// What is short, unless it fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether it would be refused even with all of the machine's memory free.
    #[serde(skip)]
    pub exceeds_machine: bool,
    /// The settings with which it would fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
    /// What it needs of RAM, and what a load could have of that now.
    #[serde(skip)]
    pub ram_now: Option<Balance>,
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
    pub(super) demands: BTreeMap<PoolId, PoolDemand>,
    #[serde(skip)]
    pub(super) ram: RamClaim,
    /// What the figures were worked out from.
    #[serde(skip)]
    sized: Option<SizedModel>,
}

impl SectionPlan {
    /// The plan of a section of the preset, for a load into `room`.
    pub async fn of_entry(
        entry: &Entry,
        files: &Files,
        planner: &MemoryPlanner,
        room: &Room,
    ) -> Self {
        if entry.kind() != ServerKind::Llama {
            return Self::of_other_server(entry, planner, room).await;
        }
        let sized = planner.size(&mut entry.invocation(), files, &room.available()).await;
        Self::of_sized(entry, files, sized, &planner.machine, room)
    }

    /// The plan of a command or a peer. It blocks on the disk, to find a command's programs.
    async fn of_other_server(entry: &Entry, planner: &MemoryPlanner, room: &Room) -> Self {
        let id = entry.section.id.clone();
        let kind = entry.kind();
        if let Some(problem) = entry.section.error.iter().chain(&entry.missing_programs()).next() {
            return Self { kind, ..Self::unusable(id, &entry.error(problem)) };
        }
        let host = PoolPlan::new("RAM", &MemoryUsage::default(), None, false);
        let mut plan = Self { id, kind, host, fits: true, ..Self::default() };
        if kind == ServerKind::Peer {
            let url = entry.section.policy.server.summary().unwrap_or_default();
            return Self { summary: Some(format!("a peer at {url}")), ..plan };
        }
        let memory = CommandMemory::of(entry, planner, &room.available()).await;
        plan.summary = Some(format!("a command that {}", memory.summary()));
        for (device, share) in &memory.gpus {
            let need = share.unwrap_or(device.room).min(device.room);
            plan.demands.insert(device.pool.clone(), PoolDemand { need, room: device.room });
        }
        if let Some(needs) = memory.needs() {
            let Fit { verdict, reason, vram, .. } = needs.fit_in(room);
            plan.fits = verdict == Verdict::Fits;
            plan.verdict = Some(verdict);
            plan.reason = reason;
            plan.vram = Some(vram.unwrap_or_default().need);
        }
        plan
    }

    /// As [`Self::of_entry`], for a section that has been sized for that room. It only computes.
    pub fn of_sized(
        entry: &Entry,
        files: &Files,
        sized: Result<SizedModel, Error>,
        machine: &Machine,
        room: &Room,
    ) -> Self {
        let mut plan = Self::new(entry.section.id.clone(), files, sized, machine);
        plan.error = entry.check(files).err().map(|error| error.to_string()).or(plan.error);
        plan.judge(entry.section.policy.vram, machine, room);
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
        plan.judge(None, &planner.machine, &planner.machine.usual_room());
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
        let is_cut_to_ram = expect_cut_to_ram(&mut sized, machine);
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
        self.fit = FitChanges::of(estimator);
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

    /// Gives the verdict on a load into `room`. `declared` is `gateway.vram`, which also decides
    /// what runs beside the section.
    fn judge(&mut self, declared: Option<Size>, machine: &Machine, room: &Room) {
        let Some(sized) = &self.sized else {
            return;
        };
        let Some(needs) = Needs::of(sized, machine, declared) else {
            return;
        };
        let Fit { verdict, reason, ram, .. } = needs.fit_in(room);
        self.fits = verdict == Verdict::Fits;
        self.verdict = Some(verdict);
        self.reason = reason;
        self.exceeds_machine = needs.claims.is_err();
        self.ram_now = ram;
        if let Some(size) = declared {
            for gpu in &needs.gpus {
                self.demands.entry(gpu.device.pool.clone()).and_modify(|own| own.need = gpu.need);
            }
            self.warnings.push(format!(
                "`gateway.vram` declares {size}, which counts in place of these figures"
            ));
        } else if !self.fits {
            self.remedies = remedies(sized, room.available_ram());
        }
    }

    /// What the figures were worked out from.
    pub fn sized(&self) -> Option<&SizedModel> {
        self.sized.as_ref()
    }

    /// Whether the section does not fit, or has an error.
    pub fn is_problem(&self) -> bool {
        !self.fits || self.error.is_some()
    }
}
