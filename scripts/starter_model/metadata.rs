//! The model's dimensions and vocabulary, under llama.cpp's keys.

use std::collections::HashMap;

use gguf_rs_lib::format::{GGUFValueType, MetadataArray};
use gguf_rs_lib::prelude::MetadataValue::{self, Bool, F32, I32, U32};
use serde::Deserialize;

use crate::Result;

/// The checkpoint's `config.json`.
#[derive(Deserialize)]
pub struct Config {
    num_hidden_layers: u32,
    max_position_embeddings: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_attention_heads: u32,
    num_key_value_heads: u32,
    rope_theta: f32,
    rms_norm_eps: f32,
    bos_token_id: u32,
    eos_token_id: u32,
}

impl Config {
    pub fn head_size(&self) -> usize {
        (self.hidden_size / self.num_attention_heads.max(1)) as usize
    }
}

/// The checkpoint's `tokenizer.json`.
#[derive(Deserialize)]
pub struct Tokenizer {
    model: BytePairs,
    added_tokens: Vec<AddedToken>,
}

#[derive(Deserialize)]
struct BytePairs {
    vocab: HashMap<String, u32>,
    merges: Vec<String>,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
}

/// The checkpoint's `tokenizer_config.json`.
#[derive(Deserialize)]
pub struct Chat {
    chat_template: String,
}

/// The GGUF file's keys and values.
pub fn describe(
    config: &Config,
    tokenizer: Tokenizer,
    chat: Chat,
) -> Result<Vec<(&'static str, MetadataValue)>> {
    const NORMAL: i32 = 1;
    const CONTROL: i32 = 3;
    let mut tokens: Vec<(String, u32)> = tokenizer.model.vocab.into_iter().collect();
    tokens.sort_by_key(|(_, id)| *id);
    let is_control = |id: u32| tokenizer.added_tokens.iter().any(|token| token.id == id);
    let kinds = tokens.iter().map(|(_, id)| I32(if is_control(*id) { CONTROL } else { NORMAL }));
    let kinds = list(GGUFValueType::I32, kinds)?;
    let tokens = tokens.iter().map(|(token, _)| text(token));
    let merges = tokenizer.model.merges.iter().map(|pair| text(pair));
    Ok(vec![
        ("general.architecture", text("llama")),
        ("llama.block_count", U32(config.num_hidden_layers)),
        ("llama.context_length", U32(config.max_position_embeddings)),
        ("llama.embedding_length", U32(config.hidden_size)),
        ("llama.feed_forward_length", U32(config.intermediate_size)),
        ("llama.attention.head_count", U32(config.num_attention_heads)),
        ("llama.attention.head_count_kv", U32(config.num_key_value_heads)),
        ("llama.attention.layer_norm_rms_epsilon", F32(config.rms_norm_eps)),
        ("llama.rope.freq_base", F32(config.rope_theta)),
        ("tokenizer.ggml.model", text("gpt2")),
        ("tokenizer.ggml.pre", text("smollm")),
        ("tokenizer.ggml.tokens", list(GGUFValueType::String, tokens)?),
        ("tokenizer.ggml.token_type", kinds),
        ("tokenizer.ggml.merges", list(GGUFValueType::String, merges)?),
        ("tokenizer.ggml.bos_token_id", U32(config.bos_token_id)),
        ("tokenizer.ggml.eos_token_id", U32(config.eos_token_id)),
        ("tokenizer.ggml.add_bos_token", Bool(false)),
        ("tokenizer.chat_template", text(&chat.chat_template)),
    ])
}

fn text(text: &str) -> MetadataValue {
    MetadataValue::String(text.to_owned())
}

fn list(kind: GGUFValueType, items: impl Iterator<Item = MetadataValue>) -> Result<MetadataValue> {
    Ok(MetadataValue::Array(Box::new(MetadataArray::new(kind, items.collect())?)))
}
