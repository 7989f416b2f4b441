//! Which block each tensor belongs to, and which tensors an option moves away from their block.

use super::footprint::Location;
use super::placement::Placement;
use super::settings::{KeptInRam, Offload};
use crate::gguf::{Header, Role, Tensor};

/// A model's tensors, each with its block. The output counts as one more block. The input has none,
/// and stays in RAM.
pub fn tensors_by_block(header: &Header) -> impl Iterator<Item = (&Tensor, Option<u64>)> {
    let output = header.blocks();
    let own = header.tensors.iter().map(move |tensor| match tensor.block {
        None if tensor.role == Role::Lookup => (tensor, None),
        block => (tensor, block.or(Some(output))),
    });
    // Without an output matrix of its own, a model gets a copy of its embeddings there.
    let is_tied = header.tensor("output.weight").is_none() && !header.is_encoder();
    let copy = if is_tied { header.tensor("token_embd.weight") } else { None };
    own.chain(copy.map(|tensor| (tensor, Some(output))))
}

/// Where an option puts the tensor, if it is not to go with its block.
pub fn moved_to(tensor: &Tensor, offload: &Offload, placement: &Placement) -> Option<Location> {
    let blocks_in_ram = match tensor.role {
        Role::Experts => offload.cpu_moe,
        Role::DenseFfn => offload.cpu_ffn,
        _ => 0,
    };
    if tensor.block.is_some_and(|block| block < blocks_in_ram) {
        return Some(Location::Host);
    }
    let kept = tensor.block.and_then(|block| offload.kept_in_ram.get(&block));
    if kept.is_some_and(|kept| is_kept_in_ram(tensor, *kept)) {
        return Some(Location::Host);
    }
    let chosen = offload.overrides.iter().find(|candidate| {
        (candidate.pattern.as_ref()).is_some_and(|pattern| pattern.is_match(&tensor.name))
    });
    chosen.map(|chosen| placement.named(&chosen.buffer))
}

fn is_kept_in_ram(tensor: &Tensor, kept: KeptInRam) -> bool {
    match kept {
        KeptInRam::Experts => tensor.role == Role::Experts,
        KeptInRam::GateAndDown => {
            tensor.name.contains(".ffn_gate") || tensor.name.contains(".ffn_down")
        }
        KeptInRam::Down => tensor.name.contains(".ffn_down"),
    }
}
