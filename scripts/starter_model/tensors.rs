//! One tensor, from the checkpoint's name and layout to llama.cpp's.

use gguf_rs_lib::prelude::GGUFTensorType;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::Result;

/// A tensor as the GGUF file holds it.
pub struct Tensor {
    pub name: String,
    pub shape: Vec<u64>,
    pub kind: GGUFTensorType,
    pub data: Vec<u8>,
}

/// Converts the checkpoint's tensor named `source`.
pub fn convert(source: &str, view: &TensorView, head_size: usize) -> Result<Tensor> {
    let (Some(name), Dtype::BF16) = (rename(source), view.dtype()) else {
        return Err(format!("{source} is not a BF16 tensor of a Llama model").into());
    };
    let is_rotated = name.contains("attn_q") || name.contains("attn_k");
    let (kind, data) = match *view.shape() {
        [_] => (GGUFTensorType::F32, widen(view.data())),
        [_, columns] if is_rotated => {
            (GGUFTensorType::BF16, pair_rows(view.data(), columns * 2, head_size))
        }
        _ => (GGUFTensorType::BF16, view.data().to_vec()),
    };
    let shape = view.shape().iter().rev().map(|size| *size as u64).collect();
    Ok(Tensor { name, shape, kind, data })
}

/// llama.cpp's name for a tensor. `None` for one that a Llama model does not have.
fn rename(source: &str) -> Option<String> {
    let parts: Vec<&str> = source.split('.').collect();
    let (block, part) = match parts[..] {
        ["model", "embed_tokens", "weight"] => return Some("token_embd.weight".to_owned()),
        ["model", "norm", "weight"] => return Some("output_norm.weight".to_owned()),
        ["model", "layers", block, .., part, "weight"] => (block, part),
        _ => return None,
    };
    let part = match part {
        "input_layernorm" => "attn_norm",
        "q_proj" => "attn_q",
        "k_proj" => "attn_k",
        "v_proj" => "attn_v",
        "o_proj" => "attn_output",
        "post_attention_layernorm" => "ffn_norm",
        "gate_proj" => "ffn_gate",
        "up_proj" => "ffn_up",
        "down_proj" => "ffn_down",
        _ => return None,
    };
    Some(format!("blk.{block}.{part}.weight"))
}

/// Converts BF16 to F32, of which it is the upper half. llama.cpp wants its norms so.
fn widen(bf16: &[u8]) -> Vec<u8> {
    bf16.chunks_exact(2).flat_map(|half| [0, 0, half[0], half[1]]).collect()
}

/// Interleaves the two halves of each head's rows. Transformers rotates row `i` of a head with row
/// `i + head_size / 2`, and llama.cpp rotates neighbours.
fn pair_rows(matrix: &[u8], row_bytes: usize, head_size: usize) -> Vec<u8> {
    let rows = matrix.chunks(head_size * row_bytes).flat_map(|head| {
        let (first, second) = head.split_at(head.len() / 2);
        first.chunks(row_bytes).zip(second.chunks(row_bytes)).flat_map(|(a, b)| [a, b])
    });
    rows.collect::<Vec<_>>().concat()
}
