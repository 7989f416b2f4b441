//! The size of the compute buffers: the engine's scratch memory for one micro-batch.
//!
//! The engine reuses one buffer for all steps of its graph, so the buffer is as large as the
//! largest step. A step's size is counted in floats for each token, mostly as so many vectors of
//! the embedding's width. The counts are not derived from the graph, but fitted to the figures in
//! `benches/memory`.

use std::ops::Range;

use super::context::BlockCache;
use super::settings::{Settings, pad_cells};
use crate::base::units::Size;
use crate::gguf::{Header, Role, Tensor};

const FLOAT: Size = Size(4);

// How many vectors of the embedding's width each step holds for a token.
const INPUT_VECTORS: f64 = 4.0;
const DENSE_FFN_VECTORS: f64 = 4.0;
const EXPERT_VECTORS: f64 = 3.25;
const MOVED_EXPERT_VECTORS: f64 = 1.25;
const ATTENTION_VECTORS: f64 = 3.25;
const FLASH_ATTENTION_VECTORS: f64 = 7.0;
const RECURRENCE_VECTORS: f64 = 7.5;
/// For any step of a [`RoughGraph`] but the last.
const ROUGH_STEP_VECTORS: f64 = 16.0;

// The same for the extra copies of a GPU's inputs in a pipeline.
const FIRST_IN_PIPELINE_VECTORS: f64 = 11.0;
const LATER_IN_PIPELINE_VECTORS: f64 = 6.0;
/// A GPU in a pipeline has four copies of its inputs in place of one.
const EXTRA_PIPELINE_COPIES: f64 = 3.0;

/// A feed-forward network holds three vectors of its inner width: up, gate, and their product.
const FFN_INNER_VECTORS: f64 = 3.0;
/// A recurrent step works on at least this many copies of the block's state.
const MIN_STATE_COPIES: f64 = 1.5;

/// A coarse model of the buffers, for older builds. They reserve logits for a whole micro-batch,
/// which dwarf most other steps.
pub struct RoughGraph {
    /// The last step, on the device that holds the output.
    pub logits: Size,
    /// Any other step, on each device that holds blocks, unless something larger is there anyway.
    pub activations: Size,
    /// The mask, and without flash attention each head's scores. It comes on top of either.
    pub attention: Size,
    /// The inputs, which are in RAM whatever runs where.
    pub inputs: Size,
}

impl RoughGraph {
    pub fn new(header: &Header, settings: &Settings) -> Self {
        let floats = |each: f64| FLOAT.times(settings.ubatch as f64 * each);
        let width = header.number("embedding_length").unwrap_or(0) as f64;
        let heads = header.number_at("attention.head_count", 0).unwrap_or(0) as f64;
        let cells = settings.cells_per_stream(settings.context.largest(header)) as f64;
        Self {
            logits: floats(vocabulary(header) + 2.0 * width),
            activations: floats(ROUGH_STEP_VECTORS * width),
            attention: floats(cells * if settings.flash_attention { 1.0 } else { 1.0 + heads }),
            inputs: floats(cells + 2.0 * width),
        }
    }
}

/// The number of tokens that the model knows, which is the number of logits for each output.
fn vocabulary(header: &Header) -> f64 {
    header.tensor("token_embd.weight").map_or(0, |tensor| tensor.rows) as f64
}

/// The steps of one context's graph, for builds that reserve logits for few tokens.
pub struct Graph<'a> {
    header: &'a Header,
    settings: &'a Settings,
    blocks: Range<u64>,
    caches: &'a [BlockCache],
    /// The tokens of a micro-batch.
    tokens: u64,
    /// The elements of one token's embedding.
    width: f64,
}

impl<'a> Graph<'a> {
    pub fn new(
        header: &'a Header,
        settings: &'a Settings,
        blocks: Range<u64>,
        caches: &'a [BlockCache],
    ) -> Self {
        let mut tokens = settings.ubatch;
        if !header.is_encoder() {
            tokens = tokens.min(settings.context.largest(header));
        }
        let width = header.number("embedding_length").unwrap_or(0) as f64;
        Self { header, settings, blocks, caches, tokens, width }
    }

    /// The size of so many `vectors` of the embedding's width, and so many other `floats`, for each
    /// token of a micro-batch.
    fn per_token(&self, vectors: f64, floats: f64) -> Size {
        FLOAT.times(self.tokens as f64 * (vectors * self.width + floats))
    }

    /// The attention masks, which stay for all steps: one for whole layers and one for sliding
    /// ones.
    pub fn masks(&self) -> Size {
        let cells = |slides| {
            let alike = self.caches.iter().filter(|cache| cache.window.is_some() == slides);
            alike.map(|cache| cache.cells).max().unwrap_or(0) as f64
        };
        // With flash attention a mask is in `f16`.
        let floats_per_cell = if self.settings.flash_attention { 0.5 } else { 1.0 };
        self.per_token(0.0, floats_per_cell * (cells(false) + cells(true)))
    }

    /// The first step, which is in RAM whatever runs where.
    pub fn input(&self) -> Size {
        self.per_token(INPUT_VECTORS, 0.0)
    }

    /// The last step, which makes the logits.
    pub fn output(&self) -> Size {
        let outputs = if self.header.is_encoder() { 0 } else { self.settings.outputs() };
        self.input() + FLOAT.times(outputs.min(self.tokens) as f64 * vocabulary(self.header))
    }

    /// What a GPU needs more in a pipeline of several. The first has more inputs than the others.
    pub fn pipeline_copies(&self, is_first: bool) -> Size {
        let vectors = if is_first { FIRST_IN_PIPELINE_VECTORS } else { LATER_IN_PIPELINE_VECTORS };
        self.masks().times(EXTRA_PIPELINE_COPIES) + self.per_token(vectors, 0.0)
    }

    /// The step that uses `tensor`, if it is one of the large ones. A tensor that `is_moved` away
    /// from its block needs no room for what the block keeps meanwhile.
    pub fn step(&self, tensor: &Tensor, is_moved: bool) -> Option<Size> {
        let block = tensor.block.filter(|block| self.blocks.contains(block))?;
        let number = |key| self.header.number_at(key, block).map(|number| number as f64);
        // The last feed-forward network sees only the tokens that are outputs.
        let is_cropped = block + 1 == self.blocks.end && !self.settings.embeds;
        match tensor.role {
            Role::AttentionOutput => Some(self.attention(block)),
            Role::Recurrent => Some(self.recurrence()),
            Role::DenseFfn if !is_cropped => {
                let inner = number("feed_forward_length")?;
                Some(self.per_token(DENSE_FFN_VECTORS, FFN_INNER_VECTORS * inner))
            }
            Role::Experts if !is_cropped => {
                let inner =
                    number("expert_feed_forward_length").or(number("feed_forward_length"))?;
                // Either an expert's result and its weighted copy, or its inner vectors.
                let per_expert = (2.0 * self.width).max(FFN_INNER_VECTORS * inner);
                let vectors = if is_moved { MOVED_EXPERT_VECTORS } else { EXPERT_VECTORS };
                Some(self.per_token(vectors, number("expert_used_count")? * per_expert))
            }
            _ => None,
        }
    }

    /// A block's attention step. Without flash attention it holds a score for each head and cell.
    fn attention(&self, block: u64) -> Size {
        let cache = self.caches.iter().find(|cache| cache.block == block);
        let heads = self.header.number_at("attention.head_count", block).unwrap_or(0) as f64;
        let queries = cache.map_or(self.width, |cache| heads * cache.key_length as f64);
        if !self.settings.flash_attention {
            let cells = cache.map_or(pad_cells(self.tokens), |cache| cache.cells);
            return self.per_token(ATTENTION_VECTORS, 3.0 * queries + heads * cells as f64);
        }
        let size = self.per_token(FLASH_ATTENTION_VECTORS, 2.0 * queries);
        match cache {
            Some(cache) if !self.settings.cache_on_gpu => size + cache.gpu_copy,
            _ => size,
        }
    }

    /// The step of a recurrent block: its convolution's channels, and working copies of its state.
    fn recurrence(&self) -> Size {
        let number = |key| self.header.number(key).unwrap_or(0) as f64;
        let channels =
            number("ssm.inner_size") + 2.0 * number("ssm.group_count") * number("ssm.state_size");
        let states = self.caches.iter().map(|cache| cache.state.estimate).max().unwrap_or_default();
        let copies = (self.settings.earlier_states(self.header) as f64).max(MIN_STATE_COPIES);
        self.per_token(RECURRENCE_VECTORS, 3.0 * channels) + states.times(copies)
    }
}
