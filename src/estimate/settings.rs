//! The options that bear on memory and on speed, with the engine's defaults filled in.
//!
//! [`super::option_reader`] reads them from a section.

use std::collections::BTreeMap;

use regex_lite::Regex;

use super::Model;
use super::rules::EngineRules;
use crate::base::units::Size;
use crate::gguf::Header;

/// The drafters that sample a whole block of tokens in one pass.
const BLOCK_DRAFTERS: [&str; 4] = ["dflash", "dflash2", "dspark", "lilicorr"];

/// The size of the context, for all slots together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Context {
    /// As `ctx-size` says.
    Tokens(u64),
    /// What the model was trained with, `copies` times. A newer `--fit` gives each stream that
    /// much.
    Trained { copies: u64 },
    /// Left to `--fit`, which starts from the same, and may shrink each copy as far as `floor`.
    Fitted { copies: u64, floor: u64 },
}

impl Context {
    /// The `ctx-size` that it loads with, memory permitting.
    pub fn asked(self, header: &Header) -> u64 {
        self.largest(header)
    }

    /// The most tokens that it can come to.
    pub fn largest(self, header: &Header) -> u64 {
        match self {
            Self::Tokens(tokens) => tokens,
            Self::Trained { copies } | Self::Fitted { copies, .. } => {
                header.trained_context().saturating_mul(copies)
            }
        }
    }

    /// The fewest tokens that `--fit` can shrink it to.
    pub fn smallest(self, header: &Header) -> u64 {
        match self {
            Self::Fitted { copies, floor } => {
                floor.min(header.trained_context()).saturating_mul(copies)
            }
            _ => self.largest(header),
        }
    }
}

/// The tensors that `--fit` keeps in RAM of a block that is on a GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeptInRam {
    /// All of its experts.
    Experts,
    /// The gate and down projections of the feed-forward network, but not the up projection.
    GateAndDown,
    /// Only the down projection.
    Down,
}

/// One `pattern=buffer` of `override-tensor`.
#[derive(Clone, Debug)]
pub struct Override {
    /// The tensors that it applies to. `None` for syntax that only the engine's regex dialect has.
    pub pattern: Option<Regex>,
    pub buffer: String,
}

/// Where one model's tensors go, and how it caches. The draft model has options of its own for it.
#[derive(Clone, Debug)]
pub struct Offload {
    /// `device`: a list of names, or `none`. `None` for the engine's own choice.
    pub devices: Option<String>,
    /// `n-gpu-layers`; `None` for `auto`.
    pub gpu_layers: Option<u64>,
    /// `n-cpu-moe`: how many of the first blocks keep their experts in RAM.
    pub cpu_moe: u64,
    /// `n-cpu-ffn`: the same for plain feed-forward networks.
    pub cpu_ffn: u64,
    pub overrides: Vec<Override>,
    /// What `--fit` has moved, by block. No option sets this.
    pub kept_in_ram: BTreeMap<u64, KeptInRam>,
    /// The types of the cache's keys and of its values.
    pub cache_types: [String; 2],
}

/// `split-mode`: how a model is divided among several GPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Split {
    /// `none`: only this device is used.
    Single(usize),
    /// Each GPU gets whole blocks.
    Layer,
    /// Each weight is divided among all GPUs, and the cache stays with its block.
    Row,
    /// Weights and cache are both divided among all GPUs.
    Tensor,
}

/// All that the estimate needs to know of a section's options.
#[derive(Clone, Debug)]
pub struct Settings {
    pub rules: EngineRules,
    pub main: Offload,
    pub draft: Offload,
    pub split: Split,
    /// `tensor-split`: each GPU's share of the model. Empty if it is not set.
    pub shares: Vec<f32>,
    /// The name of the projector's device, or `none` for RAM. `None` for the first GPU.
    pub projector_device: Option<String>,
    pub context: Context,
    /// `kv-unified-per-slot`: the most tokens that one slot may use.
    pub slot_limit: Option<u64>,
    /// YaRN's factor and original context, on a build that lets a slot use their product.
    pub stretch: Option<(f64, Option<u64>)>,
    /// `parallel`: how many conversations the engine serves at once.
    pub slots: u64,
    /// Whether all slots share one cache.
    pub unified_cache: bool,
    /// Whether each block's cache goes to the block's GPU, and not to RAM.
    pub cache_on_gpu: bool,
    /// Whether sliding-window layers cache the whole context all the same.
    pub swa_full: bool,
    pub flash_attention: bool,
    /// `threads`; `None` for the engine's own choice.
    pub threads: Option<u64>,
    /// The tokens of a micro-batch.
    pub ubatch: u64,
    /// The same for the drafter.
    pub draft_ubatch: u64,
    /// Whether every token of a batch is an output, as it is for embeddings and ranking.
    pub embeds: bool,
    /// The kinds of `spec-type` that draft with a network, without their `draft-`.
    pub drafters: Vec<String>,
    /// Whether the draft model's header decides the kind, because `spec-type` is unset.
    pub reads_draft_type: bool,
    /// The most tokens that such a drafter guesses at a time.
    pub longest_draft: u64,
    /// The same for the kinds of `spec-type` that look up earlier text; 0 without any.
    pub longest_lookup: u64,
    /// `moe-cache-mib`: room on the GPU for recently used experts that live in RAM.
    pub expert_cache: Size,
    /// The size of a fork's arena: one buffer on the card that holds both context and compute.
    pub arena: Option<Size>,
    /// Whether the GPU borrows weights from RAM to read a prompt.
    pub borrows_weights: bool,
    /// Whether weights in RAM are mapped from their file, and not copied.
    pub is_mapped: bool,
    /// The largest table of per-layer embeddings that is loaded. A larger one stays on disk.
    pub largest_resident_table: Size,
    /// `cache-ram`; `Size::MAX` for no limit.
    pub prompt_cache: Size,
    /// `ctx-checkpoints`: how many earlier states of a conversation the engine keeps in RAM.
    pub checkpoints: u64,
    /// `fit-target`: what `--fit` keeps free on each card. The last value holds for all further
    /// cards. Empty where `--fit` is off.
    pub fit_margins: Vec<Size>,
    /// Whether CUDA may overflow into RAM.
    pub may_overflow: bool,
    /// All the RAM that the machine has, which is what `--fit` fills where there is no GPU.
    pub installed_ram: Option<Size>,
}

impl Settings {
    /// These settings, with the kind of drafter that the engine reads from the draft model's
    /// header.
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

    /// The settings of the drafter's own context.
    pub(super) fn for_draft(&self) -> Self {
        let drafts_in_blocks =
            self.drafters.iter().any(|kind| BLOCK_DRAFTERS.contains(&kind.as_str()));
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

    /// How many extra copies of its state a recurrent layer keeps.
    ///
    /// It cannot step back over a rejected draft, so it keeps its state after each drafted token.
    /// The engine cannot do so for Qwen3-Next, and does not for a simple draft model.
    pub(super) fn earlier_states(&self, header: &Header) -> u64 {
        let is_simple = self.drafters.iter().all(|kind| kind == "simple");
        if is_simple || header.architecture() == "qwen3next" { 0 } else { self.longest_draft }
    }

    /// Adapts the settings to a machine with one GPU, whatever the section calls it.
    pub fn use_only_gpu(&mut self) {
        self.split = Split::Layer;
        self.shares.clear();
        for names in [&mut self.main.devices, &mut self.draft.devices, &mut self.projector_device] {
            names.take_if(|names| names != "none");
        }
    }

    /// Whether `--fit` may move weights. It does so only if no option says where they go.
    pub fn fit_places_weights(&self) -> bool {
        let Offload { gpu_layers, cpu_moe, cpu_ffn, overrides, .. } = &self.main;
        let is_placed_by_options =
            gpu_layers.is_some() || *cpu_moe > 0 || *cpu_ffn > 0 || !overrides.is_empty();
        !self.fit_margins.is_empty() && !is_placed_by_options
    }

    /// Whether `--fit` may shrink the context.
    pub fn fit_chooses_context(&self) -> bool {
        matches!(self.context, Context::Fitted { .. })
    }

    /// What has to stay free on the section's `nth` GPU, or `--fit` would quietly shrink the
    /// context or move weights. It is zero where `--fit` may do neither.
    pub fn fit_margin(&self, nth: usize) -> Size {
        if !self.fit_places_weights() && !self.fit_chooses_context() {
            return Size::ZERO;
        }
        self.fit_margins.get(nth).or(self.fit_margins.last()).copied().unwrap_or_default()
    }

    /// How many separate caches the context is divided into.
    pub fn streams(&self) -> u64 {
        if self.unified_cache { 1 } else { self.slots }
    }

    /// The size of each of those caches, for a context of `tokens`.
    pub fn cells_per_stream(&self, tokens: u64) -> u64 {
        pad_cells(pad_cells(tokens) / self.streams())
    }

    /// The most tokens that one request may use, however large the context is: the trained context
    /// as stretched by YaRN, or the limit for a slot. `None` if neither is known.
    pub fn longest_request(&self, header: &Header) -> Option<u64> {
        let trained = header.trained_context();
        let by_model = match self.stretch {
            Some((factor, original)) => (original.unwrap_or(trained) as f64 * factor) as u64,
            None => trained,
        };
        match self.slot_limit {
            limit if by_model == 0 => limit,
            Some(limit) => Some(by_model.min(limit)),
            None => Some(by_model),
        }
    }

    /// What one request may use of a context of `tokens`.
    pub fn context_per_request(&self, tokens: u64, header: &Header) -> u64 {
        self.cells_per_stream(tokens).min(self.longest_request(header).unwrap_or(u64::MAX))
    }

    /// Whether `spec-type` has this kind of drafter, such as `mtp`.
    pub fn drafts_with(&self, kind: &str) -> bool {
        self.drafters.iter().any(|drafter| drafter == kind)
    }
}

/// The engine allocates cells in steps of this.
pub const CELL_STEP: u64 = 256;

/// Rounds a number of cells up as the engine does.
pub fn pad_cells(cells: u64) -> u64 {
    cells.div_ceil(CELL_STEP).saturating_mul(CELL_STEP)
}
