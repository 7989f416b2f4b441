//! The keys that change a request before it goes to the server.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::diagnostic::{Diagnostic, shorten};

/// What a key starts with that sets a field whatever the client sent.
pub const FORCE: &str = "gateway.force.";
/// What a key starts with that sets a field if the client sent none.
pub const DEFAULT: &str = "gateway.default.";

/// The way to a field of a JSON object: `a.b` is `["a", "b"]`. It is never empty.
pub type FieldPath = Vec<String>;

/// The changes to each of a section's requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rewrite {
    /// The name that the server knows the model by.
    pub model: Option<String>,
    /// The fields to remove.
    pub strip: Vec<FieldPath>,
    /// The fields to set. In this order an object comes before the fields in it.
    pub force: BTreeMap<FieldPath, Value>,
    /// The fields to set where the request lacks them.
    pub default: BTreeMap<FieldPath, Value>,
}

impl Rewrite {
    /// Reads the value of `gateway.strip`.
    pub fn set_strip(&mut self, list: &str) -> Result<(), Diagnostic> {
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        self.strip = names.map(field_path).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Reads a key that starts with [`FORCE`] or [`DEFAULT`]. What is not JSON is a string.
    pub fn set_field(&mut self, key: &str, text: Option<&str>) -> Result<(), Diagnostic> {
        let (fields, name) = match key.strip_prefix(FORCE) {
            Some(name) => (&mut self.force, name),
            None => (&mut self.default, key.strip_prefix(DEFAULT).unwrap_or_default()),
        };
        let path = field_path(name)?;
        let Some(text) = text else {
            let hint = format!("write `{} = VALUE`, in JSON or as a plain word", shorten(key));
            return Err(Diagnostic::error(format!("`{}` has no value", shorten(key)), hint));
        };
        fields.insert(path, serde_json::from_str(text).unwrap_or_else(|_| text.into()));
        Ok(())
    }
}

/// Returns a key that names a field with its prefix in lower case. The field keeps its spelling.
pub fn field_key(written: &str) -> Option<String> {
    [FORCE, DEFAULT].into_iter().find_map(|prefix| {
        let (start, field) = written.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then(|| format!("{prefix}{field}"))
    })
}

fn field_path(name: &str) -> Result<FieldPath, Diagnostic> {
    if name == "model" {
        let hint = "write `gateway.model = NAME` for the name that the server wants";
        return Err(Diagnostic::error("the field `model` cannot be changed this way", hint));
    }
    let path: FieldPath = name.split('.').map(str::to_owned).collect();
    if path.iter().any(|part| part.is_empty() || part.contains(char::is_whitespace)) {
        let hint = "write `top_p`, or `a.b` for a field in an object, with commas between several";
        return Err(Diagnostic::error(format!("`{}` names no field", shorten(name)), hint));
    }
    Ok(path)
}
