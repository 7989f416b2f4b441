//! Edits of a JSON file that keep its comments, order and indentation.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::error::MergeError;

/// The JSON that the clients accept: with comments and trailing commas, and no other extension.
const DIALECT: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// An object in the file, which is edited in place.
pub struct Object(CstObject);

/// Lets `change` edit the object at the top of `text`, and returns the new text.
pub fn edit(
    text: &str,
    change: impl FnOnce(Object) -> Result<(), MergeError>,
) -> Result<String, MergeError> {
    let root = CstRootNode::parse(if text.trim().is_empty() { "{}\n" } else { text }, &DIALECT)
        .map_err(|error| MergeError::Syntax("JSON", error.to_string()))?;
    change(Object(root.object_value_or_create().ok_or(MergeError::shape("an object", None))?))?;
    Ok(root.to_string())
}

impl Object {
    /// The object under `key`, which is made if it is absent.
    pub fn object(&self, key: &str) -> Result<Self, MergeError> {
        self.0
            .object_value_or_create(key)
            .map(Self)
            .ok_or(MergeError::shape("an object", Some(key)))
    }

    /// The object under `key`, if there is one.
    pub fn existing_object(&self, key: &str) -> Option<Self> {
        self.0.object_value(key).map(Self)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.0.get(key)?.value()?.as_string_lit()?.decoded_value().ok()
    }

    pub fn set(&self, key: &str, value: impl Into<Value>) {
        let value = input(value.into());
        match self.0.get(key) {
            Some(property) => property.set_value(value),
            None => {
                self.0.append(key, value);
            }
        }
    }

    pub fn set_or_remove(&self, key: &str, value: Option<impl Into<Value>>) {
        match value {
            Some(value) => self.set(key, value),
            None => self.remove(key),
        }
    }

    pub fn remove(&self, key: &str) {
        if let Some(property) = self.0.get(key) {
            property.remove();
        }
    }

    pub fn keys(&self) -> Vec<String> {
        self.0
            .properties()
            .iter()
            .filter_map(|property| property.name()?.decoded_value().ok())
            .collect()
    }
}

/// Converts a value to the editor's own type.
fn input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(is_on) => CstInputValue::Bool(is_on),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields.into_iter().map(|(key, field)| (key, input(field))).collect(),
        ),
    }
}
