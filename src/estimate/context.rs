//! The size of the context's memory, block by block.
//!
//! An attention block keeps a key and a value for each token: the KV cache. Its size is
//!
//! ```text
//! cells × KV heads × (key length × bytes of the key type + value length × bytes of the value type)
//! ```
//!
//! A sliding-window block needs cells only for its window. A recurrent block, as in Mamba, keeps no
//! cache, but a state of fixed size for each slot.

use std::collections::HashSet;
use std::ops::Range;

use super::settings::{Settings, pad_cells};
use crate::base::devices::Need;
use crate::base::units::Size;
use crate::gguf::types::bytes_per_element;
use crate::gguf::{Header, Meta, Role};

/// The `attention.` keys whose effect on the cache is known. Any other makes it an estimate.
const KNOWN_KEYS: &[&str] = &[
    "causal",
    "head_count",
    "head_count_kv",
    "key_length",
    "key_length_mla",
    "key_length_swa",
    "kv_lora_rank",
    "q_lora_rank",
    "recurrent_layers",
    "shared_kv_layers",
    "sliding_window",
    "sliding_window_pattern",
    "value_length",
    "value_length_mla",
    "value_length_swa",
];

/// Architectures whose headers give a sliding window, but not that every nth block attends to the
/// whole context. Each has its n.
const IMPLIED_PERIODS: [(&str, u64); 7] = [
    ("cohere2", 4),
    ("gemma2", 2),
    ("gemma3", 6),
    ("gemma3n", 5),
    ("gpt-oss", 2),
    ("olmo2", 4),
    ("phi3", 1),
];

/// The key that says which blocks slide: a period, or a flag for each block.
const PATTERN: &str = "attention.sliding_window_pattern";

const F16_BYTES: f64 = 2.0;
/// Recurrent states and rotation matrices are always in `f32`.
const F32_BYTES: f64 = 4.0;

/// Whether the header says all that the size of the cache depends on.
pub fn is_cache_described(header: &Header) -> bool {
    let prefix = format!("{}.attention.", header.architecture());
    let mut keys = header.metadata.keys().filter_map(|key| key.strip_prefix(&prefix));
    let has = |key| header.parameter(key).is_some();
    let has_state = has("ssm.state_size") || has("shortconv.l_cache");
    let has_window = header.number("attention.sliding_window").is_some_and(|window| window > 0);
    // Llama 4 attends in chunks, and nothing in its header says so.
    let is_described = header.architecture() != "llama4"
        && keys.all(|key| KNOWN_KEYS.contains(&key))
        && (has_state || (has("attention.head_count") && !header.has_recurrent_layers()))
        && (!has_window || has(PATTERN) || full_attention_period(header).is_some());
    is_described || header.is_encoder()
}

/// The n for a model in which every nth block attends to the whole context, and the others slide.
fn full_attention_period(header: &Header) -> Option<u64> {
    let implied = IMPLIED_PERIODS.iter().find(|(name, _)| *name == header.architecture());
    header.number(PATTERN).or(implied.map(|(_, period)| *period))
}

/// The context memory of one block.
pub struct BlockCache {
    pub block: u64,
    /// Its KV cache.
    pub kv: Need,
    /// Its recurrent state, for all slots.
    pub state: Need,
    /// The tokens that it attends to, if that is only a sliding window.
    pub window: Option<u64>,
    /// The bytes of one token's key and value in `f16`. Attention unpacks a quantised cache, and
    /// so is no faster with one. Latent keys count twice, since they serve as values too.
    pub unpacked_cell: f64,
    /// How many cells one token can attend to.
    pub cells: u64,
    /// The elements in the key of one head.
    pub key_length: u64,
    /// The room that a GPU needs to copy this cache, if it is in RAM. Latent keys are copied twice,
    /// since they serve as values too.
    pub gpu_copy: Size,
    /// The copy in `f16` that CUDA makes of a cache of another type, to read a prompt.
    pub conversion: Size,
}

/// The context memory of each of `blocks`. `types` are those of the cache's keys and values.
pub fn caches_by_block(
    header: &Header,
    settings: &Settings,
    types: &[String; 2],
    blocks: Range<u64>,
) -> Vec<BlockCache> {
    if header.is_encoder() {
        return Vec::new();
    }
    let shape = ModelShape::new(header);
    let is_certain = is_cache_described(header);
    let layers: Vec<LayerShape> = blocks.map(|block| shape.layer(block)).collect();
    let widest_value = layers.iter().map(|layer| layer.value).fold(0.0, f64::max);
    let cache = |layer: &LayerShape| {
        // Without flash attention, the engine pads every block's values to the widest.
        let is_padded = !settings.flash_attention && layer.value > 0.0;
        let value = if is_padded { widest_value } else { layer.value };
        let kv_size = |tokens, bytes_of_unknown_type| {
            let bytes = |name: &str| bytes_per_element(name).unwrap_or(bytes_of_unknown_type);
            let per_cell = layer.key * bytes(&types[0]) + value * bytes(&types[1]);
            Size(cells(settings, tokens, layer.window)).times(per_cell)
        };
        let rotations =
            if settings.rules.keeps_rotations { layer.rotations(types) } else { Size::ZERO };
        // `--fit` may shrink the context, and a fork's own cache type lies somewhere between
        // nothing and `f16`. The certain part takes the low end of both.
        let certain = kv_size(settings.context.smallest(header), 0.0) + rotations;
        let estimate = kv_size(settings.context.largest(header), F16_BYTES) + rotations;
        let all_cells = cells(settings, settings.context.largest(header), layer.window);
        let converted =
            |elements, name: &str| if name == "f16" { 0.0 } else { F16_BYTES * elements };
        let state = Size(settings.slots).times(F32_BYTES * layer.state);
        BlockCache {
            block: layer.block,
            kv: Need { certain, estimate }.certain_if(is_certain),
            state: Need::exact(state).certain_if(is_certain),
            window: layer.window,
            unpacked_cell: F16_BYTES * (layer.key + if value > 0.0 { value } else { layer.key }),
            cells: all_cells / settings.streams(),
            key_length: layer.head[0],
            gpu_copy: estimate.times(if value > 0.0 { 1.5 } else { 2.0 }),
            conversion: Size(all_cells)
                .times(converted(layer.key, &types[0]) + converted(value, &types[1])),
        }
    };
    layers.iter().map(cache).collect()
}

/// The cells of one block's cache in all streams, for a context of `tokens`. A sliding block keeps
/// a `window` for each slot, and one micro-batch.
fn cells(settings: &Settings, tokens: u64, window: Option<u64>) -> u64 {
    let whole = settings.cells_per_stream(tokens);
    let per_stream = match window {
        Some(window) if !settings.swa_full => {
            let windows = window.saturating_mul(settings.slots / settings.streams());
            pad_cells(whole.min(windows.saturating_add(settings.ubatch)))
        }
        _ => whole,
    };
    per_stream.saturating_mul(settings.streams())
}

/// What one block keeps, counted in elements.
struct LayerShape {
    block: u64,
    /// Of keys, for each token.
    key: f64,
    /// Of values, for each token.
    value: f64,
    /// Of recurrent state, for each slot.
    state: f64,
    /// The tokens that it attends to, if it slides.
    window: Option<u64>,
    /// The sizes of one head's key and value.
    head: [u64; 2],
}

impl LayerShape {
    /// The size of the square matrices by which keys and values are rotated before they are
    /// quantised.
    ///
    /// For keys, the side is the largest power of two that divides a head's length. For values it
    /// is always the smallest.
    fn rotations(&self, types: &[String; 2]) -> Size {
        const SMALLEST_SIDE: u64 = 64;
        let is_rotated = |name: &str, head: u64| {
            (name.starts_with('q') || name.starts_with("iq"))
                && head > 0
                && head.is_multiple_of(SMALLEST_SIDE)
        };
        let mut size = Size::ZERO;
        if is_rotated(&types[0], self.head[0]) {
            let side = 1 << self.head[0].trailing_zeros();
            size += Size(side).times(F32_BYTES * side as f64);
        }
        if is_rotated(&types[1], self.head[1]) {
            size += Size(SMALLEST_SIDE * SMALLEST_SIDE).times(F32_BYTES);
        }
        size
    }
}

/// What kind each block of a model is. That is read from its tensors, since few headers say it.
struct ModelShape<'a> {
    header: &'a Header,
    /// The blocks that have a recurrent layer.
    recurrent: HashSet<u64>,
    /// The blocks that have attention. A recurrent one may have both.
    with_attention_output: HashSet<u64>,
    /// The elements of one recurrent block's state.
    state: f64,
}

impl<'a> ModelShape<'a> {
    fn new(header: &'a Header) -> Self {
        let mut recurrent = HashSet::new();
        let mut with_attention_output = HashSet::new();
        for tensor in &header.tensors {
            if tensor.role == Role::Recurrent {
                recurrent.extend(tensor.block);
            } else if tensor.role == Role::AttentionOutput {
                with_attention_output.extend(tensor.block);
            }
        }
        Self { header, recurrent, with_attention_output, state: state_elements(header) }
    }

    fn layer(&self, block: u64) -> LayerShape {
        let is_recurrent = self.recurrent.contains(&block);
        let state = if is_recurrent { self.state } else { 0.0 };
        if is_recurrent && !self.with_attention_output.contains(&block) {
            return LayerShape { block, key: 0.0, value: 0.0, state, window: None, head: [0, 0] };
        }
        let at = |key: &str| self.header.number_at(&["attention.", key].concat(), block);
        let window = at("sliding_window").filter(|window| *window > 0 && self.slides(block));
        // A header with no heads gets one as wide as the embedding, which attention seldom exceeds.
        let heads = at("head_count").unwrap_or(1);
        let kv_heads = at("head_count_kv").unwrap_or(heads);
        let per_head =
            self.header.number("embedding_length").and_then(|width| width.checked_div(heads));
        let head_size = |key: &str| {
            let sliding = if window.is_some() { at(&format!("{key}_swa")) } else { None };
            let size = sliding.or_else(|| at(key)).or(per_head).unwrap_or(0);
            if kv_heads > 0 { size } else { 0 }
        };
        // Latent attention derives the values from the keys.
        let value_head = if at("key_length_mla").is_some() { 0 } else { head_size("value_length") };
        let head = [head_size("key_length"), value_head];
        let [key, value] = head.map(|size| size as f64 * kv_heads as f64);
        LayerShape { block, key, value, state, window, head }
    }

    /// Whether a block attends only to the window.
    fn slides(&self, block: u64) -> bool {
        match (self.header.parameter(PATTERN), full_attention_period(self.header)) {
            (Some(Meta::Numbers(_)), _) => self.header.number_at(PATTERN, block) == Some(1),
            (_, Some(period)) => period == 0 || block % period < period - 1,
            (_, None) => false,
        }
    }
}

/// The elements of a recurrent block's state, which is the same for any context: the last inputs of
/// its convolution, and what a Mamba-like layer remembers.
fn state_elements(header: &Header) -> f64 {
    let number = |key| header.number(key).unwrap_or(0) as f64;
    let before = |key| (number(key) - 1.0).max(0.0);
    let inner = number("ssm.inner_size");
    let state = number("ssm.state_size");
    let channels = inner + 2.0 * number("ssm.group_count") * state;
    before("ssm.conv_kernel") * channels
        + state * inner
        + before("shortconv.l_cache") * number("embedding_length")
}
