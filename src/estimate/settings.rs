//! The options that bear on memory, with the engine's defaults filled in.

use std::collections::BTreeMap;

use regex_lite::Regex;

use super::Model;
use super::rules::EngineRules;
use crate::base::units::Size;
use crate::gguf::Header;

/// The drafters that sample a whole block of tokens in one pass.
const BLOCK_DRAFTERS: [&str; 4] = ["dflash", "dflash2", "dspark", "lilicorr"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Context {
    Tokens(u64),
    /// What the model was trained with. A newer `--fit` gives each separate cache a copy of it.
    Trained {
        copies: u64,
    },
    /// `--fit` starts from the same, and may shrink it as far as `floor`.
    Fitted {
        copies: u64,
        floor: u64,
    },
}

impl Context {
    /// The `ctx-size` that it loads with, memory permitting.
    pub fn asked(self, header: &Header) -> u64 {
        self.largest(header)
    }

    pub fn largest(self, header: &Header) -> u64 {
        match self {
            Self::Tokens(tokens) => tokens,
            Self::Trained { copies } | Self::Fitted { copies, .. } => {
                header.trained_context().saturating_mul(copies)
            }
        }
    }

    pub fn smallest(self, header: &Header) -> u64 {
        match self {
            Self::Fitted { copies, floor } => {
                floor.min(header.trained_context()).saturating_mul(copies)
            }
            _ => self.largest(header),
        }
    }
}

/// What `--fit` keeps in RAM of a block that is on a GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spill {
    Experts,
    /// Of the feed-forward network, all but the up projection.
    GateAndDown,
    Down,
}

/// One `pattern=buffer` of `override-tensor`.
#[derive(Clone, Debug)]
pub struct Override {
    /// `None` for syntax that only the engine's regex dialect has.
    pub pattern: Option<Regex>,
    pub buffer: String,
}

/// Where one model's tensors go, and how it caches. The draft model has options of its own for it.
#[derive(Clone, Debug)]
pub struct Offload {
    /// `None` for the engine's own choice.
    pub devices: Option<String>,
    /// `None` for `auto`.
    pub gpu_layers: Option<u64>,
    pub cpu_moe: u64,
    pub cpu_ffn: u64,
    pub overrides: Vec<Override>,
    /// By block. No option sets these.
    pub spills: BTreeMap<u64, Spill>,
    pub cache_types: [String; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Split {
    /// `none`: only this device is used.
    Single(usize),
    Layer,
    Row,
    Tensor,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub rules: EngineRules,
    pub main: Offload,
    pub draft: Offload,
    pub split: Split,
    /// `tensor-split`.
    pub shares: Vec<f32>,
    /// `None` for the first GPU.
    pub projector_device: Option<String>,
    pub context: Context,
    /// The most that a slot may use, where that is not the trained context.
    pub slot_limit: Option<u64>,
    /// YaRN's factor and original context, on a build that lets a slot use their product.
    pub stretch: Option<(f64, Option<u64>)>,
    pub slots: u64,
    pub unified_cache: bool,
    pub cache_on_gpu: bool,
    pub swa_full: bool,
    pub flash_attention: bool,
    pub ubatch: u64,
    pub draft_ubatch: u64,
    /// Whether every token of a batch is an output, as it is for embeddings and ranking.
    pub embeds: bool,
    /// The kinds of `spec-type` that draft with a network, without their `draft-`.
    pub drafters: Vec<String>,
    /// Whether the draft model's header decides the kind, because `spec-type` is unset.
    pub reads_draft_type: bool,
    pub longest_draft: u64,
    /// The same for the kinds that look up earlier text; 0 without any.
    pub longest_lookup: u64,
    pub expert_cache: Size,
    /// A fork's limit on context and compute on the card.
    pub arena: Option<Size>,
    /// Whether the GPU borrows weights from RAM to read a prompt.
    pub borrows_weights: bool,
    pub is_mapped: bool,
    /// A larger table of per-layer embeddings stays on disk.
    pub largest_resident_table: Size,
    /// `cache-ram`; `Size::MAX` for no limit.
    pub prompt_cache: Size,
    pub checkpoints: u64,
    /// What `--fit` keeps free on each card, the last for all further ones; empty where it is off.
    pub fit_margins: Vec<Size>,
    /// Whether CUDA may overflow into RAM.
    pub may_overflow: bool,
    /// All the RAM that the machine has, which is what `--fit` fills where there is no GPU.
    pub installed_ram: Option<Size>,
}

impl Settings {
    /// With the kind of drafter that the engine reads from the draft model's header.
    pub(super) fn for_model(&self, model: &Model) -> Self {
        let mut settings = self.clone();
        match &model.draft {
            Some(draft) if self.reads_draft_type && draft.has_mtp_head() => {
                settings.drafters = vec!["mtp".to_owned()];
            }
            Some(draft) if self.reads_draft_type && draft.architecture() == "dflash" => {
                settings.drafters = vec!["dflash".to_owned()];
            }
            _ => {}
        }
        settings
    }

    /// Those of the drafter's context.
    pub(super) fn for_draft(&self) -> Self {
        let drafts_in_blocks = self.drafters.iter().any(|it| BLOCK_DRAFTERS.contains(&it.as_str()));
        Self {
            ubatch: self.draft_ubatch,
            embeds: false,
            longest_draft: if drafts_in_blocks { self.longest_draft } else { 0 },
            longest_lookup: 0,
            ..self.clone()
        }
    }

    /// How many tokens of a micro-batch the engine reserves logits for.
    pub(super) fn outputs(&self) -> u64 {
        if self.embeds {
            return u64::MAX;
        }
        let drafted = if self.drafters.is_empty() { 0 } else { self.longest_draft };
        self.slots.saturating_mul(drafted.max(self.longest_lookup).saturating_add(1))
    }

    /// A recurrent layer cannot step back, so it keeps its state after each drafted token. The engine
    /// cannot do so for Qwen3-Next, and does not for a simple draft model.
    pub(super) fn earlier_states(&self, header: &Header) -> u64 {
        let is_simple = self.drafters.iter().all(|kind| kind == "simple");
        if is_simple || header.architecture() == "qwen3next" { 0 } else { self.longest_draft }
    }

    /// For a machine with one GPU, whatever the section calls it.
    pub fn use_only_gpu(&mut self) {
        (self.split, self.shares) = (Split::Layer, Vec::new());
        for names in [&mut self.main.devices, &mut self.draft.devices, &mut self.projector_device] {
            names.take_if(|names| names != "none");
        }
    }

    /// `--fit` places the weights only if nothing else says where they go.
    pub fn fit_places_weights(&self) -> bool {
        let Offload { gpu_layers, cpu_moe, cpu_ffn, overrides, .. } = &self.main;
        let is_pinned =
            gpu_layers.is_some() || *cpu_moe > 0 || *cpu_ffn > 0 || !overrides.is_empty();
        !self.fit_margins.is_empty() && !is_pinned
    }

    pub fn fit_chooses_context(&self) -> bool {
        matches!(self.context, Context::Fitted { .. })
    }

    /// With less than this to spare on its `nth` GPU, `--fit` would quietly shrink the context or
    /// move weights.
    pub fn spare_for_fit(&self, nth: usize) -> Size {
        let margin = self.fit_margins.get(nth).or(self.fit_margins.last()).copied();
        margin
            .filter(|_| self.fit_places_weights() || self.fit_chooses_context())
            .unwrap_or_default()
    }

    /// How many separate caches the context is divided into.
    pub fn streams(&self) -> u64 {
        if self.unified_cache { 1 } else { self.slots }
    }

    pub fn cells_per_stream(&self, tokens: u64) -> u64 {
        pad(pad(tokens) / self.streams())
    }

    /// However large the context is.
    pub fn longest_request(&self, header: &Header) -> Option<u64> {
        let trained = header.trained_context();
        let stretched = self
            .stretch
            .map(|(factor, original)| (original.unwrap_or(trained) as f64 * factor) as u64);
        [stretched.unwrap_or(trained)].into_iter().filter(|it| *it > 0).chain(self.slot_limit).min()
    }

    /// What one request may use of a context of `tokens`.
    pub fn context_per_request(&self, tokens: u64, header: &Header) -> u64 {
        self.cells_per_stream(tokens).min(self.longest_request(header).unwrap_or(u64::MAX))
    }

    pub fn drafts_with(&self, kind: &str) -> bool {
        self.drafters.iter().any(|drafter| drafter == kind)
    }
}

/// The engine allocates cells in steps of this.
pub const CELL_STEP: u64 = 256;

pub fn pad(cells: u64) -> u64 {
    cells.div_ceil(CELL_STEP).saturating_mul(CELL_STEP)
}
