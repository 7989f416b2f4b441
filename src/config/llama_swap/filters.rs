//! `filters`: what llama-swap changes in each request.

use std::collections::BTreeMap;

use serde_json::Value;

use super::draft::Draft;
use super::node::Field;
use super::reader::Reader;
use super::source::Place;
use crate::base::diagnostic::shorten;
use crate::config::rewrite::{DEFAULT, FORCE};

/// The fields that a filter sets, by their dotted paths.
pub type Parameters = BTreeMap<String, Parameter>;

#[derive(Clone)]
pub struct Parameter {
    value: Value,
    /// Whether its key ends in `?`, and so leaves the client's own value.
    is_default: bool,
    place: Place,
}

#[derive(Default)]
pub struct Filters {
    /// The value for `gateway.strip`.
    strip: Option<(String, Place)>,
    for_all: Parameters,
    /// `setParamsByID`: each name, and what a request for it gets besides.
    pub by_name: Vec<(String, Place, Parameters)>,
}

impl Filters {
    pub fn read(reader: &mut Reader, filters: Option<&Field>) -> Self {
        let mut read = Self::default();
        reader.map(filters);
        let Some(Field { node, .. }) = filters else {
            return read;
        };
        let keys = ["stripParams", "strip_params", "setParams", "setParamsByID"];
        reader.note_other_keys(node, &keys, &[]);
        if let Some(field) = node.get("stripParams").or(node.get("strip_params")) {
            let lists = reader.list(Some(field));
            let mut names: Vec<&str> =
                lists.iter().flat_map(|(list, _)| list.split(',')).map(str::trim).collect();
            names.retain(|name| !name.is_empty() && is_settable(reader, name, field.place));
            read.strip = (!names.is_empty()).then(|| (names.join(", "), field.place));
        }
        read.for_all = parameters(reader, node.get("setParams"));
        for field in reader.map(node.get("setParamsByID")) {
            let name = reader.expand(&field.key, field.place);
            read.by_name.push((name, field.place, parameters(reader, Some(field))));
        }
        read
    }

    /// Adds the keys for a request that gets `own` after the parameters for all.
    pub fn apply(&self, own: &Parameters, draft: &mut Draft) {
        if let Some((names, place)) = &self.strip {
            draft.set("gateway.strip", names, *place);
        }
        let mut all = self.for_all.clone();
        for (path, parameter) in own {
            if !parameter.is_default {
                // A whole object replaces what was set in it.
                let inside = all.range(format!("{path}.")..format!("{path}/"));
                for inner in Vec::from_iter(inside.map(|(inner, _)| inner.clone())) {
                    all.remove(&inner);
                }
                all.remove(path);
            }
            all.entry(path.clone()).or_insert_with(|| parameter.clone());
        }
        for (path, Parameter { value, is_default, place }) in all {
            let prefix = if is_default { DEFAULT } else { FORCE };
            draft.set(&format!("{prefix}{path}"), &value.to_string(), place);
        }
    }
}

fn parameters(reader: &mut Reader, map: Option<&Field>) -> Parameters {
    let mut parameters = Parameters::new();
    for Field { key, place, node } in reader.map(map) {
        let path = key.strip_suffix('?').unwrap_or(key);
        let is_default = path != key;
        let is_overruled = is_default && parameters.contains_key(path);
        if is_settable(reader, path, *place) && !is_overruled {
            let parameter = Parameter { value: reader.json(node), is_default, place: *place };
            parameters.insert(path.to_owned(), parameter);
        }
    }
    parameters
}

/// Whether a filter can change the field at `path`. If not, that is noted.
fn is_settable(reader: &mut Reader, path: &str, place: Place) -> bool {
    let is_name_letter = |letter: char| letter.is_alphanumeric() || "-_".contains(letter);
    let is_name = |name: &str| !name.is_empty() && name.chars().all(is_name_letter);
    let hint = if path == "model" {
        "no filter changes it, in llama-swap either; `useModelName` does"
    } else if !path.split('.').all(is_name) {
        "write `top_p`, or `a.b` for a field in an object"
    } else {
        return true;
    };
    reader.warn(place, format!("the filter for `{}` is left out", shorten(path)), hint);
    false
}
