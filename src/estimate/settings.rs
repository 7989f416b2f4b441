//! The options that bear on memory, with the engine's defaults filled in.

use regex_lite::Regex;

use crate::gguf::Header;
use crate::preset::Options;
use crate::units::Size;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Context {
    Tokens(u64),
    /// What the model was trained with.
    Trained,
    /// `--fit` starts from the trained size and may shrink it as far as this.
    Fitted {
        floor: u64,
    },
}

impl Context {
    pub fn largest(self, header: &Header) -> u64 {
        match self {
            Self::Tokens(tokens) => tokens,
            _ => header.number("context_length").unwrap_or(0),
        }
    }

    pub fn smallest(self, header: &Header) -> u64 {
        match self {
            Self::Fitted { floor } => floor.min(self.largest(header)),
            _ => self.largest(header),
        }
    }
}

/// One `pattern=buffer` of `override-tensor`.
#[derive(Clone, Debug)]
pub struct Override {
    /// `None` for syntax that only the engine's regex dialect has.
    pub pattern: Option<Regex>,
    pub to_host: bool,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` for `auto`.
    pub gpu_layers: Option<u64>,
    pub cpu_moe: u64,
    pub cpu_ffn: u64,
    pub overrides: Vec<Override>,
    pub context: Context,
    pub slots: u64,
    pub unified_cache: bool,
    pub cache_types: [String; 2],
    pub cache_on_gpu: bool,
    pub swa_full: bool,
    pub flash_attention: bool,
    pub ubatch: u64,
    /// What `--fit` keeps free on each card; `None` where it is off.
    pub fit_margin: Option<Size>,
    /// Something lets memory live outside the local cards, or changes what the header says.
    pub may_spill: bool,
}

impl Settings {
    /// `unified_memory`: whether the engine's environment lets CUDA overflow into RAM.
    pub fn new(options: &Options, unified_memory: bool) -> Self {
        let count = |key| options.integer(key).and_then(|n| u64::try_from(n).ok());
        let positive = |key| count(key).filter(|n| *n > 0);
        let is_on = |key, default| options.switch(key).unwrap_or(default);
        let cache_type = |key| options.text(key).unwrap_or("f16").to_owned();
        let fit = is_on("fit", true);
        let all_layers = options.text("ngl") == Some("all") || options.integer("ngl") == Some(-2);
        let spillways = ["rpc", "shared-device-memory-mib", "kv-stream-arena-mib", "override-kv"];
        Self {
            gpu_layers: if all_layers { Some(u64::MAX) } else { count("ngl") },
            cpu_moe: match is_on("cpu-moe", false) {
                true => u64::MAX,
                false => count("n-cpu-moe").unwrap_or(0),
            },
            cpu_ffn: count("n-cpu-ffn").unwrap_or(0),
            overrides: overrides(options.text("override-tensor").unwrap_or_default()),
            context: match count("ctx-size") {
                None if fit => Context::Fitted { floor: count("fit-ctx").unwrap_or(4096) },
                None | Some(0) => Context::Trained,
                Some(tokens) => Context::Tokens(tokens),
            },
            slots: positive("parallel").unwrap_or(4),
            unified_cache: positive("parallel").is_none() || is_on("kv-unified", false),
            cache_types: [cache_type("cache-type-k"), cache_type("cache-type-v")],
            cache_on_gpu: is_on("kv-offload", true),
            swa_full: is_on("swa-full", false),
            flash_attention: is_on("flash-attn", true),
            ubatch: (positive("ubatch-size").unwrap_or(512))
                .min(positive("batch-size").unwrap_or(2048)),
            fit_margin: fit.then(|| Size::mib(count("fit-target").unwrap_or(1024))),
            may_spill: unified_memory || spillways.iter().any(|key| options.get(key).is_some()),
        }
    }

    /// `--fit` places the weights only if nothing else says where they go.
    fn fit_places_weights(&self) -> bool {
        let is_pinned = self.gpu_layers.is_some()
            || self.cpu_moe > 0
            || self.cpu_ffn > 0
            || !self.overrides.is_empty();
        self.fit_margin.is_some() && !is_pinned
    }

    pub fn placement_is_open(&self) -> bool {
        self.may_spill || self.fit_places_weights()
    }

    /// With less than this to spare, `--fit` would quietly shrink the context or move weights.
    pub fn spare_for_fit(&self) -> Size {
        let adjusts = self.fit_places_weights() || matches!(self.context, Context::Fitted { .. });
        self.fit_margin.filter(|_| adjusts).unwrap_or_default()
    }

    /// How many separate caches the context is divided into.
    pub fn streams(&self) -> u64 {
        if self.unified_cache { 1 } else { self.slots }
    }

    /// The output counts as one more block, and is the first to go to the GPU.
    pub fn block_is_on_gpu(&self, block: u64, header: &Header) -> bool {
        block >= (header.blocks() + 1).saturating_sub(self.gpu_layers.unwrap_or(u64::MAX))
    }
}

fn overrides(list: &str) -> Vec<Override> {
    let items = list.split(',').filter_map(|item| item.split_once('='));
    let overrides = items.map(|(pattern, buffer)| Override {
        pattern: Regex::new(pattern).ok(),
        to_host: buffer.starts_with("CPU") || buffer.ends_with("_Host"),
    });
    overrides.collect()
}
