//! Adding up a section: its model, and all that is loaded beside it.

use std::ops::Range;

use super::compute::{Graph, RoughGraph};
use super::context::{self, BlockCache};
use super::footprint::{Footprint, Place, Usage};
use super::placement::Placement;
use super::settings::{Offload, Settings, Split};
use super::{Model, weights};
use crate::base::devices::{Device, Need};
use crate::base::units::Size;
use crate::gguf::{Header, Role, Tensor};

/// What an image of ordinary size takes to encode.
const PROJECTOR_COMPUTE: Size = Size::mib(256);

/// The main model alone, which is all that `llama-fit-params` sees.
pub fn main_model(header: &Header, settings: &Settings, devices: &[Device]) -> Footprint {
    let mut network = Network::new(header, &settings.main, settings, devices);
    network.add_weights();
    network.add_context_of(0..header.main_blocks(), &settings.main.cache_types);
    network.footprint
}

/// The projector, the adapters, and what other options add to the main model.
pub fn companions(model: &Model, settings: &Settings, devices: &[Device]) -> Footprint {
    let header = &*model.header;
    let mut beside = Network::new(header, &settings.main, settings, devices);
    for tensor in model.adapters.iter().flat_map(|adapter| &adapter.tensors) {
        beside.add_tensor(tensor, tensor.block.or(Some(header.blocks())), true);
    }
    beside.add_expert_cache();
    beside.add_earlier_states();
    if let Some(projector) = &model.projector {
        let place = match &settings.projector_device {
            Some(name) => beside.placement.named(name),
            None => beside.placement.default_gpu(),
        };
        beside.footprint.at(place).weights += Need::exact(projector.weights());
        beside.footprint.at(place).compute += Need::estimated(PROJECTOR_COMPUTE);
    }
    beside.footprint
}

/// The draft model, or the context in which the main model's own MTP blocks draft.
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
    let mut network = Network::new(header, offload, settings, devices);
    if model.draft.is_some() {
        network.add_weights();
    }
    network.add_context_of(blocks, &settings.draft.cache_types);

    // The other kinds borrow tensors or the cache from the main model, each in its own way.
    let is_certain = model.draft.is_none()
        || (uses_mtp && header.has_mtp_head())
        || settings.drafters.iter().all(|kind| kind == "simple");
    let mut footprint = Footprint::empty(devices.len());
    footprint.add(&network.footprint, is_certain);
    footprint
}

/// The fork keeps the history in RAM, and streams it through one arena that compute shares.
pub fn confine_to_arena(footprint: &mut Footprint, arena: Size) {
    footprint.host.context += Need::estimated(footprint.on_gpus(|usage| usage.context).estimate);
    for usage in footprint.devices.iter_mut().flatten() {
        usage.compute = Need::estimated(usage.compute.estimate.min(arena));
        usage.context = Need::estimated(usage.context.estimate.min(arena - usage.compute.estimate));
        usage.reserve += Need::estimated(arena - usage.compute.estimate - usage.context.estimate);
    }
}

/// One model, on its way to a footprint.
struct Network<'a> {
    header: &'a Header,
    offload: &'a Offload,
    settings: &'a Settings,
    placement: Placement<'a>,
    footprint: Footprint,
}

impl<'a> Network<'a> {
    fn new(
        header: &'a Header,
        offload: &'a Offload,
        settings: &'a Settings,
        devices: &'a [Device],
    ) -> Self {
        let placement = Placement::new(header, offload, settings, devices);
        Self { header, offload, settings, placement, footprint: Footprint::empty(devices.len()) }
    }

    fn add_weights(&mut self) {
        let header = self.header;
        let rules = self.settings.rules;
        let mtp_blocks = header.main_blocks()..header.blocks();
        let all_readable = self.offload.overrides.iter().all(|it| it.pattern.is_some());
        let drafts_with_mtp = self.settings.drafts_with("mtp");
        for (tensor, block) in weights::by_block(header) {
            let is_unused = !drafts_with_mtp && block.is_some_and(|it| mtp_blocks.contains(&it));
            let stays_on_disk = tensor.name == "per_layer_token_embd.weight"
                && tensor.size > self.settings.largest_resident_table;
            let is_copy_in_ram = tensor.role == Role::Lookup
                && block.is_some()
                && self.place_of(tensor, block) == Place::Host;
            if stays_on_disk
                || (is_unused && rules.skips_unused_mtp)
                || (is_copy_in_ram && rules.shares_tied_embeddings)
            {
                continue;
            }
            // Older builds skip an unused block in some architectures, and load it in others.
            self.add_tensor(tensor, block, all_readable && !is_unused);
        }
    }

    /// The caches and the compute buffer of a context that runs `blocks`.
    fn add_context_of(&mut self, blocks: Range<u64>, types: &[String; 2]) {
        let shared = self.header.number("attention.shared_kv_layers").unwrap_or(0);
        let cached = blocks.start..blocks.end.saturating_sub(shared);
        let caches = context::by_block(self.header, self.settings, types, cached);
        for cache in &caches {
            self.add_context(cache.block, cache.history + cache.state);
        }
        if self.settings.rules.limits_outputs {
            self.add_compute(&Graph::new(self.header, self.settings, blocks, &caches), &caches);
        } else {
            self.add_rough_compute();
        }
    }

    fn place_of(&self, tensor: &Tensor, block: Option<u64>) -> Place {
        let with_block = || block.map_or(Place::Host, |block| self.placement.of_block(block));
        weights::moved(tensor, self.offload, &self.placement).unwrap_or_else(with_block)
    }

    fn add_tensor(&mut self, tensor: &Tensor, block: Option<u64>, is_certain: bool) {
        let (place, need) = (self.place_of(tensor, block), Need::exact(tensor.size));
        let is_divided = matches!(self.settings.split, Split::Row | Split::Tensor);
        self.add(place, is_divided, need.certain_if(is_certain), |usage| &mut usage.weights);
    }

    fn add_context(&mut self, block: u64, need: Need) {
        let place = match self.settings.cache_on_gpu {
            true => self.placement.of_block(block),
            false => Place::Host,
        };
        self.add(place, self.settings.split == Split::Tensor, need, |usage| &mut usage.context);
    }

    /// What `is_divided` and on any GPU is on all of them, by their shares.
    fn add(
        &mut self,
        place: Place,
        is_divided: bool,
        need: Need,
        part: fn(&mut Usage) -> &mut Need,
    ) {
        if !is_divided || place == Place::Host || self.placement.first_gpu() == Place::Host {
            *part(self.footprint.at(place)) += need;
            return;
        }
        for (gpu, share) in self.placement.shares() {
            *part(self.footprint.at(gpu)) += need.times(share);
        }
    }

    fn add_earlier_states(&mut self) {
        let (header, settings) = (self.header, self.settings);
        let copies = settings.earlier_states(header);
        if copies == 0 {
            return;
        }
        // For other drafters it depends on the build.
        let is_certain = settings.drafts_with("mtp");
        let types = &self.offload.cache_types;
        for cache in context::by_block(header, settings, types, 0..header.main_blocks()) {
            let states = cache.state.times(copies as f64);
            self.add_context(cache.block, states.certain_if(is_certain));
        }
    }

    fn tensors_in_ram(&self) -> impl Iterator<Item = &Tensor> {
        let in_blocks = self.header.tensors.iter().filter(|tensor| tensor.block.is_some());
        in_blocks.filter(|tensor| self.place_of(tensor, tensor.block) == Place::Host)
    }

    fn add_expert_cache(&mut self) {
        let size = self.settings.expert_cache;
        let may_be_moved = self.settings.fit_places_weights() && self.header.has_experts();
        if size > Size::ZERO
            && (may_be_moved || self.tensors_in_ram().any(|it| it.role == Role::Experts))
        {
            for (place, share) in self.placement.shares() {
                self.footprint.at(place).weights += Need::estimated(size.times(share));
            }
        }
    }

    fn place_of_output(&self) -> Option<Place> {
        let header = self.header;
        let output = header.tensor("output.weight").or(header.tensor("token_embd.weight"))?;
        Some(self.place_of(output, Some(header.blocks())))
    }

    /// To read a prompt, the first GPU copies a block's weights from RAM, two at a time.
    fn borrowed_weights(&self) -> Size {
        if !self.settings.borrows_weights {
            return Size::ZERO;
        }
        let mut in_ram: Vec<_> = self.tensors_in_ram().map(|it| (it.block, it.size)).collect();
        in_ram.sort_unstable();
        let blocks = in_ram.chunk_by(|a, b| a.0 == b.0);
        let largest_two =
            blocks.map(|block| block.iter().rev().take(2).map(|(_, size)| *size).sum());
        largest_two.max().unwrap_or_default()
    }

    fn add_rough_compute(&mut self) {
        let graph = RoughGraph::new(self.header, self.settings);
        let output = self.place_of_output();
        let logits_at = |place| if output == Some(place) { graph.logits } else { Size::ZERO };
        self.footprint.host.compute += Need::estimated(graph.inputs + logits_at(Place::Host));
        let mut borrowed = self.borrowed_weights();
        for (place, _) in self.placement.shares() {
            let largest = logits_at(place).max(graph.activations + std::mem::take(&mut borrowed));
            self.footprint.at(place).compute += Need::estimated(largest + graph.attention);
        }
    }

    /// Whether the engine overlaps the GPUs' work, as it does if they hold the whole model.
    fn is_pipeline(&self) -> bool {
        let Offload { gpu_layers, cpu_moe, cpu_ffn, overrides, spills, .. } = self.offload;
        let moves_tensors =
            *cpu_moe > 0 || *cpu_ffn > 0 || !overrides.is_empty() || !spills.is_empty();
        self.placement.chosen.len() > 1
            && self.settings.split == Split::Layer
            && self.settings.cache_on_gpu
            && gpu_layers.is_none_or(|layers| layers > self.header.blocks())
            && !moves_tensors
    }

    /// Each step runs where its weights are.
    fn add_compute(&mut self, graph: &Graph, caches: &[BlockCache]) {
        let mut steps = vec![(Place::Host, graph.input())];
        steps.extend(self.place_of_output().map(|place| (place, graph.output())));
        for tensor in self.header.tensors.iter().filter(|tensor| tensor.role != Role::Other) {
            let place = self.place_of(tensor, tensor.block);
            let is_apart = tensor.block.is_some_and(|it| self.placement.of_block(it) != place);
            steps.extend(graph.step(tensor, is_apart).map(|size| (place, size)));
        }
        let is_divided = self.settings.split == Split::Tensor;
        let largest_at = |place: Place| {
            let is_there =
                |at: Place| at == place || (is_divided && ![at, place].contains(&Place::Host));
            steps.iter().filter(|(at, _)| is_there(*at)).map(|(_, size)| *size).max()
        };
        let in_ram = largest_at(Place::Host).unwrap_or_default() + graph.masks();
        self.footprint.host.compute += Need::estimated(in_ram);
        if self.is_pipeline() {
            self.footprint.host.compute += Need::estimated(graph.pipeline_copies(false));
            let gpus = self.placement.shares().map(|(place, _)| place);
            for (nth, place) in gpus.filter(|place| largest_at(*place).is_some()).enumerate() {
                let copies = graph.pipeline_copies(nth == 0);
                self.footprint.at(place).compute += Need::estimated(copies);
            }
        }

        let borrowed = self.borrowed_weights();
        let mut gpus = self.placement.shares().map(|(place, _)| place);
        let borrower = gpus.find(|place| self.placement.is_local_gpu(*place));
        for (place, _) in self.placement.shares() {
            let own = largest_at(place).map_or(Size::ZERO, |size| size + graph.masks());
            // An rpc worker does neither of these two.
            let mut on_card = own;
            if self.placement.is_local_gpu(place) && self.settings.flash_attention {
                on_card += caches.iter().map(|cache| cache.conversion).max().unwrap_or_default();
            }
            if borrower == Some(place) && borrowed > Size::ZERO {
                on_card = on_card.max(in_ram + borrowed);
            }
            let usage = self.footprint.at(place);
            usage.compute += Need::estimated(own);
            usage.backend_scratch += on_card - own;
        }
    }
}
