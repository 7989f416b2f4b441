//! The KV cache and the recurrent state, block by block.

use std::collections::HashSet;
use std::ops::Range;

use super::settings::{Settings, pad};
use crate::base::devices::Need;
use crate::base::units::Size;
use crate::gguf::types::bytes_per_element;
use crate::gguf::{Header, Meta, Role};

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
    "recurrent_layers",
    "shared_kv_layers",
    "sliding_window",
    "sliding_window_pattern",
    "value_length",
    "value_length_mla",
    "value_length_swa",
];

/// These older headers have a window, and leave it to the engine that every nth block ignores it.
const UNWRITTEN_PERIODS: [(&str, u64); 7] = [
    ("cohere2", 4),
    ("gemma2", 2),
    ("gemma3", 6),
    ("gemma3n", 5),
    ("gpt-oss", 2),
    ("olmo2", 4),
    ("phi3", 1),
];

const PATTERN: &str = "attention.sliding_window_pattern";

/// Whether the header says all that the size of the cache depends on.
pub fn is_understood(header: &Header) -> bool {
    let prefix = format!("{}.attention.", header.architecture());
    let mut keys = header.metadata.keys().filter_map(|key| key.strip_prefix(&prefix));
    let has = |key| header.parameter(key).is_some();
    let has_state = has("ssm.state_size") || has("shortconv.l_cache");
    let has_window = header.number("attention.sliding_window").is_some_and(|window| window > 0);
    // Llama 4 attends in chunks, and nothing in its header says so.
    let is_described = header.architecture() != "llama4"
        && keys.all(|key| UNDERSTOOD.contains(&key))
        && (has_state || (has("attention.head_count") && !header.has_recurrent_layers()))
        && (!has_window || has(PATTERN) || period(header).is_some());
    is_described || header.is_encoder()
}

fn period(header: &Header) -> Option<u64> {
    let unwritten = UNWRITTEN_PERIODS.iter().find(|(name, _)| *name == header.architecture());
    header.number(PATTERN).or(unwritten.map(|(_, period)| *period))
}

/// What one block keeps.
pub struct BlockCache {
    pub block: u64,
    pub history: Need,
    pub state: Need,
    pub slides: bool,
    /// How many cells one token can attend to.
    pub cells: u64,
    /// Of one head.
    pub key_length: u64,
    /// The room in which a GPU copies a cache that is in RAM. Latent keys come again as values.
    pub copy: Size,
    /// The copy in `f16` that CUDA makes of a cache of another type, to read a prompt.
    pub conversion: Size,
}

/// `blocks` share one cache, whose keys and values have these `types`.
pub fn by_block(
    header: &Header,
    settings: &Settings,
    types: &[String; 2],
    blocks: Range<u64>,
) -> Vec<BlockCache> {
    if header.is_encoder() {
        return Vec::new();
    }
    let (shape, is_certain) = (Shape::new(header), is_understood(header));
    let layers: Vec<Layer> = blocks.map(|block| shape.layer(block)).collect();
    let widest_value = layers.iter().map(|layer| layer.value).fold(0.0, f64::max);
    let cache = |layer: &Layer| {
        let is_padded = !settings.flash_attention && layer.value > 0.0;
        let value = if is_padded { widest_value } else { layer.value };
        // A fork's own cache type lies somewhere between nothing and `f16`.
        let history = |tokens, unknown_type| {
            let [k, v] = types.each_ref().map(|it| bytes_per_element(it).unwrap_or(unknown_type));
            Size(cells(settings, tokens, layer.window)).times(layer.key * k + value * v)
        };
        let rotations =
            if settings.rules.keeps_rotations { layer.rotations(types) } else { Size::ZERO };
        let certain = history(settings.context.smallest(header), 0.0) + rotations;
        let estimate = history(settings.context.largest(header), 2.0) + rotations;
        let all_cells = cells(settings, settings.context.largest(header), layer.window);
        let converted = |elements, name: &str| if name == "f16" { 0.0 } else { 2.0 * elements };
        BlockCache {
            block: layer.block,
            history: Need { certain, estimate }.certain_if(is_certain),
            state: Need::exact(Size(settings.slots).times(4.0 * layer.state))
                .certain_if(is_certain),
            slides: layer.window.is_some(),
            cells: all_cells / settings.streams(),
            key_length: layer.head[0],
            copy: estimate.times(if value > 0.0 { 1.5 } else { 2.0 }),
            conversion: Size(all_cells)
                .times(converted(layer.key, &types[0]) + converted(value, &types[1])),
        }
    };
    layers.iter().map(cache).collect()
}

fn cells(settings: &Settings, tokens: u64, window: Option<u64>) -> u64 {
    let whole = settings.cells_per_stream(tokens);
    let kept = window.filter(|_| !settings.swa_full).map(|window| {
        let windows = window.saturating_mul(settings.slots / settings.streams());
        pad(whole.min(windows.saturating_add(settings.ubatch)))
    });
    kept.unwrap_or(whole).saturating_mul(settings.streams())
}

/// Elements of key and of value for each token, and of state for each slot.
struct Layer {
    block: u64,
    key: f64,
    value: f64,
    state: f64,
    window: Option<u64>,
    /// The sizes of one head's key and value.
    head: [u64; 2],
}

impl Layer {
    /// The matrices by which keys and values are rotated before they are quantised.
    fn rotations(&self, types: &[String; 2]) -> Size {
        const SMALLEST: u64 = 64;
        let is_rotated = |name: &str, head: u64| {
            (name.starts_with('q') || name.starts_with("iq"))
                && head > 0
                && head.is_multiple_of(SMALLEST)
        };
        let mut size = Size::ZERO;
        if is_rotated(&types[0], self.head[0]) {
            let side = 1 << self.head[0].trailing_zeros();
            size += Size(side).times(4.0 * side as f64);
        }
        if is_rotated(&types[1], self.head[1]) {
            size += Size(4 * SMALLEST * SMALLEST);
        }
        size
    }
}

struct Shape<'a> {
    header: &'a Header,
    recurrent: HashSet<u64>,
    with_attention_output: HashSet<u64>,
    state: f64,
}

impl<'a> Shape<'a> {
    fn new(header: &'a Header) -> Self {
        let (mut recurrent, mut with_attention_output) = (HashSet::new(), HashSet::new());
        for tensor in &header.tensors {
            if tensor.role == Role::Recurrent {
                recurrent.extend(tensor.block);
            } else if tensor.role == Role::AttentionOutput {
                with_attention_output.extend(tensor.block);
            }
        }
        Self { header, recurrent, with_attention_output, state: state_of(header) }
    }

    fn layer(&self, block: u64) -> Layer {
        let is_recurrent = self.recurrent.contains(&block);
        let state = if is_recurrent { self.state } else { 0.0 };
        if is_recurrent && !self.with_attention_output.contains(&block) {
            return Layer { block, key: 0.0, value: 0.0, state, window: None, head: [0, 0] };
        }
        let at = |key: &str| self.header.number_at(&["attention.", key].concat(), block);
        let window = at("sliding_window").filter(|window| *window > 0 && self.slides(block));
        // With no heads in the header, the widest that attention usually is.
        let heads = at("head_count").unwrap_or(1);
        let kv_heads = at("head_count_kv").unwrap_or(heads);
        let per_head = self.header.number("embedding_length").and_then(|e| e.checked_div(heads));
        let head_size = |key: &str| {
            let sliding = window.and_then(|_| at(&format!("{key}_swa")));
            let size = sliding.or_else(|| at(key)).or(per_head).unwrap_or(0);
            if kv_heads > 0 { size } else { 0 }
        };
        // Latent attention derives the values from the keys.
        let value_head = if at("key_length_mla").is_some() { 0 } else { head_size("value_length") };
        let head = [head_size("key_length"), value_head];
        let [key, value] = head.map(|size| size as f64 * kv_heads as f64);
        Layer { block, key, value, state, window, head }
    }

    fn slides(&self, block: u64) -> bool {
        match (self.header.parameter(PATTERN), period(self.header)) {
            (Some(Meta::Numbers(_)), _) => self.header.number_at(PATTERN, block) == Some(1),
            (_, Some(period)) => period == 0 || block % period < period - 1,
            (_, None) => false,
        }
    }
}

/// The same for any context: a convolution's last inputs, and what Mamba-like layers remember.
fn state_of(header: &Header) -> f64 {
    let number = |key| header.number(key).unwrap_or(0) as f64;
    let before = |key| (number(key) - 1.0).max(0.0);
    let (inner, state) = (number("ssm.inner_size"), number("ssm.state_size"));
    let channels = inner + 2.0 * number("ssm.group_count") * state;
    before("ssm.conv_kernel") * channels
        + state * inner
        + before("shortconv.l_cache") * number("embedding_length")
}
