//! What a GGUF file says of its model, read without touching the tensor data.

pub mod reader;
#[cfg(test)]
mod tests;
pub mod types;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::base::units::Size;

/// The keys of the chat template. The engine prefers the first, where a file has both and a request
/// has tools.
const TEMPLATE_KEYS: [&str; 2] = ["tokenizer.chat_template.tool_use", "tokenizer.chat_template"];

/// A metadata value, of the kinds that are needed. The reader skips the rest, the vocabulary above
/// all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Meta {
    Number(u64),
    Numbers(Vec<u64>),
    Text(String),
}

/// What a tensor is for, where that decides its place or a cache.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Input embeddings, which stay in RAM.
    Lookup,
    /// The weights of the experts, which `n-cpu-moe` moves.
    Experts,
    /// The feed-forward weights of a dense block, which `n-cpu-ffn` moves.
    DenseFfn,
    /// Part of a layer that keeps a state in place of a KV cache.
    Recurrent,
    AttentionOutput,
    Other,
}

impl Role {
    /// The role of the tensor `blk.N.PART.…`.
    fn within_block(part: &str) -> Self {
        let experts = part.strip_suffix("_exps").or(part.strip_suffix("_chexps"));
        if matches!(experts, Some("ffn_up" | "ffn_down" | "ffn_gate" | "ffn_gate_up")) {
            Self::Experts
        } else if matches!(part, "ffn_up" | "ffn_down" | "ffn_gate") {
            Self::DenseFfn
        } else if part == "attn_output" {
            Self::AttentionOutput
        } else if ["ssm_", "shortconv", "time_mix_"].iter().any(|prefix| part.starts_with(prefix)) {
            Self::Recurrent
        } else {
            Self::Other
        }
    }
}

/// One tensor's entry in the header.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    pub name: String,
    pub size: Size,
    /// The second dimension, which for `token_embd.weight` is the size of the vocabulary.
    pub rows: u64,
    /// The `N` of `blk.N.…`.
    pub block: Option<u64>,
    pub role: Role,
}

impl Tensor {
    /// Makes a tensor, and tells its block and its role from its name.
    pub fn new(name: String, size: Size, rows: u64) -> Self {
        let mut words = name.strip_prefix("blk.").unwrap_or_default().split('.');
        let block = words.next().and_then(|number| number.parse().ok());
        let part = words.next().unwrap_or_default();
        let role = if block.is_none() && (name.contains("embd") || name.starts_with("token_types"))
        {
            Role::Lookup
        } else {
            Role::within_block(part)
        };
        Self { name, size, rows, block, role }
    }
}

/// A model's metadata and the list of its tensors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub metadata: HashMap<String, Meta>,
    pub tensors: Vec<Tensor>,
}

impl Header {
    /// The architecture's name, such as `llama`. Empty if the file has none.
    pub fn architecture(&self) -> &str {
        match self.metadata.get("general.architecture") {
            Some(Meta::Text(name)) => name,
            _ => "",
        }
    }

    /// The value of a key under the architecture's prefix, such as `block_count`.
    pub fn parameter(&self, key: &str) -> Option<&Meta> {
        self.metadata.get(&[self.architecture(), ".", key].concat())
    }

    /// A [`Self::parameter`] that is one number.
    pub fn number(&self, key: &str) -> Option<u64> {
        match self.parameter(key)? {
            Meta::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// The value for `block` of a parameter that is either one number or one for each block.
    pub fn number_at(&self, key: &str, block: u64) -> Option<u64> {
        match self.parameter(key)? {
            Meta::Number(number) => Some(*number),
            Meta::Numbers(numbers) => numbers.get(usize::try_from(block).ok()?).copied(),
            Meta::Text(_) => None,
        }
    }

    /// The number of blocks. It is bounded, so that a corrupt count cannot make a loop over them
    /// run for ever.
    pub fn blocks(&self) -> u64 {
        self.number("block_count").unwrap_or(0).min(4096)
    }

    /// The number of blocks without those at the end that only predict further tokens (MTP).
    pub fn main_blocks(&self) -> u64 {
        self.blocks().saturating_sub(self.number("nextn_predict_layers").unwrap_or(0))
    }

    /// Whether its last block predicts further tokens. It may be the file's only block.
    pub fn has_mtp_head(&self) -> bool {
        let last = self.blocks().saturating_sub(1);
        self.tensor(&format!("blk.{last}.nextn.eh_proj.weight")).is_some()
    }

    /// Whether it is an embedding or reranking model that reads its input at once, and so keeps no
    /// cache.
    pub fn is_encoder(&self) -> bool {
        self.number("attention.causal") == Some(0)
    }

    /// The template for a request with tools.
    pub fn chat_template(&self) -> Option<&str> {
        TEMPLATE_KEYS.iter().find_map(|key| match self.metadata.get(*key)? {
            Meta::Text(template) => Some(template.as_str()),
            _ => None,
        })
    }

    pub fn has_experts(&self) -> bool {
        self.tensors.iter().any(|tensor| tensor.role == Role::Experts)
    }

    pub fn has_recurrent_layers(&self) -> bool {
        self.tensors.iter().any(|tensor| tensor.role == Role::Recurrent)
    }

    /// The context length that it was trained for, or 0 if the file does not say.
    pub fn trained_context(&self) -> u64 {
        self.number("context_length").unwrap_or(0)
    }

    /// Applies the numbers and switches of an `override-kv` list, such as `x.block_count=int:8`.
    pub fn override_with(&mut self, list: &str) {
        for (key, typed) in list.split(',').filter_map(|item| item.split_once('=')) {
            let number = match typed.split_once(':') {
                Some(("int", digits)) => digits.parse().ok(),
                Some(("bool", word)) => Some(u64::from(word == "true")),
                _ => None,
            };
            self.metadata.extend(number.map(|number| (key.to_owned(), Meta::Number(number))));
        }
    }

    /// The number of files that the model is split into.
    pub fn shards(&self) -> u64 {
        match self.metadata.get("split.count") {
            Some(Meta::Number(count)) => (*count).max(1),
            _ => 1,
        }
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name == name)
    }

    /// The size of all tensors together.
    pub fn weights(&self) -> Size {
        self.tensors.iter().map(|tensor| tensor.size).sum()
    }
}
