//! Which tensors go to the GPU.

use super::Settings;
use crate::devices::Need;
use crate::gguf::{Header, Tensor};

pub fn on_gpu(header: &Header, settings: &Settings) -> Need {
    let output = header.blocks();
    let placed = header.tensors.iter().filter_map(|tensor| match tensor.block() {
        Some(block) => Some((tensor, block)),
        None if is_lookup_table(tensor) => None,
        None => Some((tensor, output)),
    });
    // Without an output matrix of its own, a model gets a copy of its embeddings there.
    let is_tied = header.tensor("output.weight").is_none() && !header.is_encoder();
    let copy = header.tensor("token_embd.weight").filter(|_| is_tied);

    let all_readable = settings.overrides.iter().all(|o| o.pattern.is_some());
    let draft_blocks = header.main_blocks()..output;
    placed
        .chain(copy.map(|tensor| (tensor, output)))
        .filter(|(tensor, block)| goes_to_gpu(tensor, *block, header, settings))
        .map(|(tensor, block)| {
            // Newer engines skip the MTP blocks unless they draft with them.
            match all_readable && !draft_blocks.contains(&block) {
                true => Need::exact(tensor.size),
                false => Need::estimated(tensor.size),
            }
        })
        .fold(Need::default(), |sum, need| sum + need)
}

/// Input embeddings stay in RAM whatever the settings.
fn is_lookup_table(tensor: &Tensor) -> bool {
    tensor.name.contains("embd") || tensor.name.starts_with("token_types")
}

fn goes_to_gpu(tensor: &Tensor, block: u64, header: &Header, settings: &Settings) -> bool {
    let is_dense_ffn = matches!(tensor.part(), "ffn_up" | "ffn_down" | "ffn_gate");
    if (tensor.is_experts() && block < settings.cpu_moe)
        || (is_dense_ffn && block < settings.cpu_ffn)
    {
        return false;
    }
    let chosen = settings.overrides.iter().find(|candidate| {
        (candidate.pattern.as_ref()).is_some_and(|pattern| pattern.is_match(&tensor.name))
    });
    chosen.map_or(settings.block_is_on_gpu(block, header), |o| !o.to_host)
}
