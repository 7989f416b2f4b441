//! The compute buffers. The engine reuses one buffer for all steps of its graph, so the buffer is as
//! large as the largest step. The factors here are fitted to the figures in `benches/memory`.

use std::ops::Range;

use super::context::BlockCache;
use super::settings::{Settings, pad};
use crate::base::units::Size;
use crate::gguf::{Header, Role, Tensor};

/// For builds that reserve logits for a whole micro-batch, which dwarf most other steps.
pub struct RoughGraph {
    /// On the device that holds the output.
    pub logits: Size,
    /// On each device that holds blocks, unless something larger is there anyway.
    pub activations: Size,
    /// On top of either.
    pub attention: Size,
    /// In RAM, whatever runs where.
    pub inputs: Size,
}

impl RoughGraph {
    pub fn new(header: &Header, settings: &Settings) -> Self {
        let floats = |each: f64| Size(4).times(settings.ubatch as f64 * each);
        let width = header.number("embedding_length").unwrap_or(0) as f64;
        let heads = header.number_at("attention.head_count", 0).unwrap_or(0) as f64;
        let cells = settings.cells_per_stream(settings.context.largest(header)) as f64;
        Self {
            logits: floats(vocabulary(header) + 2.0 * width),
            activations: floats(16.0 * width),
            attention: floats(cells * if settings.flash_attention { 1.0 } else { 1.0 + heads }),
            inputs: floats(cells + 2.0 * width),
        }
    }
}

fn vocabulary(header: &Header) -> f64 {
    header.tensor("token_embd.weight").map_or(0, |tensor| tensor.rows) as f64
}

/// The steps of one context's graph, for builds that reserve logits for few tokens.
pub struct Graph<'a> {
    header: &'a Header,
    settings: &'a Settings,
    blocks: Range<u64>,
    caches: &'a [BlockCache],
    /// Of a micro-batch.
    tokens: u64,
    /// Of one token's embedding.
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

    /// So many embeddings, and so many other floats, for each token.
    fn per_token(&self, embeddings: f64, floats: f64) -> Size {
        Size(4).times(self.tokens as f64 * (embeddings * self.width + floats))
    }

    /// The attention masks, which stay for all steps: one for whole layers and one for sliding ones.
    pub fn masks(&self) -> Size {
        let cells = |slides| {
            let alike = self.caches.iter().filter(|cache| cache.slides == slides);
            alike.map(|cache| cache.cells).max().unwrap_or(0) as f64
        };
        let floats_per_cell = if self.settings.flash_attention { 0.5 } else { 1.0 };
        self.per_token(0.0, floats_per_cell * (cells(false) + cells(true)))
    }

    /// The first step, which is in RAM whatever runs where.
    pub fn input(&self) -> Size {
        self.per_token(4.0, 0.0)
    }

    /// The last step.
    pub fn output(&self) -> Size {
        let outputs = if self.header.is_encoder() { 0 } else { self.settings.outputs() };
        self.input() + Size(4).times(outputs.min(self.tokens) as f64 * vocabulary(self.header))
    }

    /// In a pipeline of GPUs, each has four copies of its inputs, and the first has more inputs.
    pub fn pipeline_copies(&self, is_first: bool) -> Size {
        self.masks().times(3.0) + self.per_token(if is_first { 11.0 } else { 6.0 }, 0.0)
    }

    /// The step that uses `tensor`, if it is one of the large ones. A tensor that `is_apart` from its
    /// block needs no room for what the block keeps meanwhile.
    pub fn step(&self, tensor: &Tensor, is_apart: bool) -> Option<Size> {
        let block = tensor.block.filter(|block| self.blocks.contains(block))?;
        let number = |key| self.header.number_at(key, block).map(|number| number as f64);
        // The last feed-forward network sees only the tokens that are outputs.
        let is_cropped = block + 1 == self.blocks.end && !self.settings.embeds;
        match tensor.role {
            Role::AttentionOutput => Some(self.attention(block)),
            Role::Recurrent => Some(self.recurrence()),
            Role::DenseFfn if !is_cropped => {
                Some(self.per_token(4.0, 3.0 * number("feed_forward_length")?))
            }
            Role::Experts if !is_cropped => {
                let inner =
                    number("expert_feed_forward_length").or(number("feed_forward_length"))?;
                let per_expert = (2.0 * self.width).max(3.0 * inner);
                let kept = if is_apart { 1.25 } else { 3.25 };
                Some(self.per_token(kept, number("expert_used_count")? * per_expert))
            }
            _ => None,
        }
    }

    fn attention(&self, block: u64) -> Size {
        let cache = self.caches.iter().find(|cache| cache.block == block);
        let heads = self.header.number_at("attention.head_count", block).unwrap_or(0) as f64;
        let queries = cache.map_or(self.width, |cache| heads * cache.key_length as f64);
        if !self.settings.flash_attention {
            let cells = cache.map_or(pad(self.tokens), |cache| cache.cells);
            return self.per_token(3.25, 3.0 * queries + heads * cells as f64);
        }
        let size = self.per_token(7.0, 2.0 * queries);
        match cache {
            Some(cache) if !self.settings.cache_on_gpu => size + cache.copy,
            _ => size,
        }
    }

    fn recurrence(&self) -> Size {
        let number = |key| self.header.number(key).unwrap_or(0) as f64;
        let channels =
            number("ssm.inner_size") + 2.0 * number("ssm.group_count") * number("ssm.state_size");
        let states = self.caches.iter().map(|cache| cache.state.estimate).max().unwrap_or_default();
        let copies = (self.settings.earlier_states(self.header) as f64).max(1.5);
        self.per_token(7.5, 3.0 * channels) + states.times(copies)
    }
}
