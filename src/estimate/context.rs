//! The KV cache and recurrent state on the GPU.

use std::collections::HashSet;

use super::Settings;
use crate::devices::Need;
use crate::gguf::{Header, Meta, bytes_per_element};
use crate::units::Size;

/// The `attention.` keys whose effect on the cache is known. Any other makes it an estimate.
const UNDERSTOOD: &[&str] = &[
    "causal",
    "head_count",
    "head_count_kv",
    "key_length",
    "key_length_mla",
    "key_length_swa",
    "kv_lora_rank",
    "q_lora_rank",
    "shared_kv_layers",
    "sliding_window",
    "sliding_window_pattern",
    "value_length",
    "value_length_mla",
    "value_length_swa",
];

pub fn on_gpu(header: &Header, settings: &Settings) -> Need {
    if !settings.cache_on_gpu || header.is_encoder() {
        return Need::default();
    }
    let cache = Cache::new(header, settings);
    let full = cache.size(settings.context.largest(header), Bound::Upper);
    if !is_understood(header) {
        return Need::estimated(full);
    }
    let least = cache.size(settings.context.smallest(header), Bound::Lower);
    Need { least, full }
}

fn is_understood(header: &Header) -> bool {
    let prefix = format!("{}.attention.", header.architecture());
    let mut keys = header.metadata.keys().filter_map(|key| key.strip_prefix(&prefix));
    // Llama 4 attends in chunks, and nothing in its header says so.
    header.architecture() != "llama4" && keys.all(|key| UNDERSTOOD.contains(&key))
}

/// Which way to lean where the header leaves something open.
#[derive(Clone, Copy, PartialEq)]
enum Bound {
    Lower,
    Upper,
}

struct Cache<'a> {
    header: &'a Header,
    settings: &'a Settings,
    recurrent: HashSet<u64>,
    with_attention_output: HashSet<u64>,
}

impl<'a> Cache<'a> {
    fn new(header: &'a Header, settings: &'a Settings) -> Self {
        let blocks_with = |parts: &[&str]| -> HashSet<u64> {
            let tensors = header.tensors.iter();
            let matching = tensors.filter(|t| parts.iter().any(|part| t.name.contains(part)));
            matching.filter_map(|tensor| tensor.block()).collect()
        };
        Self {
            header,
            settings,
            recurrent: blocks_with(&[".ssm_", ".shortconv.", ".time_mix_"]),
            with_attention_output: blocks_with(&[".attn_output."]),
        }
    }

    fn number(&self, key: &str) -> f64 {
        self.header.number(key).unwrap_or(0) as f64
    }

    fn size(&self, tokens: u64, bound: Bound) -> Size {
        let shared = self.header.number("attention.shared_kv_layers").unwrap_or(0);
        let blocks = 0..self.header.main_blocks().saturating_sub(shared);
        let widest_value =
            blocks.clone().map(|block| self.widths(block, bound)[1]).fold(0.0, f64::max);
        let on_gpu = blocks.filter(|block| self.settings.block_is_on_gpu(*block, self.header));
        let bytes = on_gpu.map(|block| {
            let [key, mut value] = self.widths(block, bound);
            if !self.settings.flash_attention && value > 0.0 {
                value = widest_value;
            }
            let cell = key * self.element(0, bound) + value * self.element(1, bound);
            cell * self.cells(block, tokens, bound) + self.recurrent_state(block)
        });
        Size(bytes.sum::<f64>() as u64)
    }

    /// A fork's own cache type lies somewhere between nothing and `f16`.
    fn element(&self, part: usize, bound: Bound) -> f64 {
        let unknown = if bound == Bound::Lower { 0.0 } else { 2.0 };
        bytes_per_element(&self.settings.cache_types[part]).unwrap_or(unknown)
    }

    /// Elements of key and of value that a block keeps for each token.
    fn widths(&self, block: u64, bound: Bound) -> [f64; 2] {
        if self.recurrent.contains(&block) && !self.with_attention_output.contains(&block) {
            return [0.0; 2];
        }
        let at = |key: &str| self.header.number_at(&format!("attention.{key}"), block);
        let heads = at("head_count").unwrap_or(0);
        let kv_heads = at("head_count_kv").unwrap_or(heads);
        let per_head = self.header.number("embedding_length").and_then(|e| e.checked_div(heads));
        let width = |key: &str| {
            let sliding = at(&format!("{key}_swa")).filter(|_| self.slides(block, bound));
            sliding.or(at(key)).or(per_head).unwrap_or(0) as f64 * kv_heads as f64
        };
        // Latent attention derives the values from the keys.
        let is_latent = at("key_length_mla").is_some();
        [width("key_length"), if is_latent { 0.0 } else { width("value_length") }]
    }

    /// Many architectures keep their pattern in the engine's source and not in the header.
    fn slides(&self, block: u64, bound: Bound) -> bool {
        let key = "attention.sliding_window_pattern";
        self.number("attention.sliding_window") > 0.0
            && match self.header.parameter(key) {
                Some(Meta::Numbers(_)) => self.header.number_at(key, block) == Some(1),
                _ => bound == Bound::Lower,
            }
    }

    fn cells(&self, block: u64, tokens: u64, bound: Bound) -> f64 {
        let settings = self.settings;
        let pad = |cells: f64| (cells / 256.0).ceil() * 256.0;
        let streams = settings.streams() as f64;
        let per_stream = pad((pad(tokens as f64) / streams).floor());
        if settings.swa_full || !self.slides(block, bound) {
            return per_stream * streams;
        }
        let windows = self.number("attention.sliding_window") * settings.slots as f64 / streams;
        pad(per_stream.min(windows + settings.ubatch as f64)) * streams
    }

    /// The same for any context: Mamba-like layers keep one state for each slot.
    fn recurrent_state(&self, block: u64) -> f64 {
        if !self.recurrent.contains(&block) {
            return 0.0;
        }
        let (inner, state) = (self.number("ssm.inner_size"), self.number("ssm.state_size"));
        let channels = inner + 2.0 * self.number("ssm.group_count") * state;
        let history = (self.number("ssm.conv_kernel") - 1.0).max(0.0);
        4.0 * self.settings.slots as f64 * (history * channels + state * inner)
    }
}
