//! The options that a request can set in place of the command line.

use std::ops::RangeInclusive;

use serde_json::{Map, Number, Value as Json};

use super::flags::Flag;
use super::options::{Options, Setting};
use super::samplers::is_canonical;

/// A request's fields, by their names in llama-server's own dialect.
pub type Fields = Map<String, Json>;

pub const TEMPLATE_ARGUMENTS: &str = "chat_template_kwargs";
pub const REASONING_BUDGET: &str = "thinking_budget_tokens";
pub const TOKEN_LIMIT: &str = "max_tokens";
const THINKING: &str = "enable_thinking";
const EFFORT: &str = "reasoning_effort";

/// Each option that a request can set, with its field.
const FIELDS: &[(&str, &str)] = &[
    ("adaptive-decay", "adaptive_decay"),
    ("adaptive-target", "adaptive_target"),
    ("chat-template-kwargs", TEMPLATE_ARGUMENTS),
    ("dry-allowed-length", "dry_allowed_length"),
    ("dry-base", "dry_base"),
    ("dry-multiplier", "dry_multiplier"),
    ("dry-penalty-last-n", "dry_penalty_last_n"),
    ("dynatemp-exp", "dynatemp_exponent"),
    ("dynatemp-range", "dynatemp_range"),
    ("frequency-penalty", "frequency_penalty"),
    ("min-p", "min_p"),
    ("mirostat", "mirostat"),
    ("mirostat-ent", "mirostat_tau"),
    ("mirostat-lr", "mirostat_eta"),
    ("n-predict", TOKEN_LIMIT),
    ("presence-penalty", "presence_penalty"),
    ("reasoning", TEMPLATE_ARGUMENTS),
    ("reasoning-budget", REASONING_BUDGET),
    ("reasoning-effort", TEMPLATE_ARGUMENTS),
    ("repeat-last-n", "repeat_last_n"),
    ("repeat-penalty", "repeat_penalty"),
    ("sampler-seq", "samplers"),
    ("samplers", "samplers"),
    ("seed", "seed"),
    ("temp", "temperature"),
    ("top-k", "top_k"),
    ("top-nsigma", "top_n_sigma"),
    ("top-p", "top_p"),
    ("typical", "typical_p"),
    ("xtc-probability", "xtc_probability"),
    ("xtc-threshold", "xtc_threshold"),
];

/// The field of a request that sets the same as `flag`.
pub fn field_of(flag: &Flag) -> Option<&'static str> {
    FIELDS.iter().find(|(key, _)| flag.is(key)).map(|(_, field)| *field)
}

/// Whether a request can ask for the process's value of `field`, so that a value which the process
/// inherits would show through a section's own.
pub fn falls_back_to_process(field: &str) -> bool {
    [TOKEN_LIMIT, REASONING_BUDGET, TEMPLATE_ARGUMENTS, "samplers"].contains(&field)
}

/// Splits `options` into the fields that a request can set, and the rest.
///
/// A value becomes a field only if every engine reads it the same from a request as from its command
/// line. Any other stays in the rest, where the dry run judges it and it keeps the section apart.
pub fn split(options: &Options) -> (Fields, Options) {
    let mut fields = Fields::new();
    let mut left_to_process = Vec::new();
    for setting in options.iter() {
        if let Some(field) = field_of(&setting.flag)
            && add_field(setting, field, &mut fields).is_none()
        {
            left_to_process.push(field);
        }
    }
    // On a command line `--reasoning-preserve` wins over this argument, but not in a request.
    let arguments = fields.get(TEMPLATE_ARGUMENTS);
    if arguments.is_some_and(|arguments| arguments.get("preserve_reasoning").is_some())
        && options.get("reasoning-preserve").is_some()
    {
        left_to_process.push(TEMPLATE_ARGUMENTS);
    }
    let is_no_arguments = |value: &Json| value.as_object().is_some_and(Map::is_empty);
    fields.retain(|field, value| {
        !left_to_process.contains(&field.as_str()) && !is_no_arguments(value)
    });
    let mut rest = options.clone();
    rest.retain(|flag| field_of(flag).is_none_or(|field| left_to_process.contains(&field)));
    (fields, rest)
}

/// Adds a setting to `fields`. `None` if a request cannot express it.
fn add_field(setting: &Setting, field: &str, fields: &mut Fields) -> Option<()> {
    let text = setting.value.text()?;
    let value = match field {
        TEMPLATE_ARGUMENTS => {
            let arguments = fields.entry(field).or_insert_with(|| Map::new().into());
            return add_template_arguments(&setting.flag, text, arguments.as_object_mut()?);
        }
        // -1 is what a process without the option has, so the request needs no field.
        TOKEN_LIMIT | REASONING_BUDGET if text == "-1" => return Some(()),
        // A model's own order of samplers wins over `--sampler-seq`, but not over a request's.
        "samplers" if !setting.flag.is("samplers") => return None,
        "samplers" if text.split(';').all(is_canonical) => text.split(';').collect(),
        "samplers" => return None,
        "seed" if text == "-1" => u32::MAX.into(),
        "seed" => text.parse::<u32>().ok()?.into(),
        "mirostat" => integer(text, 2)?,
        TOKEN_LIMIT | REASONING_BUDGET | "top_k" | "repeat_last_n" | "dry_allowed_length"
        | "dry_penalty_last_n" => integer(text, i32::MAX)?,
        "top_p" | "min_p" | "xtc_probability" | "xtc_threshold" => float(text, 0.0..=1.0)?,
        "temperature" => float(text, 0.0..=f32::MAX)?,
        "repeat_penalty" => float(text, f32::MIN_POSITIVE..=f32::MAX)?,
        "dry_base" => float(text, 1.0..=f32::MAX)?,
        "adaptive_target" => float(text, f32::MIN..=1.0)?,
        "adaptive_decay" => float(text, 0.0..=0.99)?,
        _ => float(text, f32::MIN..=f32::MAX)?,
    };
    fields.insert(field.to_owned(), value);
    Some(())
}

/// Adds a setting to the template's `arguments`. `None` if a request cannot express it.
fn add_template_arguments(flag: &Flag, text: &str, arguments: &mut Fields) -> Option<()> {
    if flag.is("reasoning") {
        let is_on = match text {
            "on" | "enabled" | "true" | "1" => true,
            "off" | "disabled" | "false" | "0" => false,
            "auto" | "-1" => return Some(()),
            _ => return None,
        };
        arguments.insert(THINKING.to_owned(), is_on.into());
    } else if flag.is("reasoning-effort") {
        arguments.remove(EFFORT);
        if text != "default" {
            arguments.insert(EFFORT.to_owned(), text.into());
        }
    } else {
        let own: Fields = serde_json::from_str(text).ok()?;
        if own.values().any(has_ordered_keys) {
            return None;
        }
        arguments.extend(own);
    }
    Some(())
}

/// Whether `value` holds an object with several keys. A template may print those in the order in
/// which they were written, which is lost here.
fn has_ordered_keys(value: &Json) -> bool {
    match value {
        Json::Object(members) => members.len() > 1 || members.values().any(has_ordered_keys),
        Json::Array(items) => items.iter().any(has_ordered_keys),
        _ => false,
    }
}

/// Reads a whole number from 0 to `max`.
fn integer(text: &str, max: i32) -> Option<Json> {
    let number: i32 = text.parse().ok()?;
    (0..=max).contains(&number).then(|| number.into())
}

/// Reads a number within `range`. Outside it the engine clamps or refuses a request's value, but
/// takes a flag's as it is.
fn float(text: &str, range: RangeInclusive<f32>) -> Option<Json> {
    let single: f32 = text.parse().ok()?;
    let double: f64 = text.parse().ok()?;
    // As a flag, a number that is too small for a float is an error.
    let is_representable = single.is_normal() || double == 0.0;
    if !is_representable || !range.contains(&single) || double as f32 != single {
        return None;
    }
    text.parse().ok().or_else(|| Number::from_f64(double)).map(Json::Number)
}
