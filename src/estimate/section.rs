//! Adds up the buffers of a section: its model, and all that is loaded beside it.

use std::ops::Range;

use super::compute::{Graph, RoughGraph};
use super::context::{self, BlockCache};
use super::footprint::{Footprint, Location, MemoryUsage};
use super::placement::Placement;
use super::settings::{Offload, Settings, Split};
use super::{Model, weights};
use crate::base::devices::{Device, Need};
use crate::base::units::Size;
use crate::gguf::{Header, Role, Tensor};

/// The compute buffer that a projector needs to encode an image of ordinary size.
const PROJECTOR_COMPUTE: Size = Size::mib(256);

/// The footprint of the main model alone, which is all that `llama-fit-params` sees.
pub fn main_model(header: &Header, settings: &Settings, devices: &[Device]) -> Footprint {
    let mut builder = FootprintBuilder::new(header, &settings.main, settings, devices);
    builder.add_weights();
    builder.add_context_of(0..header.main_blocks(), &settings.main.cache_types);
    builder.footprint
}

/// The footprint of the projector, the adapters, and what other options add to the main model.
pub fn companions(model: &Model, settings: &Settings, devices: &[Device]) -> Footprint {
    let header = &*model.header;
    let mut builder = FootprintBuilder::new(header, &settings.main, settings, devices);
    for tensor in model.adapters.iter().flat_map(|adapter| &adapter.tensors) {
        builder.add_tensor(tensor, tensor.block.or(Some(header.blocks())), true);
    }
    builder.add_expert_cache();
    builder.add_earlier_states();
    if let Some(projector) = &model.projector {
        let location = match &settings.projector_device {
            Some(name) => builder.placement.named(name),
            None => builder.placement.default_gpu(),
        };
        builder.footprint.at(location).weights += Need::exact(projector.weights());
        builder.footprint.at(location).compute += Need::estimated(PROJECTOR_COMPUTE);
    }
    builder.footprint
}

/// The footprint of the draft model, or of the context in which the main model's own MTP blocks
/// draft.
pub fn drafter(model: &Model, settings: &Settings, devices: &[Device]) -> Footprint {
    let settings = &settings.for_draft();
    let header = model.draft.as_ref().unwrap_or(&model.header);
    let uses_mtp = settings.drafts_with("mtp");
    let blocks = if uses_mtp && header.main_blocks() < header.blocks() {
        header.main_blocks()..header.blocks()
    } else if model.draft.is_some() {
        0..header.main_blocks()
    } else {
        return Footprint::empty(devices.len());
    };
    let offload = if model.draft.is_some() { &settings.draft } else { &settings.main };
    let mut builder = FootprintBuilder::new(header, offload, settings, devices);
    if model.draft.is_some() {
        builder.add_weights();
    }
    builder.add_context_of(blocks, &settings.draft.cache_types);

    // The other kinds borrow tensors or the cache from the main model, each in its own way.
    let is_certain = model.draft.is_none()
        || (uses_mtp && header.has_mtp_head())
        || settings.drafters.iter().all(|kind| kind == "simple");
    let mut footprint = Footprint::empty(devices.len());
    footprint.add(&builder.footprint, is_certain);
    footprint
}

/// Applies a fork's arena: it keeps the whole KV cache in RAM, and streams it through one buffer of
/// fixed size on the card, which compute shares.
pub fn confine_to_arena(footprint: &mut Footprint, arena: Size) {
    footprint.host.context += Need::estimated(footprint.on_gpus(|usage| usage.context).estimate);
    for usage in footprint.devices.iter_mut().flatten() {
        usage.compute = Need::estimated(usage.compute.estimate.min(arena));
        usage.context = Need::estimated(usage.context.estimate.min(arena - usage.compute.estimate));
        usage.reserve += Need::estimated(arena - usage.compute.estimate - usage.context.estimate);
    }
}

/// Builds the footprint of one model, part by part.
struct FootprintBuilder<'a> {
    header: &'a Header,
    offload: &'a Offload,
    settings: &'a Settings,
    placement: Placement<'a>,
    footprint: Footprint,
}

impl<'a> FootprintBuilder<'a> {
    fn new(
        header: &'a Header,
        offload: &'a Offload,
        settings: &'a Settings,
        devices: &'a [Device],
    ) -> Self {
        let placement = Placement::new(header, offload, settings, devices);
        Self { header, offload, settings, placement, footprint: Footprint::empty(devices.len()) }
    }

    /// Adds every tensor that the engine loads.
    fn add_weights(&mut self) {
        let header = self.header;
        let rules = self.settings.rules;
        let mtp_blocks = header.main_blocks()..header.blocks();
        let are_overrides_understood =
            self.offload.overrides.iter().all(|rule| rule.pattern.is_some());
        let drafts_with_mtp = self.settings.drafts_with("mtp");
        for (tensor, block) in weights::tensors_by_block(header) {
            let is_unused =
                !drafts_with_mtp && block.is_some_and(|block| mtp_blocks.contains(&block));
            let stays_on_disk = tensor.name == "per_layer_token_embd.weight"
                && tensor.size > self.settings.largest_resident_table;
            let is_copy_in_ram = tensor.role == Role::Lookup
                && block.is_some()
                && self.location_of(tensor, block) == Location::Host;
            if stays_on_disk
                || (is_unused && rules.skips_unused_mtp)
                || (is_copy_in_ram && rules.shares_tied_embeddings)
            {
                continue;
            }
            // Older builds skip an unused block in some architectures, and load it in others.
            self.add_tensor(tensor, block, are_overrides_understood && !is_unused);
        }
    }

    /// Adds the caches and the compute buffer of a context that runs `blocks`.
    fn add_context_of(&mut self, blocks: Range<u64>, types: &[String; 2]) {
        // The last blocks of some models read an earlier block's cache, and have none of their own.
        let shared = self.header.number("attention.shared_kv_layers").unwrap_or(0);
        let cached = blocks.start..blocks.end.saturating_sub(shared);
        let caches = context::caches_by_block(self.header, self.settings, types, cached);
        for cache in &caches {
            self.add_context(cache.block, cache.kv + cache.state);
        }
        if self.settings.rules.limits_outputs {
            self.add_compute(&Graph::new(self.header, self.settings, blocks, &caches), &caches);
        } else {
            self.add_rough_compute();
        }
    }

    /// Where a tensor goes: where an option moves it, or else with its `block`.
    fn location_of(&self, tensor: &Tensor, block: Option<u64>) -> Location {
        let with_block = || block.map_or(Location::Host, |block| self.placement.of_block(block));
        weights::moved_to(tensor, self.offload, &self.placement).unwrap_or_else(with_block)
    }

    fn add_tensor(&mut self, tensor: &Tensor, block: Option<u64>, is_certain: bool) {
        let location = self.location_of(tensor, block);
        let need = Need::exact(tensor.size);
        let is_divided = matches!(self.settings.split, Split::Row | Split::Tensor);
        self.add(location, is_divided, need.certain_if(is_certain), |usage| &mut usage.weights);
    }

    /// Adds one block's cache or state.
    fn add_context(&mut self, block: u64, need: Need) {
        let location = if self.settings.cache_on_gpu {
            self.placement.of_block(block)
        } else {
            Location::Host
        };
        self.add(location, self.settings.split == Split::Tensor, need, |usage| &mut usage.context);
    }

    /// Adds `need` to one `part` of the usage at `location`. If it `is_divided` and that is a GPU,
    /// it is spread over all GPUs by their shares.
    fn add(
        &mut self,
        location: Location,
        is_divided: bool,
        need: Need,
        part: fn(&mut MemoryUsage) -> &mut Need,
    ) {
        if !is_divided || location == Location::Host || self.placement.first_gpu() == Location::Host
        {
            *part(self.footprint.at(location)) += need;
            return;
        }
        for (gpu, share) in self.placement.shares() {
            *part(self.footprint.at(gpu)) += need.times(share);
        }
    }

    /// Adds the copies of their state that recurrent blocks keep for drafted tokens.
    fn add_earlier_states(&mut self) {
        let header = self.header;
        let settings = self.settings;
        let copies = settings.earlier_states(header);
        if copies == 0 {
            return;
        }
        // For other drafters it depends on the build.
        let is_certain = settings.drafts_with("mtp");
        let types = &self.offload.cache_types;
        for cache in context::caches_by_block(header, settings, types, 0..header.main_blocks()) {
            let states = cache.state.times(copies as f64);
            self.add_context(cache.block, states.certain_if(is_certain));
        }
    }

    /// The tensors of blocks that end up in RAM.
    fn tensors_in_ram(&self) -> impl Iterator<Item = &Tensor> {
        let in_blocks = self.header.tensors.iter().filter(|tensor| tensor.block.is_some());
        in_blocks.filter(|tensor| self.location_of(tensor, tensor.block) == Location::Host)
    }

    /// Adds `moe-cache-mib`, which the engine allocates only if some experts are in RAM.
    fn add_expert_cache(&mut self) {
        let size = self.settings.expert_cache;
        let may_be_moved = self.settings.fit_places_weights() && self.header.has_experts();
        if size > Size::ZERO
            && (may_be_moved || self.tensors_in_ram().any(|tensor| tensor.role == Role::Experts))
        {
            for (location, share) in self.placement.shares() {
                self.footprint.at(location).weights += Need::estimated(size.times(share));
            }
        }
    }

    fn location_of_output(&self) -> Option<Location> {
        let header = self.header;
        let output = header.tensor("output.weight").or(header.tensor("token_embd.weight"))?;
        Some(self.location_of(output, Some(header.blocks())))
    }

    /// The room for weights that the first GPU copies from RAM to read a prompt. It holds two
    /// tensors of one block at a time.
    fn borrowed_weights(&self) -> Size {
        if !self.settings.borrows_weights {
            return Size::ZERO;
        }
        let mut in_ram: Vec<_> =
            self.tensors_in_ram().map(|tensor| (tensor.block, tensor.size)).collect();
        in_ram.sort_unstable();
        let blocks = in_ram.chunk_by(|(one, _), (next, _)| one == next);
        let largest_two =
            blocks.map(|block| block.iter().rev().take(2).map(|(_, size)| *size).sum());
        largest_two.max().unwrap_or_default()
    }

    /// Adds the compute buffers of an older build.
    fn add_rough_compute(&mut self) {
        let graph = RoughGraph::new(self.header, self.settings);
        let output = self.location_of_output();
        let logits_at = |location| if output == Some(location) { graph.logits } else { Size::ZERO };
        self.footprint.host.compute += Need::estimated(graph.inputs + logits_at(Location::Host));
        for (nth, (location, _)) in self.placement.shares().enumerate() {
            let borrowed = if nth == 0 { self.borrowed_weights() } else { Size::ZERO };
            let largest = logits_at(location).max(graph.activations + borrowed);
            self.footprint.at(location).compute += Need::estimated(largest + graph.attention);
        }
    }

    /// Whether the engine overlaps the GPUs' work, as it does if they hold the whole model.
    fn is_pipeline(&self) -> bool {
        let Offload { gpu_layers, cpu_moe, cpu_ffn, overrides, kept_in_ram, .. } = self.offload;
        let moves_tensors =
            *cpu_moe > 0 || *cpu_ffn > 0 || !overrides.is_empty() || !kept_in_ram.is_empty();
        self.placement.chosen.len() > 1
            && self.settings.split == Split::Layer
            && self.settings.cache_on_gpu
            && gpu_layers.is_none_or(|layers| layers > self.header.blocks())
            && !moves_tensors
    }

    /// Adds the compute buffers. Each step runs where its weights are, and each location needs room
    /// for its largest step and the masks.
    fn add_compute(&mut self, graph: &Graph, caches: &[BlockCache]) {
        let mut steps = vec![(Location::Host, graph.input())];
        steps.extend(self.location_of_output().map(|location| (location, graph.output())));
        for tensor in self.header.tensors.iter().filter(|tensor| tensor.role != Role::Other) {
            let location = self.location_of(tensor, tensor.block);
            let is_moved =
                tensor.block.is_some_and(|block| self.placement.of_block(block) != location);
            steps.extend(graph.step(tensor, is_moved).map(|size| (location, size)));
        }
        let is_divided = self.settings.split == Split::Tensor;
        let largest_at = |location: Location| {
            let is_there = |at: Location| {
                at == location || (is_divided && ![at, location].contains(&Location::Host))
            };
            steps.iter().filter(|(at, _)| is_there(*at)).map(|(_, size)| *size).max()
        };
        let in_ram = largest_at(Location::Host).unwrap_or_default() + graph.masks();
        self.footprint.host.compute += Need::estimated(in_ram);
        if self.is_pipeline() {
            self.footprint.host.compute += Need::estimated(graph.pipeline_copies(false));
            let gpus = self.placement.shares().map(|(location, _)| location);
            for (nth, location) in
                gpus.filter(|location| largest_at(*location).is_some()).enumerate()
            {
                let copies = graph.pipeline_copies(nth == 0);
                self.footprint.at(location).compute += Need::estimated(copies);
            }
        }

        let borrowed = self.borrowed_weights();
        let mut gpus = self.placement.shares().map(|(location, _)| location);
        let borrower = gpus.find(|location| self.placement.is_local_gpu(*location));
        for (location, _) in self.placement.shares() {
            let own = largest_at(location).map_or(Size::ZERO, |size| size + graph.masks());
            // A local GPU also converts a quantised cache, and borrows weights. An `rpc` worker
            // does neither.
            let mut on_card = own;
            if self.placement.is_local_gpu(location) && self.settings.flash_attention {
                on_card += caches.iter().map(|cache| cache.conversion).max().unwrap_or_default();
            }
            if borrower == Some(location) && borrowed > Size::ZERO {
                on_card = on_card.max(in_ram + borrowed);
            }
            let usage = self.footprint.at(location);
            usage.compute += Need::estimated(own);
            usage.backend_scratch += on_card - own;
        }
    }
}
