//! The nodes of a YAML tree, and the merging of several files' trees.

use std::collections::HashMap;

use yaml_rust2::Yaml;
use yaml_rust2::scanner::TScalarStyle;

use super::source::{Passage, Place};

/// The maps in which two files may not both have a name.
const NAMED: [&str; 5] = ["models", "groups", "peers", "profiles", "selectors"];

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Place,
    /// The line in which whatever follows it starts.
    pub next_line: usize,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Its text is as it was written, also for a number.
    Scalar {
        text: String,
        style: TScalarStyle,
    },
    List(Vec<Node>),
    Map(Vec<Field>),
}

/// One key of a map, and its value.
#[derive(Clone, Debug)]
pub struct Field {
    pub key: String,
    /// Where the key stands.
    pub place: Place,
    pub node: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.plain_text(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// The text of a scalar that is not null.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// The text of a scalar without quotes, which may stand for a number or a truth value.
    pub fn plain_text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, style: TScalarStyle::Plain } => Some(text),
            _ => None,
        }
    }

    /// Whether it is a `|` block, which keeps its line breaks.
    pub fn is_literal_block(&self) -> bool {
        matches!(self.value, Value::Scalar { style: TScalarStyle::Literal, .. })
    }

    /// The items of a list. Any other value but null counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// The fields of a map. Any other value has none.
    pub fn fields(&self) -> &[Field] {
        match &self.value {
            Value::Map(fields) => fields,
            _ => &[],
        }
    }

    /// The field called `key`, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.key == key && !field.node.is_null())
    }

    /// The field at the end of a way through several maps.
    pub fn find(&self, path: &[&str]) -> Option<&Field> {
        let (last, parents) = path.split_last()?;
        parents.iter().try_fold(self, |node, key| Some(&node.get(key)?.node))?.get(last)
    }

    /// The lines in which it is written.
    pub fn passage(&self) -> Passage {
        let first = self.place.span.line;
        Passage { file: self.place.file, lines: first..self.next_line.max(first + 1) }
    }

    /// Adds a later file's value, as `-config-dir` does: maps merge, and lists append. Each field
    /// that cannot be merged goes to `conflicts`, and the earlier one stays.
    pub fn merge(&mut self, later: Field, conflicts: &mut Vec<Field>) {
        if self.is_null() {
            *self = later.node;
            return;
        }
        match (&mut self.value, later.node.value) {
            (Value::List(items), Value::List(more)) => items.extend(more),
            (Value::Map(fields), Value::Map(more)) => {
                let indices: HashMap<String, usize> =
                    fields.iter().map(|field| field.key.clone()).zip(0..).collect();
                for field in more {
                    match indices.get(&field.key) {
                        None => fields.push(field),
                        Some(_) if NAMED.contains(&later.key.as_str()) => conflicts.push(field),
                        Some(&index) => fields[index].node.merge(field, conflicts),
                    }
                }
            }
            (_, value) => {
                let later = Field { node: Node { value, ..later.node }, ..later };
                let is_same = self.text().is_some() && self.text() == later.node.text();
                if !is_same && !later.node.is_null() {
                    conflicts.push(later);
                }
            }
        }
    }
}

/// What a scalar without quotes stands for. Go's YAML allows `_` between digits.
pub fn typed(text: &str) -> serde_json::Value {
    let is_number = text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first));
    let bare = if is_number { text.replace('_', "") } else { text.to_owned() };
    match Yaml::from_str(&bare) {
        Yaml::Null => serde_json::Value::Null,
        Yaml::Boolean(truth) => truth.into(),
        Yaml::Integer(number) => number.into(),
        real => match real.as_f64() {
            Some(number) if is_number && number.is_finite() => number.into(),
            _ => text.into(),
        },
    }
}
