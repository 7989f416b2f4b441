//! Tiny models with random weights, which a real engine loads in an instant.
//!
//! Their vocabulary is the bytes and words of three letters, and they write nothing but those
//! words. So a reply never ends early, and has the same tokens when a client sends it back.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use fastrand::Rng;
use gguf_rs_lib::format::{GGUFValueType, MetadataArray};
use gguf_rs_lib::prelude::MetadataValue::{self, Bool, F32, I32, U32};
use gguf_rs_lib::prelude::{GGUFBuilder, GGUFTensorType};

const CONSONANTS: &str = "bdfgklmnprstvz";
const VOWELS: &str = "aeiou";
const CONTROL_TOKENS: [&str; 5] =
    ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<start_of_image>", "<end_of_image>"];
const TAGS: [&str; 6] =
    ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"];

/// The size of the embedding, of the only attention head, and of the feed-forward layer.
const WIDTH: u64 = 64;
/// The size of a recurrent layer's only head.
const STATE: u64 = 32;
/// How much larger the queries are than the keys. Sharp attention makes a reply depend on single
/// tokens far back, so that a wrong state shows.
const QUERY_GAIN: f32 = 4.0;

/// The architecture of a tiny model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// `llama`.
    Plain,
    /// `llama`, with one set of rope factors up to a context of 4,096 and another beyond it.
    LongRope,
    /// `gemma3`: a layer with a window of 256 tokens, and a full one.
    Sliding,
    /// `qwen35`: a recurrent layer, and one of attention.
    Hybrid,
}

/// Writes a model of two layers with Qwen3.5's template. Each seed gives other weights.
pub fn write(path: &Path, kind: Kind, seed: u64) {
    let vocabulary = Vocabulary::new();
    let architecture = match kind {
        Kind::Plain | Kind::LongRope => "llama",
        Kind::Sliding => "gemma3",
        Kind::Hybrid => "qwen35",
    };
    let mut gguf = GGUFBuilder::new().add_metadata("general.architecture", string(architecture));
    for (key, value) in dimensions(kind) {
        gguf = gguf.add_metadata(format!("{architecture}.{key}"), value);
    }
    for (key, value) in vocabulary.metadata() {
        gguf = gguf.add_metadata(format!("tokenizer.{key}"), value);
    }
    Weights::of(kind, &vocabulary, seed).write(gguf, path);
}

/// Writes a projector of Gemma 3's kind, which makes 16 tokens of an image.
pub fn write_projector(path: &Path) {
    let mut gguf = GGUFBuilder::new().add_metadata("general.architecture", string("clip"));
    let halves = || list(GGUFValueType::F32, [0.5; 3].map(F32));
    for (key, value) in [
        ("projector_type", string("gemma3")),
        ("has_vision_encoder", Bool(true)),
        ("vision.block_count", U32(1)),
        ("vision.embedding_length", U32(WIDTH as u32)),
        ("vision.feed_forward_length", U32(2 * WIDTH as u32)),
        ("vision.projection_dim", U32(WIDTH as u32)),
        ("vision.attention.head_count", U32(1)),
        ("vision.attention.layer_norm_epsilon", F32(1e-5)),
        ("vision.image_size", U32(64)),
        ("vision.patch_size", U32(4)),
        ("vision.image_mean", halves()),
        ("vision.image_std", halves()),
    ] {
        gguf = gguf.add_metadata(format!("clip.{key}"), value);
    }
    let mut weights = Weights { tensors: Vec::new(), dice: Rng::with_seed(1) };
    weights.matrix("v.patch_embd", [4 * 4 * 3, WIDTH], 1.0);
    weights.tensors[0].1 = vec![4, 4, 3, WIDTH];
    weights.matrix("v.position_embd", [WIDTH, 16 * 16], 1.0);
    for part in ["q", "k", "v", "out"] {
        weights.matrix(&format!("v.blk.0.attn_{part}"), [WIDTH, WIDTH], 1.0);
    }
    weights.matrix("v.blk.0.ffn_up", [WIDTH, 2 * WIDTH], 1.0);
    weights.matrix("v.blk.0.ffn_down", [2 * WIDTH, WIDTH], 1.0);
    weights.matrix("mm.input_projection", [WIDTH, WIDTH], 1.0);
    for norm in ["v.blk.0.ln1", "v.blk.0.ln2", "mm.soft_emb_norm"] {
        weights.vector(&format!("{norm}.weight"), WIDTH, 1.0);
    }
    weights.write(gguf, path);
}

/// Random text of so many of these models' tokens.
pub fn text(dice: &mut Rng, tokens: usize) -> String {
    let mut text = String::new();
    for place in 1..=tokens {
        if place % 16 == 0 && place < tokens {
            text.push('\n');
        } else {
            let letters = [CONSONANTS, VOWELS, CONSONANTS];
            text.extend(letters.map(|set| dice.choice(set.as_bytes()).map_or('?', |c| *c as char)));
        }
    }
    text
}

/// Qwen3.5's chat template, from the source of the current engine.
static TEMPLATE: LazyLock<String> = LazyLock::new(|| {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/get-test-engine");
    let output = Command::new(script).arg("current").stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "scripts/get-test-engine failed");
    let engine = String::from_utf8(output.stdout).unwrap();
    let folder = Path::new(engine.trim()).ancestors().nth(2).unwrap();
    std::fs::read_to_string(folder.join("source/models/templates/Qwen3.5-4B.jinja")).unwrap()
});

fn string(text: &str) -> MetadataValue {
    MetadataValue::String(text.to_owned())
}

fn list(kind: GGUFValueType, items: impl IntoIterator<Item = MetadataValue>) -> MetadataValue {
    MetadataValue::Array(Box::new(MetadataArray::new(kind, items.into_iter().collect()).unwrap()))
}

/// The keys that follow the architecture's name.
fn dimensions(kind: Kind) -> Vec<(&'static str, MetadataValue)> {
    let mut keys = vec![
        ("block_count", U32(2)),
        ("context_length", U32(32_768)),
        ("embedding_length", U32(WIDTH as u32)),
        ("feed_forward_length", U32(WIDTH as u32)),
        ("attention.head_count", U32(1)),
        ("attention.head_count_kv", U32(1)),
        ("attention.key_length", U32(WIDTH as u32)),
        ("attention.value_length", U32(WIDTH as u32)),
        ("attention.layer_norm_rms_epsilon", F32(1e-5)),
        ("rope.freq_base", F32(10_000.0)),
    ];
    match kind {
        Kind::Plain => {}
        Kind::LongRope => keys.extend([
            ("rope.scaling.type", string("longrope")),
            ("rope.scaling.original_context_length", U32(4096)),
        ]),
        Kind::Sliding => keys.extend([
            ("attention.sliding_window", U32(256)),
            ("attention.sliding_window_pattern", U32(2)),
        ]),
        Kind::Hybrid => keys.extend([
            ("full_attention_interval", U32(2)),
            ("rope.dimension_count", U32(WIDTH as u32)),
            ("rope.dimension_sections", list(GGUFValueType::I32, [11, 11, 10, 0].map(I32))),
            ("ssm.conv_kernel", U32(4)),
            ("ssm.inner_size", U32(STATE as u32)),
            ("ssm.state_size", U32(STATE as u32)),
            ("ssm.time_step_rank", U32(1)),
            ("ssm.group_count", U32(1)),
        ]),
    }
    keys
}

/// A byte-pair vocabulary: the control tokens, the tags, the bytes, the syllables, and the words.
struct Vocabulary {
    tokens: Vec<String>,
    merges: Vec<String>,
    first_word: usize,
}

impl Vocabulary {
    fn new() -> Self {
        let mut tokens: Vec<String> =
            CONTROL_TOKENS.into_iter().chain(TAGS).map(str::to_owned).collect();
        // A printable byte stands for itself, and the 68 others for the characters from 256 on.
        let bytes = (33..=126).chain(161..=172).chain(174..256 + 68);
        tokens.extend(bytes.filter_map(char::from_u32).map(String::from));
        let mut merges = Vec::new();
        let mut join = |starts: Vec<String>, ends: &str| {
            let mut joined = Vec::new();
            for start in starts {
                merges.extend(ends.chars().map(|end| format!("{start} {end}")));
                joined.extend(ends.chars().map(|end| format!("{start}{end}")));
            }
            joined
        };
        let syllables = join(CONSONANTS.chars().map(String::from).collect(), VOWELS);
        let words = join(syllables.clone(), CONSONANTS);
        tokens.extend(syllables);
        let first_word = tokens.len();
        tokens.extend(words);
        Self { tokens, merges, first_word }
    }

    /// The keys that follow `tokenizer.`.
    fn metadata(&self) -> Vec<(&'static str, MetadataValue)> {
        const NORMAL: i32 = 1;
        const CONTROL: i32 = 3;
        const USER_DEFINED: i32 = 4;
        let kinds = self.tokens.iter().map(|token| match token.as_str() {
            token if CONTROL_TOKENS.contains(&token) => I32(CONTROL),
            token if TAGS.contains(&token) => I32(USER_DEFINED),
            _ => I32(NORMAL),
        });
        let strings = |all: &[String]| list(GGUFValueType::String, all.iter().map(|s| string(s)));
        vec![
            ("ggml.model", string("gpt2")),
            ("ggml.pre", string("qwen2")),
            ("ggml.tokens", strings(&self.tokens)),
            ("ggml.token_type", list(GGUFValueType::I32, kinds)),
            ("ggml.merges", strings(&self.merges)),
            ("ggml.bos_token_id", U32(0)),
            ("ggml.eos_token_id", U32(2)),
            ("ggml.add_bos_token", Bool(false)),
            ("chat_template", string(&TEMPLATE)),
        ]
    }
}

/// A model's tensors: the name, shape and values of each.
struct Weights {
    tensors: Vec<(String, Vec<u64>, Vec<f32>)>,
    dice: Rng,
}

impl Weights {
    fn of(kind: Kind, vocabulary: &Vocabulary, seed: u64) -> Self {
        let mut weights = Self { tensors: Vec::new(), dice: Rng::with_seed(seed) };
        let tokens = vocabulary.tokens.len() as u64;
        weights.matrix("token_embd", [WIDTH, tokens], 1.0);
        weights.vector("output_norm.weight", WIDTH, 1.0);
        // All but the words get a logit of zero, which some word always beats.
        weights.matrix("output", [WIDTH, tokens], 1.0)[..vocabulary.first_word * WIDTH as usize]
            .fill(0.0);
        if kind == Kind::LongRope {
            weights.vector("rope_factors_short.weight", WIDTH / 2, 1.0);
            weights.vector("rope_factors_long.weight", WIDTH / 2, 4.0);
        }
        for layer in 0..2 {
            weights.add_layer(kind, layer);
        }
        weights
    }

    fn add_layer(&mut self, kind: Kind, layer: u32) {
        let block = format!("blk.{layer}");
        let norms: &[&str] = match kind {
            Kind::Plain | Kind::LongRope => &["attn", "ffn"],
            Kind::Sliding => &["attn", "ffn", "post_attention", "post_ffw"],
            Kind::Hybrid => &["attn", "post_attention"],
        };
        for norm in norms {
            self.vector(&format!("{block}.{norm}_norm.weight"), WIDTH, 1.0);
        }
        for part in ["gate", "up", "down"] {
            self.matrix(&format!("{block}.ffn_{part}"), [WIDTH, WIDTH], 1.0);
        }
        if kind == Kind::Hybrid && layer == 0 {
            self.add_recurrence(&block);
        } else {
            self.add_attention(kind, &block);
        }
    }

    fn add_attention(&mut self, kind: Kind, block: &str) {
        // Qwen3.5 has a gate beside each query.
        let queries = if kind == Kind::Hybrid { 2 * WIDTH } else { WIDTH };
        self.matrix(&format!("{block}.attn_q"), [WIDTH, queries], QUERY_GAIN);
        for part in ["k", "v", "output"] {
            self.matrix(&format!("{block}.attn_{part}"), [WIDTH, WIDTH], 1.0);
        }
        if matches!(kind, Kind::Sliding | Kind::Hybrid) {
            self.vector(&format!("{block}.attn_q_norm.weight"), WIDTH, QUERY_GAIN);
            self.vector(&format!("{block}.attn_k_norm.weight"), WIDTH, 1.0);
        }
    }

    fn add_recurrence(&mut self, block: &str) {
        for (part, shape) in [
            ("attn_qkv", [WIDTH, 3 * STATE]),
            ("attn_gate", [WIDTH, STATE]),
            ("ssm_conv1d", [4, 3 * STATE]),
            ("ssm_alpha", [WIDTH, 1]),
            ("ssm_beta", [WIDTH, 1]),
            ("ssm_out", [STATE, WIDTH]),
        ] {
            self.matrix(&format!("{block}.{part}"), shape, 1.0);
        }
        self.vector(&format!("{block}.ssm_norm.weight"), STATE, 1.0);
        self.vector(&format!("{block}.ssm_dt.bias"), 1, 0.0);
        // The state fades slowly.
        self.vector(&format!("{block}.ssm_a"), 1, -0.01);
    }

    fn write(self, mut gguf: GGUFBuilder, path: &Path) {
        for (name, shape, values) in self.tensors {
            let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
            gguf = gguf.add_tensor(name, shape, GGUFTensorType::F32, bytes).unwrap();
        }
        gguf.build_to_file(path).unwrap();
    }

    fn vector(&mut self, name: &str, length: u64, value: f32) {
        self.tensors.push((name.to_owned(), vec![length], vec![value; length as usize]));
    }

    /// Adds a random matrix that makes its input `gain` times as large, and returns its values.
    fn matrix(&mut self, name: &str, [inputs, outputs]: [u64; 2], gain: f32) -> &mut [f32] {
        let limit = gain * (3.0 / inputs as f32).sqrt();
        let values = (0..inputs * outputs).map(|_| (2.0 * self.dice.f32() - 1.0) * limit).collect();
        self.tensors.push((format!("{name}.weight"), vec![inputs, outputs], values));
        &mut self.tensors.last_mut().unwrap().2
    }
}
