//! Putting a section's defaults into a request, for a section that shares its process with others.
//!
//! The shared process has another section's values on its command line, so this one's must come
//! with each request. The body is not copied: the result is a list of its slices, with the new
//! values between them.

#[cfg(test)]
mod tests;

use std::ops::Range;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::api::dialect::llama_server::{EXTRA_PARAMS, REASONING_START_TAG, asks_for_default};
use crate::api::dialect::shared::FieldPlace;
use crate::api::dialect::{Dialect, KEYS_RELATED_TO_DEFAULTS, anthropic, names_of, responses};
use crate::api::request::object::{Object, json_text};
use crate::api::request::route::Route;
use crate::llama::request_defaults::{Fields, REASONING_BUDGET, TEMPLATE_ARGUMENTS, TOKEN_LIMIT};

/// A section's values, and the request that is to carry them.
pub struct Defaults {
    /// The values, by their keys in a request.
    pub fields: Fields,
    /// See [`crate::catalog::variants::Variant::has_strict_fields`].
    pub has_strict_fields: bool,
    pub route: Route,
    pub dialect: Dialect,
}

/// The error for a request that cannot carry the defaults. Only the section's own process would
/// answer it as the section must.
#[derive(Debug, PartialEq)]
pub struct NeedsOwnProcess;

type EditResult<T = ()> = Result<T, NeedsOwnProcess>;

impl Defaults {
    /// The pieces of `body` with the defaults in it. The client's own values win.
    pub fn apply(mut self, body: &Bytes) -> EditResult<Vec<Bytes>> {
        self.keep_what_the_route_reads()?;
        let Some(text) = json_text(body).filter(|text| text.trim_start().starts_with('{')) else {
            return Ok(vec![body.clone()]);
        };
        if self.fields.is_empty() {
            return Ok(vec![body.clone()]);
        }
        let keys: Vec<&str> =
            self.fields.keys().map(String::as_str).chain(KEYS_RELATED_TO_DEFAULTS).collect();
        let request = Object::read(text, &keys).map_err(|_| NeedsOwnProcess)?;
        let extra = request.object(EXTRA_PARAMS, &keys);
        let mut editor = BodyEditor { defaults: &self, body, edits: Vec::new() };
        let mut extra_defaults = Fields::new();
        for (field, default) in &self.fields {
            match self.dialect.place_of(field) {
                FieldPlace::TopLevel => editor.fill_in(&request, field, default)?,
                FieldPlace::Thinking => editor.fill_in_thinking(&request, default)?,
                FieldPlace::ExtraParams if self.has_strict_fields => {
                    extra_defaults.insert(field.clone(), default.clone());
                }
                FieldPlace::ExtraParams => return Err(NeedsOwnProcess),
            }
            if let Some(extra) = &extra
                && self.dialect.reads_extra_params()
            {
                editor.replace_unset(extra, field, default)?;
            }
        }
        match &extra {
            Some(extra) => editor.add_missing(extra, &extra_defaults),
            None if extra_defaults.is_empty() => {}
            None => editor.set(&request, EXTRA_PARAMS, &Value::Object(extra_defaults)),
        }
        Ok(editor.pieces())
    }

    /// Drops the defaults that this route ignores.
    fn keep_what_the_route_reads(&mut self) -> EditResult {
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

/// Collects changes to a body.
struct BodyEditor<'a> {
    defaults: &'a Defaults,
    body: &'a Bytes,
    /// A range of the body, and what takes its place.
    edits: Vec<(Range<usize>, String)>,
}

impl BodyEditor<'_> {
    /// Puts `default` where the request has no value of its own.
    fn fill_in(&mut self, request: &Object, field: &str, default: &Value) -> EditResult {
        if request.raw(field).is_none() && self.defaults.dialect.has_command_line_default(field) {
            self.set(request, field, default);
        }
        self.replace_unset(request, field, default)
    }

    /// Replaces each value of `field` that leaves the choice to the engine, such as `null` or -1.
    fn replace_unset(&mut self, object: &Object, field: &str, default: &Value) -> EditResult {
        // With tags of the client's own, the engine finds the budget under another name.
        if field == REASONING_BUDGET && object.get(REASONING_START_TAG).is_some() {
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
                if key == field || key == responses::TOKEN_LIMIT {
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
    fn merge_arguments(&mut self, parent: &Object, defaults: &Fields) -> EditResult {
        let keys: Vec<&str> = defaults.keys().map(String::as_str).collect();
        let own = parent.object(TEMPLATE_ARGUMENTS, &keys).ok_or(NeedsOwnProcess)?;
        // Anything but a boolean or a string leaves the choice to the process's `--reasoning`.
        if own.raw("enable_thinking").is_some_and(|value| !value.starts_with(['t', 'f', '"'])) {
            return Err(NeedsOwnProcess);
        }
        self.add_missing(&own, defaults);
        Ok(())
    }

    /// Puts `budget` into Anthropic's `thinking` object, unless the request has a budget of its own.
    fn fill_in_thinking(&mut self, request: &Object, budget: &Value) -> EditResult {
        if !anthropic::sets_thinking_budget(request) {
            self.set(request, anthropic::THINKING, &anthropic::thinking_with(budget));
        } else if !self.defaults.has_strict_fields {
            // An older engine prefers the budget on its command line to the client's.
            return Err(NeedsOwnProcess);
        }
        Ok(())
    }

    /// Adds those of `members` that `object` does not have.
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

    /// The body with the edits made.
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
