//! What steers an answer: `options`, `format`, `think` and `logprobs`.
//!
//! Only what the client has set is sent, so the rest is the section's. Options that are not listed
//! here are ignored. Those of a load are among them, such as `num_ctx`: the preset decides that.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::request::{BodyWriter, Fields, bad_field};
use crate::base::error::Error;
use crate::config::server::ServerKind;
use crate::llama::request_defaults::{TEMPLATE_ARGUMENTS, TOKEN_LIMIT};

/// The keys of a request that this file reads.
pub const KEYS: [&str; 5] = ["options", "format", "think", "logprobs", "top_logprobs"];

/// The options that are fractions. llama-server has the same names for them.
pub const FRACTIONS: [&str; 9] = [
    "temperature",
    "top_p",
    "min_p",
    "typical_p",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
    "mirostat_tau",
    "mirostat_eta",
];
/// The options that are whole numbers, each with llama-server's name for it.
pub const INTEGERS: [(&str, &str); 6] = [
    ("num_predict", TOKEN_LIMIT),
    ("num_keep", "n_keep"),
    ("top_k", "top_k"),
    ("seed", "seed"),
    ("repeat_last_n", "repeat_last_n"),
    ("mirostat", "mirostat"),
];

/// What `repeat_last_n = -1` comes to. It means Ollama's whole context, and newer engines refuse it.
const WHOLE_CONTEXT: i64 = 4096;
const MOST_TOP_LOGPROBS: usize = 20;

/// Adds the sampling options.
pub fn add_sampling(request: &Fields, body: &mut BodyWriter) -> Result<(), Error> {
    let keys = [&FRACTIONS[..], &INTEGERS.map(|(key, _)| key), &["stop"]].concat();
    let Some(options) = request.object("options", &keys)? else {
        return Ok(());
    };
    for key in FRACTIONS {
        if let Some(number) = options.get::<f64>(key)? {
            body.add(key, &number);
        }
    }
    for (key, field) in INTEGERS {
        // Some clients write every number with a fraction.
        let Some(number) = options.get::<f64>(key)?.map(|number| number as i64) else {
            continue;
        };
        match key {
            // No limit, and a random seed. OpenAI's API says both by leaving the field out.
            "num_predict" | "seed" if number < 0 => {}
            "repeat_last_n" if number < 0 => body.add(field, &WHOLE_CONTEXT),
            _ => body.add(field, &number),
        }
    }
    if let Some(stop) = options.get::<&RawValue>("stop")? {
        if !stop.get().starts_with(['[', '"']) {
            return Err(bad_field("stop", "it is not a list of strings"));
        }
        body.add("stop", &stop);
    }
    Ok(())
}

/// What the answer must be.
pub enum Format<'a> {
    AnyObject,
    Schema(&'a RawValue),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct SchemaFormat<'a> {
    json_schema: NamedSchema<'a>,
}

#[derive(Serialize)]
struct NamedSchema<'a> {
    name: &'static str,
    schema: &'a RawValue,
}

impl<'a> Format<'a> {
    /// Reads `format`. `None` for free text.
    pub fn of(request: &Fields<'a>) -> Result<Option<Self>, Error> {
        let Some(format) = request.get::<&RawValue>("format")? else {
            return Ok(None);
        };
        match format.get() {
            "\"\"" => Ok(None),
            "\"json\"" => Ok(Some(Self::AnyObject)),
            schema if schema.starts_with('{') => Ok(Some(Self::Schema(format))),
            _ => Err(bad_field("format", "it is neither \"json\" nor a JSON schema")),
        }
    }

    /// OpenAI's completions have no formats, so this is in llama-server's own terms.
    pub fn add_to_completion(self, body: &mut BodyWriter) {
        match self {
            Self::AnyObject => body.add("json_schema", &json!({"type": "object"})),
            Self::Schema(schema) => body.add("json_schema", &schema),
        }
    }
}

/// Has a chat's answer follow `schema`.
pub fn add_schema(schema: &RawValue, body: &mut BodyWriter) {
    let json_schema = NamedSchema { name: "schema", schema };
    body.add("response_format", &SchemaFormat { json_schema });
}

/// Has a chat's answer be any JSON object. Some builds of llama-server write free text unless they
/// get a schema too, which a hosted API would refuse.
pub fn add_any_object(server: ServerKind, body: &mut BodyWriter) {
    let mut format = json!({"type": "json_object"});
    if server == ServerKind::Llama {
        format["schema"] = json!({"type": "object"});
    }
    body.add("response_format", &format);
}

/// Adds `think`, which is a switch or a level of effort.
pub fn add_thinking(request: &Fields, body: &mut BodyWriter) -> Result<(), Error> {
    let Some(think) = request.get::<&RawValue>("think")? else {
        return Ok(());
    };
    let arguments = match think.get().trim_matches('"') {
        switch @ ("true" | "false") => json!({"enable_thinking": switch == "true"}),
        level @ ("low" | "medium" | "high" | "max") => {
            json!({"enable_thinking": true, "reasoning_effort": level})
        }
        _ => {
            return Err(bad_field("think", "it is none of true, false, low, medium, high and max"));
        }
    };
    body.add(TEMPLATE_ARGUMENTS, &arguments);
    Ok(())
}

/// How many alternatives the client wants beside each token's log probability. `None` if it wants
/// no probabilities.
pub fn top_logprobs(request: &Fields) -> Result<Option<usize>, Error> {
    let count = request.get("top_logprobs")?.unwrap_or(0);
    if count > MOST_TOP_LOGPROBS {
        return Err(bad_field("top_logprobs", format!("it is over {MOST_TOP_LOGPROBS}")));
    }
    Ok((request.get("logprobs")? == Some(true)).then_some(count))
}
