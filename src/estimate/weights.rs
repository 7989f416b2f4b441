//! Where each tensor goes.

use super::footprint::Place;
use super::placement::Placement;
use super::settings::{Offload, Spill};
use crate::gguf::{Header, Role, Tensor};

/// A model's tensors, each with its block. The output is one more block, and the input none.
pub fn by_block(header: &Header) -> impl Iterator<Item = (&Tensor, Option<u64>)> {
    let output = header.blocks();
    let own = header.tensors.iter().map(move |tensor| match tensor.block {
        None if tensor.role == Role::Lookup => (tensor, None),
        block => (tensor, block.or(Some(output))),
    });
    // Without an output matrix of its own, a model gets a copy of its embeddings there.
    let is_tied = header.tensor("output.weight").is_none() && !header.is_encoder();
    own.chain(header.tensor("token_embd.weight").filter(|_| is_tied).map(|t| (t, Some(output))))
}

/// Where an option puts the tensor, if it is not to go with its block.
pub fn moved(tensor: &Tensor, offload: &Offload, placement: &Placement) -> Option<Place> {
    let first_kept = match tensor.role {
        Role::Experts => offload.cpu_moe,
        Role::DenseFfn => offload.cpu_ffn,
        _ => 0,
    };
    if tensor.block.is_some_and(|block| block < first_kept) {
        return Some(Place::Host);
    }
    let spill = tensor.block.and_then(|block| offload.spills.get(&block));
    if spill.is_some_and(|spill| is_spilled(tensor, *spill)) {
        return Some(Place::Host);
    }
    let chosen = offload.overrides.iter().find(|candidate| {
        (candidate.pattern.as_ref()).is_some_and(|pattern| pattern.is_match(&tensor.name))
    });
    chosen.map(|chosen| placement.named(&chosen.buffer))
}

fn is_spilled(tensor: &Tensor, spill: Spill) -> bool {
    match spill {
        Spill::Experts => tensor.role == Role::Experts,
        Spill::GateAndDown => {
            tensor.name.contains(".ffn_gate") || tensor.name.contains(".ffn_down")
        }
        Spill::Down => tensor.name.contains(".ffn_down"),
    }
}
