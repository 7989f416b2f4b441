//! Edits of a YAML file by whole lines, so that its comments stay.
//!
//! An edit counts only if a parser finds in the result exactly the change that was meant.

use std::collections::HashMap;
use std::ops::Range;

use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, Yaml, YamlLoader};

use super::error::MergeError;

/// Quotes any text for YAML, in which a JSON string is a string too.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A YAML file that is being edited.
pub struct Document {
    lines: Vec<String>,
    newline: &'static str,
    /// What the lines are meant to say.
    tree: Yaml,
}

/// Whether the loader can take `text` in bounded memory. It recurses for each level and copies
/// what each alias names, both without a limit of its own.
fn is_loadable(text: &str) -> bool {
    const DEEPEST: usize = 64;
    const NODE_BYTES: usize = 64;
    const MOST_COPIED_BYTES: usize = 4 << 20;
    let mut parser = Parser::new_from_str(text);
    // Each list or map that has not ended yet: its anchor, and `bytes` at its start.
    let mut open = Vec::new();
    // The size of what each anchor names.
    let mut anchored = HashMap::new();
    let mut bytes = 0;
    let mut copied = 0;
    while open.len() <= DEEPEST && copied <= MOST_COPIED_BYTES {
        match parser.next_token().map(|(event, _)| event) {
            // The loader reports the error.
            Ok(Event::StreamEnd) | Err(_) => return true,
            Ok(Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _)) => {
                open.push((anchor, bytes));
                bytes += NODE_BYTES;
            }
            Ok(Event::SequenceEnd | Event::MappingEnd) => {
                anchored.extend(open.pop().map(|(anchor, start)| (anchor, bytes - start)));
            }
            Ok(Event::Scalar(value, _, anchor, _)) => {
                anchored.insert(anchor, NODE_BYTES + value.len());
                bytes += NODE_BYTES + value.len();
            }
            Ok(Event::Alias(anchor)) => {
                let size = anchored.get(&anchor).unwrap_or(&NODE_BYTES);
                bytes += size;
                copied += size;
            }
            Ok(_) => {}
        }
    }
    false
}

fn parse(text: &str) -> Result<Yaml, MergeError> {
    if !is_loadable(text) {
        return Err(MergeError::Layout);
    }
    let mut documents = YamlLoader::load_from_str(text)
        .map_err(|error| MergeError::Syntax("YAML", error.to_string()))?;
    match (documents.pop(), documents.is_empty()) {
        (None | Some(Yaml::BadValue), true) => Ok(Yaml::Null),
        (Some(tree), true) => Ok(tree),
        _ => Err(MergeError::Layout),
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn has_content(line: &str) -> bool {
    !matches!(line.trim_start().chars().next(), None | Some('#'))
}

fn starts_item(line: &str) -> bool {
    line.split_whitespace().next() == Some("-")
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, MergeError> {
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        Ok(Self { lines: text.lines().map(str::to_owned).collect(), newline, tree: parse(text)? })
    }

    /// Returns the new text, if it says exactly what was meant.
    pub fn finish(self) -> Result<String, MergeError> {
        let text: String = self.lines.iter().flat_map(|line| [line, self.newline]).collect();
        if parse(&text) == Ok(self.tree) { Ok(text) } else { Err(MergeError::Layout) }
    }

    pub fn get(&self, key: &str) -> Option<&Yaml> {
        Some(&self.tree[key]).filter(|value| !value.is_badvalue())
    }

    /// Sets a key at the top. `value` is one line of YAML.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), MergeError> {
        *self.value_mut(key)? = parse(value)?;
        let end = self.lines.len();
        let old = self.lines_of(key).unwrap_or(end..end);
        self.lines.splice(old, [format!("{key}: {value}")]);
        Ok(())
    }

    pub fn remove(&mut self, key: &str) {
        self.lines.drain(self.lines_of(key).unwrap_or_default());
        if let Some(map) = self.tree.as_mut_hash() {
            map.remove(&Yaml::String(key.to_owned()));
        }
    }

    /// In the list under `key`, or at the top, puts the list `new` in place of the items that are ours.
    pub fn replace_items(
        &mut self,
        key: Option<&str>,
        is_ours: fn(&Yaml) -> bool,
        new: &str,
    ) -> Result<(), MergeError> {
        let list = match key {
            Some(key) => self.value_mut(key)?,
            None => &mut self.tree,
        };
        let old = match list {
            Yaml::Null => Vec::new(),
            Yaml::Array(items) => std::mem::take(items),
            _ => return Err(MergeError::shape("a list", key)),
        };
        let first = old.iter().position(is_ours).unwrap_or(old.len());
        let mut items: Vec<Yaml> = old.iter().filter(|item| !is_ours(item)).cloned().collect();
        items.splice(first..first, parse(new)?);
        *list = Yaml::Array(items);

        // Now the same change in the lines.
        let span = self.open_list(key);
        let dashes = span.clone().filter(|at| starts_item(&self.lines[*at]));
        let depth = dashes.clone().map(|at| indent(&self.lines[at])).min();
        let starts: Vec<usize> =
            dashes.filter(|at| Some(indent(&self.lines[*at])) == depth).collect();
        let ends = starts.iter().skip(1).chain([&span.end]);
        let spans: Vec<_> =
            starts.iter().zip(ends).map(|(start, end)| self.trimmed(*start..*end)).collect();
        let place = spans.get(first).map_or(span.end, |span| span.start);
        for (span, _) in spans.into_iter().zip(&old).rev().filter(|(_, item)| is_ours(item)) {
            self.lines.drain(span);
        }
        let margin = " ".repeat(depth.unwrap_or(if key.is_some() { 2 } else { 0 }));
        self.lines.splice(place..place, new.lines().map(|line| format!("{margin}{line}")));
        Ok(())
    }

    /// The lines of a list, which is made if it is absent, and opened if it is `[]`.
    fn open_list(&mut self, key: Option<&str>) -> Range<usize> {
        let Some(key) = key else {
            self.lines.retain(|line| line.trim_end() != "[]");
            return 0..self.lines.len();
        };
        let span = self.lines_of(key).unwrap_or_else(|| {
            self.lines.push(format!("{key}:"));
            self.lines.len() - 1..self.lines.len()
        });
        self.lines[span.start] = self.lines[span.start].replacen(": []", ":", 1);
        span
    }

    fn value_mut(&mut self, key: &str) -> Result<&mut Yaml, MergeError> {
        if self.tree.is_null() {
            self.tree = Yaml::Hash(Default::default());
        }
        let key = Yaml::String(key.to_owned());
        let map = self.tree.as_mut_hash().ok_or(MergeError::shape("keys and values", None))?;
        // `entry` would move a key that is there to the end.
        if !map.contains_key(&key) {
            map.insert(key.clone(), Yaml::Null);
        }
        map.get_mut(&key).ok_or(MergeError::Layout)
    }

    /// The lines of a key at the top, with its value.
    fn lines_of(&self, key: &str) -> Option<Range<usize>> {
        let names_key =
            |line: &String| line.split_once(':').is_some_and(|(name, _)| name.trim_end() == key);
        let start = self.lines.iter().position(names_key)?;
        let is_key = |line: &str| has_content(line) && indent(line) == 0 && !starts_item(line);
        let next = (start + 1..self.lines.len()).find(|at| is_key(&self.lines[*at]));
        Some(self.trimmed(start..next.unwrap_or(self.lines.len())))
    }

    /// `span` without the comments and blank lines at its end, which belong to what follows.
    fn trimmed(&self, span: Range<usize>) -> Range<usize> {
        let last = span.clone().rfind(|at| has_content(&self.lines[*at]));
        span.start..last.map_or(span.start, |last| last + 1)
    }
}
