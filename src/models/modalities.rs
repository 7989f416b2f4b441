//! What a model takes and gives, as far as its files tell before it is loaded.

use serde::Serialize;

use crate::estimate::Model;
use crate::gguf::Meta;

/// The `architecture` of an entry in `/models`.
#[derive(Clone, Debug, Serialize)]
pub struct Modalities {
    input_modalities: Vec<&'static str>,
    output_modalities: Vec<&'static str>,
}

impl Modalities {
    /// The modalities of a plain language model.
    pub fn text_only() -> Self {
        Self { input_modalities: vec!["text"], output_modalities: vec!["text"] }
    }

    /// Reads them from the headers of a model and its projector.
    pub fn of(model: &Model) -> Self {
        let projector_has = |part: &str| {
            let key = format!("clip.has_{part}_encoder");
            let value = model.projector.as_ref().and_then(|header| header.metadata.get(&key));
            matches!(value, Some(Meta::Number(1..)))
        };
        let mut input_modalities = vec!["text"];
        if projector_has("vision") {
            input_modalities.push("image");
        }
        if projector_has("audio") {
            input_modalities.push("audio");
        }
        let generates_audio = projector_has("gen_audio");
        let mut output_modalities = match model.header.parameter("decision.type") {
            Some(Meta::Text(kind)) if kind == "granite-switch" => vec!["text", "decisions"],
            Some(_) => vec!["decisions"],
            None if generates_audio && model.header.chat_template().is_none() => vec![],
            None => vec!["text"],
        };
        if generates_audio {
            output_modalities.push("audio");
        }
        Self { input_modalities, output_modalities }
    }
}
