//! What generating one token takes of each GPU and of RAM.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::estimate::estimator::Estimator;
use crate::estimate::footprint::Location;
use crate::estimate::placement::Placement;
use crate::estimate::settings::{Settings, Split};
use crate::estimate::{Model, context, weights};
use crate::gguf::{Header, Role};

/// Weights of fewer bytes than this stay in a processor's cache, so no bandwidth limits them.
pub const CACHED_BYTES: f64 = 32e6;

/// What one token takes of one GPU, or of the processor and its RAM. It is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reads {
    /// The bytes of weights and of recurrent state.
    pub weights: f64,
    /// The bytes of the KV cache.
    pub cache: f64,
    /// The blocks that run here.
    pub blocks: u32,
    /// Those of them that choose among experts.
    pub expert_blocks: u32,
}

/// What one token takes of the whole machine, at one depth. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TokenWork {
    /// Each GPU in use, by its product's name.
    pub gpus: Vec<(String, Reads)>,
    pub host: Reads,
}

impl TokenWork {
    /// Whether the model is too small for its speed to say anything of the machine.
    pub fn is_tiny(&self) -> bool {
        let on_gpus: f64 = self.gpus.iter().map(|(_, reads)| reads.weights).sum();
        on_gpus + self.host.weights < CACHED_BYTES
    }

    fn at(&mut self, location: Location) -> &mut Reads {
        match location {
            Location::Device(index) if index < self.gpus.len() => &mut self.gpus[index].1,
            _ => &mut self.host,
        }
    }
}

/// A setting whose gain or loss depends on the text or on the links between devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Booster {
    /// Speculation with the model's own MTP blocks.
    Mtp,
    /// Speculation with a draft model, or with earlier text.
    Drafts,
    ExpertCache,
    /// `split-mode` `row` or `tensor`.
    ParallelGpus,
}

/// What tells one way to run a model from another. It is stored. It leaves out the engine's
/// build, the context's size and the file's path, so that what is learnt outlives them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// The architecture and the size of the weights.
    pub model: String,
    /// A hash of the placement, and of the other settings that bear on speed.
    pub settings: u64,
    pub threads: Option<u64>,
    pub boosters: Vec<Booster>,
}

impl Setup {
    pub fn speculates(&self) -> bool {
        self.boosters.iter().any(|booster| matches!(booster, Booster::Mtp | Booster::Drafts))
    }
}

/// One block's KV cache.
#[derive(Clone, Debug)]
struct Cache {
    location: Location,
    bytes_per_token: f64,
    /// The most tokens that the block attends to.
    window: u64,
}

/// What a section's tokens take, at any depth.
#[derive(Clone, Debug)]
pub struct SectionWork {
    pub setup: Setup,
    /// The work with an empty context. It has an entry for every device, used or not.
    fixed: TokenWork,
    caches: Vec<Cache>,
}

impl SectionWork {
    /// The work of a section as `--fit` will leave it. `None` for a model that generates no text.
    pub fn new(estimator: &Estimator) -> Option<Self> {
        let Estimator { model, devices, .. } = *estimator;
        let header = &*model.header;
        if header.is_encoder() || estimator.settings.embeds || header.main_blocks() == 0 {
            return None;
        }
        let fitted = estimator.fitted();
        let settings = fitted.as_ref().map_or(estimator.settings, |fitted| &fitted.settings);
        let settings = &settings.for_model(model);
        let placement = Placement::new(header, &settings.main, settings, devices);
        let gpus = devices.iter().map(|device| (device.description.clone(), Reads::default()));
        let mut fixed = TokenWork { gpus: gpus.collect(), host: Reads::default() };
        add_weights(&mut fixed, header, settings, &placement);
        add_blocks(&mut fixed, header, &placement);
        let caches = add_context(&mut fixed, header, settings, &placement);
        Some(Self { setup: setup(model, settings, &fixed), fixed, caches })
    }

    /// The work for one token, with `depth` tokens in the context before it.
    pub fn at(&self, depth: u64) -> TokenWork {
        let mut work = self.fixed.clone();
        for cache in &self.caches {
            work.at(cache.location).cache += cache.bytes_per_token * depth.min(cache.window) as f64;
        }
        work.gpus.retain(|(_, reads)| *reads != Reads::default());
        work
    }
}

/// Adds the weights that a token reads: its share of the experts, and all others but the input
/// embeddings and the MTP blocks.
fn add_weights(work: &mut TokenWork, header: &Header, settings: &Settings, placement: &Placement) {
    let experts = header.number("expert_count").unwrap_or(1).max(1);
    let used = header.number("expert_used_count").unwrap_or(experts).clamp(1, experts);
    let mtp_blocks = header.main_blocks()..header.blocks();
    for (tensor, block) in weights::tensors_by_block(header) {
        let Some(block) = block.filter(|block| !mtp_blocks.contains(block)) else {
            continue;
        };
        let share = if tensor.role == Role::Experts { used as f64 / experts as f64 } else { 1.0 };
        let moved_to = weights::moved_to(tensor, &settings.main, placement);
        let location = moved_to.unwrap_or_else(|| placement.of_block(block));
        work.at(location).weights += share * tensor.size.0 as f64;
    }
}

fn add_blocks(work: &mut TokenWork, header: &Header, placement: &Placement) {
    let experts = header.tensors.iter().filter(|tensor| tensor.role == Role::Experts);
    let with_experts: BTreeSet<u64> = experts.filter_map(|tensor| tensor.block).collect();
    for block in 0..header.main_blocks() {
        let reads = work.at(placement.of_block(block));
        reads.blocks += 1;
        reads.expert_blocks += u32::from(with_experts.contains(&block));
    }
}

/// Adds the recurrent states, which each token reads and writes, and returns the KV caches.
fn add_context(
    work: &mut TokenWork,
    header: &Header,
    settings: &Settings,
    placement: &Placement,
) -> Vec<Cache> {
    let types = &settings.main.cache_types;
    let mut caches = Vec::new();
    for cache in context::caches_by_block(header, settings, types, 0..header.main_blocks()) {
        let location =
            if settings.cache_on_gpu { placement.of_block(cache.block) } else { Location::Host };
        work.at(location).weights += 2.0 * cache.state.estimate.0 as f64 / settings.slots as f64;
        let passes = match location {
            Location::Host => passes_on_cpu(header, cache.block),
            Location::Device(_) => 1.0,
        };
        let bytes_per_token = passes * cache.unpacked_cell;
        caches.push(Cache { location, bytes_per_token, window: cache.window.unwrap_or(u64::MAX) });
    }
    caches
}

/// How often a processor goes over a block's cache: once for each of the heads that share a key.
fn passes_on_cpu(header: &Header, block: u64) -> f64 {
    let heads = header.number_at("attention.head_count", block).unwrap_or(1);
    let key_heads = header.number_at("attention.head_count_kv", block).unwrap_or(heads);
    (heads / key_heads.max(1)).max(1) as f64
}

fn setup(model: &Model, settings: &Settings, work: &TokenWork) -> Setup {
    let header = &model.header;
    let has_mtp_blocks = model.draft.is_some() || header.main_blocks() < header.blocks();
    let used_gpus: Vec<_> = work.gpus.iter().filter(|(_, reads)| reads.weights > 0.0).collect();
    let mut boosters = Vec::new();
    if settings.drafts_with("mtp") && has_mtp_blocks {
        boosters.push(Booster::Mtp);
    } else if model.draft.is_some() || settings.longest_lookup > 0 {
        boosters.push(Booster::Drafts);
    }
    if settings.expert_cache.0 > 0 && !used_gpus.is_empty() && work.host.weights > 0.0 {
        boosters.push(Booster::ExpertCache);
    }
    if matches!(settings.split, Split::Row | Split::Tensor) && used_gpus.len() > 1 {
        boosters.push(Booster::ParallelGpus);
    }
    let drafting = (&settings.drafters, settings.longest_draft, settings.longest_lookup);
    let boosting = (!boosters.is_empty()).then_some((drafting, settings.expert_cache));
    let attention = (&settings.main.cache_types, settings.flash_attention, settings.cache_on_gpu);
    let all = (used_gpus, work.host, attention, settings.ubatch, boosting);
    Setup {
        model: format!("{} {}", header.architecture(), header.weights().0),
        settings: xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&all).unwrap_or_default()),
        threads: settings.threads,
        boosters,
    }
}
