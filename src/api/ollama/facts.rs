//! What Ollama's lists say of a model, read from its section and the headers of its files.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};

use super::wire::{digest_of, timestamp};
use crate::base::units::Size;
use crate::blocking;
use crate::catalog::entry::Entry;
use crate::catalog::files::{Files, HeaderCache};
use crate::gguf::{Header, Meta};
use crate::models::abilities::Abilities;

/// llama.cpp's names for the values of `general.file_type`, from 0 on. `-` is one that is unused.
const FILE_TYPES: &str = "F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S \
    Q4_K_M Q5_K_S Q5_K_M Q6_K IQ2_XXS IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S \
    IQ2_M IQ4_XS IQ1_M BF16 - - - TQ1_0 TQ2_0 MXFP4 NVFP4 Q1_0 Q2_0 F8_E4M3";
/// The most that is read of a `chat-template-file`.
const LARGEST_TEMPLATE: u64 = 1 << 20;
/// The keys of a file whose model fills gaps, in their newer and their older spelling.
const INFILL_KEYS: [&str; 2] =
    ["tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id"];

/// One section with its files. A command or a peer has none, and so has few facts.
pub struct Facts {
    pub entry: Arc<Entry>,
    files: Files,
    /// The text of its `chat-template-file`.
    template_file: Option<String>,
    modified: Option<SystemTime>,
}

impl Facts {
    /// Reads the files. If they take longer than `timeout`, they count as unknown.
    pub async fn read(entry: Arc<Entry>, mut headers: HeaderCache, timeout: Duration) -> Self {
        let subject = entry.clone();
        let open = move || {
            let invocation = subject.invocation();
            let files = headers.open(&invocation);
            let options = invocation.effective_options();
            let template_file = options.text("chat-template-file").and_then(read_template);
            let dated = files.stamps.first().map_or(&*subject.preset, |(weights, _)| weights);
            let modified = fs::metadata(dated).and_then(|file| file.modified()).ok();
            (files, template_file, modified)
        };
        let (files, template_file, modified) =
            blocking::run(entry.lane(), timeout, open).await.unwrap_or_default();
        Self { entry, files, template_file, modified }
    }

    pub fn size(&self) -> Size {
        self.files.file_size
    }

    pub fn digest(&self) -> String {
        digest_of(&(&self.entry.section.id, self.files.weights_id))
    }

    /// When its weights were last changed, or without any, the preset.
    pub fn modified_at(&self) -> String {
        timestamp(self.modified.unwrap_or_else(SystemTime::now))
    }

    fn header(&self) -> Option<&Header> {
        self.files.model.as_ref().map(|model| &*model.header)
    }

    fn projector(&self) -> Option<&Header> {
        self.files.model.as_ref()?.projector.as_deref()
    }

    fn metadata(&self, key: &str) -> Option<&Meta> {
        self.header()?.metadata.get(key)
    }

    fn family(&self) -> &str {
        self.header().map_or("unknown", Header::architecture)
    }

    pub fn template(&self) -> Option<&str> {
        self.template_file.as_deref().or_else(|| self.header()?.chat_template())
    }

    /// The object `details`. `context_length` is what one request may use.
    pub fn details(&self, context_length: Option<u64>) -> Value {
        let parameter_size = match self.metadata("general.size_label") {
            Some(Meta::Text(label)) => label,
            _ => "",
        };
        let quantization = match self.metadata("general.file_type") {
            Some(Meta::Number(number)) => FILE_TYPES.split(' ').nth(*number as usize),
            _ => None,
        };
        let mut details = json!({
            "parent_model": "",
            "format": if self.header().is_some() { "gguf" } else { "" },
            "family": self.family(),
            "families": [self.family()],
            "parameter_size": parameter_size,
            "quantization_level": quantization.filter(|name| *name != "-").unwrap_or("unknown"),
        });
        let width = self.header().and_then(|header| header.number("embedding_length"));
        for (key, number) in [("context_length", context_length), ("embedding_length", width)] {
            if let Some(number) = number {
                details[key] = number.into();
            }
        }
        details
    }

    /// What clients may offer their users.
    pub fn capabilities(&self) -> Vec<&'static str> {
        let options = self.entry.effective_options();
        let model = self.files.model.as_ref();
        let Some(abilities) = Abilities::of(&options, model, self.template_file.as_deref()) else {
            return vec!["embedding"];
        };
        let hearing = self.projector().and_then(|own| own.metadata.get("clip.has_audio_encoder"));
        let all = [
            ("completion", true),
            ("tools", abilities.calls_tools),
            ("insert", INFILL_KEYS.iter().any(|key| self.metadata(key).is_some())),
            ("vision", abilities.sees),
            ("audio", hearing == Some(&Meta::Number(1))),
            ("thinking", abilities.reasons),
        ];
        all.into_iter().filter(|(_, has)| *has).map(|(name, _)| name).collect()
    }

    /// The object `model_info`. Clients label a model by `general.basename` and fill its context to
    /// the length that they find here, so both are the section's and not the file's.
    pub fn model_info(&self, context_length: Option<u64>) -> Map<String, Value> {
        let mut info = self.header().map(flat_metadata).unwrap_or_default();
        info.insert("general.architecture".to_owned(), self.family().into());
        info.insert("general.basename".to_owned(), json!(self.entry.section.id));
        if let Some(length) = context_length {
            info.insert(format!("{}.context_length", self.family()), length.into());
        }
        info
    }

    /// The object `projector_info`.
    pub fn projector_info(&self) -> Option<Map<String, Value>> {
        self.projector().map(flat_metadata)
    }
}

fn read_template(path: &str) -> Option<String> {
    // Opening a pipe would block.
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= LARGEST_TEMPLATE)?;
    fs::read_to_string(path).ok()
}

/// A header's metadata without the name and the templates, as Ollama gives it.
fn flat_metadata(header: &Header) -> Map<String, Value> {
    let is_shown = |key: &str| key != "general.name" && !key.starts_with("tokenizer.chat_template");
    let to_json = |value: &Meta| match value {
        Meta::Number(number) => json!(number),
        Meta::Numbers(numbers) => json!(numbers),
        Meta::Text(text) => json!(text),
    };
    let shown = header.metadata.iter().filter(|(key, _)| is_shown(key));
    shown.map(|(key, value)| (key.clone(), to_json(value))).collect()
}
