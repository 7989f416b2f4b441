//! A section on a process that it shares: its values go into the request, where the engine would
//! otherwise have taken them from its command line.
//!
//! The body is not copied. The result is a list of its slices, with the new values between them.

#[cfg(test)]
mod tests;

use std::ops::Range;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::api::dialect::Dialect;
use crate::api::request::json_text;
use crate::api::request::object::Object;
use crate::api::request::route::Route;
use crate::llama::request_defaults::{Fields, REASONING_BUDGET, TEMPLATE_ARGUMENTS, TOKEN_LIMIT};

/// The engine drops any other of the fields at the top of a request in Anthropic's dialect.
const PASSED_BY_ANTHROPIC: [&str; 5] =
    ["temperature", "top_p", "top_k", TEMPLATE_ARGUMENTS, TOKEN_LIMIT];
/// In the Responses and Anthropic dialects, newer engines lay this object over the request.
const EXTRA: &str = "extra_params";
const RESPONSES_LIMIT: &str = "max_output_tokens";
/// Keys that bear on a default without being its own.
const RELATED_KEYS: [&str; 7] = [
    EXTRA,
    RESPONSES_LIMIT,
    "n_predict",
    "max_completion_tokens",
    "thinking",
    "reasoning_budget_tokens",
    "reasoning_budget_start_tag",
];

/// A section's values, and the request that is to carry them.
pub struct Defaults {
    pub fields: Fields,
    /// See [`crate::catalog::variants::Variant::has_strict_fields`].
    pub has_strict_fields: bool,
    pub route: Route,
    pub dialect: Dialect,
}

/// Only the section's own process would answer this request as the section must.
#[derive(Debug, PartialEq)]
pub struct NeedsOwnProcess;

type Outcome<T = ()> = Result<T, NeedsOwnProcess>;

impl Defaults {
    /// The pieces of `body` with the defaults in it. The client's own values win.
    pub fn apply(mut self, body: &Bytes) -> Outcome<Vec<Bytes>> {
        self.keep_what_the_route_reads()?;
        let Some(text) = json_text(body).filter(|text| text.trim_start().starts_with('{')) else {
            return Ok(vec![body.clone()]);
        };
        if self.fields.is_empty() {
            return Ok(vec![body.clone()]);
        }
        let keys: Vec<&str> = self.fields.keys().map(String::as_str).chain(RELATED_KEYS).collect();
        let request = Object::read(text, &keys).map_err(|_| NeedsOwnProcess)?;
        let extra = object_at(&request, EXTRA, &keys);
        let mut editor = Editor { defaults: &self, body, edits: Vec::new() };
        let mut extra_defaults = Fields::new();
        for (field, default) in &self.fields {
            if self.dialect != Dialect::Anthropic || PASSED_BY_ANTHROPIC.contains(&field.as_str()) {
                editor.fill_in(&request, field, default)?;
            } else if field == REASONING_BUDGET {
                editor.fill_in_thinking(&request, default)?;
            } else if self.has_strict_fields {
                extra_defaults.insert(field.clone(), default.clone());
            } else {
                return Err(NeedsOwnProcess);
            }
            if let Some(extra) = &extra
                && self.dialect != Dialect::OpenAi
            {
                editor.replace_unset(extra, field, default)?;
            }
        }
        match &extra {
            Some(extra) => editor.add_missing(extra, &extra_defaults),
            None if extra_defaults.is_empty() => {}
            None => editor.set(&request, EXTRA, &Value::Object(extra_defaults)),
        }
        Ok(editor.pieces())
    }

    fn keep_what_the_route_reads(&mut self) -> Outcome {
        match self.route {
            Route::Chat | Route::Completion => {}
            // The process's own limit decides how much of the extra context goes into the prompt.
            Route::Infill if self.fields.contains_key(TOKEN_LIMIT) => return Err(NeedsOwnProcess),
            Route::Infill => {}
            Route::Template => self.fields.retain(|field, _| field == TEMPLATE_ARGUMENTS),
            // These sample with the process's values, and take only some from a request.
            Route::Transcription | Route::Speech | Route::Realtime | Route::Decision
                if !self.fields.is_empty() =>
            {
                return Err(NeedsOwnProcess);
            }
            _ => self.fields.clear(),
        }
        Ok(())
    }
}

/// The member `key` of `parent`, if it is an object.
fn object_at<'a>(parent: &Object<'a>, key: &str, wanted: &[&str]) -> Option<Object<'a>> {
    Object::read(parent.get(key).filter(|value| value.starts_with('{'))?, wanted).ok()
}

/// The keys that the engine prefers to `field`, and `field`.
fn names_of(field: &str) -> Vec<&str> {
    match field {
        TOKEN_LIMIT => vec!["n_predict", "max_completion_tokens", RESPONSES_LIMIT, TOKEN_LIMIT],
        REASONING_BUDGET => vec!["reasoning_budget_tokens", REASONING_BUDGET],
        _ => vec![field],
    }
}

/// Whether the engine takes `number` to mean the value on its command line.
fn asks_for_default(field: &str, number: f64) -> bool {
    match field {
        TOKEN_LIMIT | REASONING_BUDGET => number.trunc() == -1.0,
        "dry_base" => (number as f32) < 1.0,
        _ => false,
    }
}

/// Collects changes to a body.
struct Editor<'a> {
    defaults: &'a Defaults,
    body: &'a Bytes,
    /// A range of the body, and what takes its place.
    edits: Vec<(Range<usize>, String)>,
}

impl Editor<'_> {
    /// Puts `default` where the request has no value of its own.
    fn fill_in(&mut self, request: &Object, field: &str, default: &Value) -> Outcome {
        // Without `max_tokens`, Anthropic's dialect has a limit of its own.
        let is_ignored = field == TOKEN_LIMIT && self.defaults.dialect == Dialect::Anthropic;
        if request.raw(field).is_none() && !is_ignored {
            self.set(request, field, default);
        }
        self.replace_unset(request, field, default)
    }

    /// Replaces each value of `field` that leaves the choice to the engine, such as `null` or -1.
    fn replace_unset(&mut self, object: &Object, field: &str, default: &Value) -> Outcome {
        // With tags of the client's own, the engine finds the budget under another name.
        if field == REASONING_BUDGET && object.get("reasoning_budget_start_tag").is_some() {
            return Err(NeedsOwnProcess);
        }
        for key in names_of(field) {
            let Some(own) = object.raw(key) else {
                continue;
            };
            let number = object.scalar::<f64>(key);
            if field == "samplers" {
                if own.starts_with(['[', '"']) {
                    continue;
                }
                // Older engines go back to their built-in order, whatever the command line says.
                if !self.defaults.has_strict_fields {
                    return Err(NeedsOwnProcess);
                }
                self.set(object, key, default);
            } else if own == "null" {
                // A `null` under a preferred name lets the next name count.
                if key == field || key == RESPONSES_LIMIT {
                    self.set(object, key, default);
                }
            } else if let Value::Object(arguments) = default {
                self.merge_arguments(object, arguments)?;
            } else if number.is_some_and(|number| asks_for_default(field, number)) {
                self.set(object, key, default);
            } else if !self.overrides_command_line(field, number.is_some()) {
                return Err(NeedsOwnProcess);
            }
        }
        Ok(())
    }

    /// Whether the command line is sure to have no say once the client has given a value.
    fn overrides_command_line(&self, field: &str, is_number: bool) -> bool {
        let is_strict = self.defaults.has_strict_fields;
        if field == REASONING_BUDGET {
            return is_strict && is_number;
        }
        is_strict || is_number
    }

    /// Adds the template's arguments that the client's own lack.
    fn merge_arguments(&mut self, parent: &Object, defaults: &Fields) -> Outcome {
        let keys: Vec<&str> = defaults.keys().map(String::as_str).collect();
        let own = object_at(parent, TEMPLATE_ARGUMENTS, &keys).ok_or(NeedsOwnProcess)?;
        // Anything but a boolean or a string leaves the choice to the process's `--reasoning`.
        if own.raw("enable_thinking").is_some_and(|value| !value.starts_with(['t', 'f', '"'])) {
            return Err(NeedsOwnProcess);
        }
        self.add_missing(&own, defaults);
        Ok(())
    }

    /// In Anthropic's dialect the engine reads a budget only where thinking is `enabled`, and
    /// ignores any other type.
    fn fill_in_thinking(&mut self, request: &Object, budget: &Value) -> Outcome {
        if let Some(own) = object_at(request, "thinking", &["type", "budget_tokens"])
            && own.scalar::<String>("type").as_deref() == Some("enabled")
            && !own.scalar("budget_tokens").is_some_and(|it| asks_for_default(REASONING_BUDGET, it))
        {
            return if self.defaults.has_strict_fields { Ok(()) } else { Err(NeedsOwnProcess) };
        }
        self.set(request, "thinking", &json!({"type": "enabled", "budget_tokens": budget}));
        Ok(())
    }

    fn add_missing(&mut self, object: &Object, members: &Fields) {
        for (key, value) in members {
            if object.raw(key).is_none() {
                self.set(object, key, value);
            }
        }
    }

    /// Replaces the value of `key`, or adds the member at the object's end.
    fn set(&mut self, object: &Object, key: &str, value: &Value) {
        if let Some(own) = object.raw(key) {
            self.edits.push((self.range_of(own), value.to_string()));
            return;
        }
        let brace = self.range_of(object.text).end - 1;
        let is_first = object.is_empty && self.edits.iter().all(|(range, _)| range.start != brace);
        let comma = if is_first { "" } else { "," };
        self.edits.push((brace..brace, format!("{comma}{}:{value}", json!(key))));
    }

    /// Where in the body a slice of it lies.
    fn range_of(&self, slice: &str) -> Range<usize> {
        let start = slice.as_ptr().addr() - self.body.as_ptr().addr();
        start..start + slice.len()
    }

    fn pieces(mut self) -> Vec<Bytes> {
        self.edits.sort_by_key(|(range, _)| range.start);
        let mut pieces = Vec::new();
        let mut done = 0;
        for (range, text) in self.edits {
            pieces.extend([self.body.slice(done..range.start), text.into()]);
            done = range.end;
        }
        pieces.push(self.body.slice(done..));
        pieces
    }
}
