//! The JSON of `GET /api/status` and `GET /health`. Sizes are bytes, and moments are Unix seconds.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::ids::{ModelName, ProcessKey};
use crate::base::units::Size;
use crate::config::server::ServerKind;
use crate::estimate::load_history::Sweep;
use crate::estimate::speed::forecast::GenerationSpeed;
use crate::planner::fit::{Balance, Verdict};
use crate::planner::remedy::Remedy;

/// The `Server` header of `GET /health`.
pub const SERVER_NAME: &str = "warmbunk";

/// The reply to `GET /health`.
#[derive(Serialize)]
pub struct HealthReply {
    pub status: &'static str,
}

/// The whole gateway at one moment.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StatusReply {
    pub version: String,
    pub now: f64,
    /// Whether `tune` or `bench` has the cards.
    pub reserved: bool,
    /// Why the preset as it is now is not in use.
    pub stale: Option<String>,
    pub devices: Vec<DeviceStatus>,
    /// `None` if the system does not tell.
    pub ram: Option<RamStatus>,
    pub models: Vec<ModelStatus>,
    pub waiting: Vec<WaitStatus>,
    pub downloads: Vec<DownloadStatus>,
    /// The latest processes, oldest first.
    pub timeline: Vec<TimelineEntry>,
    /// The latest requests, in the order in which they ended.
    pub requests: Vec<RequestRecord>,
}

impl StatusReply {
    /// The section with this name or alias.
    pub fn model(&self, name: &str) -> Option<&ModelStatus> {
        let has_name = |model: &&ModelStatus| {
            *model.id == *name || model.aliases.iter().any(|alias| alias == name)
        };
        self.models.iter().find(has_name)
    }

    /// The requests that wait for a model's process, if any do.
    pub fn wait_for(&self, model: &ModelStatus) -> Option<&WaitStatus> {
        self.waiting.iter().find(|wait| wait.process == model.process)
    }

    /// What a model's process holds of all GPUs together.
    pub fn vram_of(&self, model: &ModelStatus) -> Size {
        let holders = self.devices.iter().flat_map(|device| &device.models);
        holders.filter(|holder| holder.id == model.process).map(|holder| holder.bytes).sum()
    }
}

/// What fills one GPU.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceStatus {
    pub name: String,
    pub total: Size,
    pub free: Size,
    /// What other programs hold.
    pub other: Size,
    pub busy_percent: Option<u32>,
    pub models: Vec<MemoryHolder>,
}

/// A process, and what it holds of one GPU.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryHolder {
    pub id: ProcessKey,
    pub bytes: Size,
}

/// The machine's RAM.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RamStatus {
    pub total: Size,
    pub available: Size,
}

/// One section of the preset, and what its process is doing.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelStatus {
    pub id: ModelName,
    pub aliases: Vec<String>,
    pub kind: ServerKind,
    /// Its command or its URL, with secrets hidden. `None` for llama-server.
    pub server: Option<String>,
    pub description: Option<String>,
    /// Whether the lists for clients leave it out.
    pub unlisted: bool,
    pub state: ModelState,
    /// Its name in the devices, the waits, the timeline and the log.
    pub process: ProcessKey,
    /// The requests that the engine is answering.
    pub open_requests: usize,
    /// Whether it has been told to go, and only finishes its answers or saves its conversations.
    pub unloading: bool,
    /// Whether it is never evicted.
    pub pinned: bool,
    /// Whether it generates text, and does not embed or rank.
    pub chats: bool,
    /// The tokens that one request may use.
    pub context_length: Option<u64>,
    /// `None` if it has an error, or cannot be sized.
    pub fit: Option<FitStatus>,
    /// Its forecast with an empty context; `None` if there is no telling.
    pub generation_tps: Option<GenerationSpeed>,
    /// How fast it reads a prompt; `None` until that has been measured.
    pub prompt_tps: Option<f64>,
    pub diagnostics: Vec<Problem>,
    /// The trials of the latest `warmbunk tune`.
    pub tuning: Option<Sweep>,
    /// Whether the engine has let go of the model after `sleep-idle-seconds`. Only while loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sleeping: Option<bool>,
    /// Why it runs worse than planned. Only while loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub degraded: Option<String>,
    /// Lesser differences from the plan. Only while loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warnings: Option<Vec<String>>,
    /// What it takes of each GPU. Only while loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devices: Option<Vec<PlannedUsage>>,
    /// Its last failure, with the next step. Only while unloaded, and until its cause has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The first part of `error`: what went wrong. An older gateway does not send it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The second part of `error`: what to do about it. An older gateway does not send it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm: Option<WarmStatus>,
}

/// How far a section's process is from serving.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelState {
    #[default]
    Unloaded,
    Downloading,
    Loading,
    Loaded,
    /// A state that only a newer gateway knows.
    #[serde(other)]
    Unknown,
}

/// Prints the name that it has in JSON.
impl fmt::Display for ModelState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// What would become of a model's load now.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FitStatus {
    /// Whether the verdict is [`Verdict::Fits`].
    pub fits: bool,
    /// What it needs of the GPUs that it uses, or else of RAM.
    pub need: Size,
    /// What it could have of those, if need be after evictions.
    pub available: Size,
    pub verdict: Verdict,
    /// What is short, unless it fits.
    pub reason: Option<String>,
    /// The settings with which it would fit. Any one of them is enough.
    pub remedies: Vec<Remedy>,
    /// `None` if it uses no GPU.
    pub vram: Option<Balance>,
    /// `None` if RAM cannot be read.
    pub ram: Option<Balance>,
    /// The tokens that one request could use after such a load.
    pub context_length: Option<u64>,
    /// What `--fit` would change, in words.
    pub cut: Option<String>,
}

/// A download that has not finished.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DownloadStatus {
    /// The name that `POST /models` was given, or the section that waits for it.
    pub model: String,
    /// Whether it runs or waits to. Otherwise it is paused, or has failed.
    pub active: bool,
    /// Whether `DELETE /models` would delete nothing but this download.
    pub can_cancel: bool,
    /// The kinds of companion file that it was asked for with.
    pub sidecars: Vec<String>,
    /// What has arrived. `None` until it has run in this gateway.
    pub done: Option<Size>,
    pub total: Option<Size>,
    pub error: Option<String>,
}

/// Something that is wrong with a section or its files.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Problem {
    pub severity: ProblemSeverity,
    /// Its line in the preset, if it has one.
    pub line: Option<usize>,
    pub section: Option<String>,
    pub message: String,
    pub hint: String,
}

/// How bad a [`Problem`] is.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProblemSeverity {
    /// The section cannot be loaded.
    Error,
    Warning,
    #[default]
    #[serde(other)]
    Note,
}

/// What a loaded model was planned to take of one GPU, and what it takes.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PlannedUsage {
    pub name: String,
    pub planned: Size,
    pub actual: Option<Size>,
}

/// What warm return has done for a model.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WarmStatus {
    pub saves: u64,
    pub restores: u64,
    pub tokens_reused: u64,
    /// Why nothing is saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub off: Option<String>,
}

/// The requests that wait for one process.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitStatus {
    #[serde(rename = "model")]
    pub process: ProcessKey,
    pub requests: usize,
    pub since: f64,
    /// What they wait for, in words.
    pub reason: String,
}

/// One process, from its start to its end.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TimelineEntry {
    #[serde(rename = "model")]
    pub process: ProcessKey,
    pub start: f64,
    pub ready: Option<f64>,
    pub end: Option<f64>,
    /// Why it was stopped, or how it failed.
    pub reason: Option<String>,
}

/// One request that has ended. It has nothing of the prompt or the answer but their lengths.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestRecord {
    /// When it arrived.
    pub at: f64,
    /// Empty if it was refused before its model was known.
    pub model: ModelName,
    /// The name that it gave, if it was an order to the gateway or that name is no model's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named: Option<String>,
    pub path: String,
    /// The HTTP status, or 499 if the client left first.
    pub status: u16,
    /// The time from its arrival until the engine had it.
    pub wait_ms: Option<f64>,
    pub first_token_ms: Option<f64>,
    pub total_ms: f64,
    /// All tokens of the prompt, the reused ones included.
    pub prompt_tokens: Option<u64>,
    pub reused_tokens: Option<u64>,
    pub generated_tokens: Option<u64>,
    pub prompt_tps: Option<f64>,
    pub generation_tps: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
