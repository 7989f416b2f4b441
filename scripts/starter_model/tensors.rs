//! One tensor, from the checkpoint's name and layout to llama.cpp's.

use gguf_rs_lib::prelude::GGUFTensorType;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::Result;

pub struct Tensor {
    pub name: String,
    pub shape: Vec<u64>,
    pub kind: GGUFTensorType,
    pub data: Vec<u8>,
}

pub fn convert(source: &str, view: &TensorView, head_size: usize) -> Result<Tensor> {
    let name = rename(source).filter(|_| view.dtype() == Dtype::BF16);
    let name = name.ok_or_else(|| format!("{source} is not a BF16 tensor of a Llama model"))?;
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

/// llama.cpp wants its norms as F32, of which BF16 is the upper half.
fn widen(bf16: &[u8]) -> Vec<u8> {
    bf16.chunks_exact(2).flat_map(|half| [0, 0, half[0], half[1]]).collect()
}

/// Transformers rotates row `i` of a head with row `i + head_size / 2`; llama.cpp, neighbours.
fn pair_rows(matrix: &[u8], row_bytes: usize, head_size: usize) -> Vec<u8> {
    let rows = matrix.chunks(head_size * row_bytes).flat_map(|head| {
        let (first, second) = head.split_at(head.len() / 2);
        first.chunks(row_bytes).zip(second.chunks(row_bytes)).flat_map(|(a, b)| [a, b])
    });
    rows.collect::<Vec<_>>().concat()
}
