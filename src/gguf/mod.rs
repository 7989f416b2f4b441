//! What a GGUF file says of its model, read without touching the tensor data.

pub mod reader;
#[cfg(test)]
mod tests;
pub mod types;

use std::collections::HashMap;

use crate::base::units::Size;

/// The engine prefers the first, where a file has both and a request has tools.
const TEMPLATE_KEYS: [&str; 2] = ["tokenizer.chat_template.tool_use", "tokenizer.chat_template"];

/// The kinds of metadata that are needed. The reader skips the rest, the vocabulary above all.
#[derive(Clone, Debug, PartialEq)]
pub enum Meta {
    Number(u64),
    Numbers(Vec<u64>),
    Text(String),
}

/// What a tensor is for, where that decides its place or a cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Input embeddings, which stay in RAM.
    Lookup,
    /// Moved by `n-cpu-moe`.
    Experts,
    /// Moved by `n-cpu-ffn`.
    DenseFfn,
    Recurrent,
    AttentionOutput,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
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
    pub fn new(name: String, size: Size, rows: u64) -> Self {
        let mut words = name.strip_prefix("blk.").unwrap_or_default().split('.');
        let block = words.next().and_then(|number| number.parse().ok());
        let part = words.next().unwrap_or_default();
        let experts = part.strip_suffix("_exps").or(part.strip_suffix("_chexps"));
        let role = match (part, experts) {
            _ if block.is_none() && (name.contains("embd") || name.starts_with("token_types")) => {
                Role::Lookup
            }
            (_, Some("ffn_up" | "ffn_down" | "ffn_gate" | "ffn_gate_up")) => Role::Experts,
            ("ffn_up" | "ffn_down" | "ffn_gate", _) => Role::DenseFfn,
            ("attn_output", _) => Role::AttentionOutput,
            _ if ["ssm_", "shortconv", "time_mix_"].iter().any(|it| part.starts_with(it)) => {
                Role::Recurrent
            }
            _ => Role::Other,
        };
        Self { name, size, rows, block, role }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    pub metadata: HashMap<String, Meta>,
    pub tensors: Vec<Tensor>,
}

impl Header {
    pub fn architecture(&self) -> &str {
        match self.metadata.get("general.architecture") {
            Some(Meta::Text(name)) => name,
            _ => "",
        }
    }

    /// A key under the architecture's prefix, such as `block_count`.
    pub fn parameter(&self, key: &str) -> Option<&Meta> {
        self.metadata.get(&[self.architecture(), ".", key].concat())
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        match self.parameter(key)? {
            Meta::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// A parameter that is either one number or one for each block.
    pub fn number_at(&self, key: &str, block: u64) -> Option<u64> {
        match self.parameter(key)? {
            Meta::Number(number) => Some(*number),
            Meta::Numbers(numbers) => numbers.get(usize::try_from(block).ok()?).copied(),
            Meta::Text(_) => None,
        }
    }

    /// Bounded, so that a corrupt count cannot make a loop over the blocks run for ever.
    pub fn blocks(&self) -> u64 {
        self.number("block_count").unwrap_or(0).min(4096)
    }

    /// Without the blocks at the end that only predict further tokens (MTP).
    pub fn main_blocks(&self) -> u64 {
        self.blocks().saturating_sub(self.number("nextn_predict_layers").unwrap_or(0))
    }

    /// Whether its last block predicts further tokens. It may be the file's only block.
    pub fn has_mtp_head(&self) -> bool {
        let last = self.blocks().saturating_sub(1);
        self.tensor(&format!("blk.{last}.nextn.eh_proj.weight")).is_some()
    }

    /// An embedding or reranking model that reads its input at once, and so keeps no cache.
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

    pub fn shards(&self) -> u64 {
        match self.metadata.get("split.count") {
            Some(Meta::Number(count)) => (*count).max(1),
            _ => 1,
        }
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name == name)
    }

    pub fn weights(&self) -> Size {
        self.tensors.iter().map(|tensor| tensor.size).sum()
    }
}
