//! The sections that a config becomes, and the names that lead to them.

use std::collections::HashMap;

use super::reader::Reader;
use super::source::Place;
use crate::base::diagnostic::{Diagnostic, shorten};
use crate::config::ini::block::Block;
use crate::config::key_value::KeyValue;
use crate::config::split_names;

/// The most that all sections may take, since each variant repeats its model's.
const MOST_BYTES: usize = 32 << 20;

/// A section that is being made.
#[derive(Clone)]
pub struct Draft {
    pub name: String,
    pub place: Place,
    pub aliases: Vec<String>,
    pub entries: Vec<KeyValue>,
    /// What keeps it from working.
    pub errors: Vec<Diagnostic>,
}

impl Draft {
    pub fn new(name: &str, place: Place) -> Self {
        Self { name: name.to_owned(), place, aliases: vec![], entries: vec![], errors: vec![] }
    }

    /// Adds a key, which is made from what stands at `place`.
    pub fn set(&mut self, key: &str, value: &str, place: Place) {
        self.entries
            .push(KeyValue { spans: Some(place.spans()), ..KeyValue::unwritten(key, value) });
    }

    pub fn remove(&mut self, key: &str) {
        self.entries.retain(|entry| entry.key != key);
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|entry| entry.key == key)
    }

    /// The same section under another name. The two share one process.
    pub fn copy_as(&self, name: &str, place: Place) -> Self {
        Self { name: name.to_owned(), place, aliases: Vec::new(), ..self.clone() }
    }

    /// The section as a preset's lines would give it.
    pub fn into_block(mut self) -> Block {
        if !self.aliases.is_empty() {
            self.set("alias", &self.aliases.join(", "), self.place);
        }
        Block {
            name: self.name,
            header: Some(self.place.span_in_config()),
            entries: self.entries,
            diagnostics: self.errors,
            ..Block::default()
        }
    }
}

/// All sections so far. The first that claims a name keeps it.
#[derive(Default)]
pub struct Drafts {
    pub all: Vec<Draft>,
    /// The index in `all` for each name and alias.
    owners: HashMap<String, usize>,
    bytes: usize,
}

impl Drafts {
    /// The section that has this name or alias.
    pub fn named(&mut self, name: &str) -> Option<&mut Draft> {
        self.all.get_mut(*self.owners.get(name)?)
    }

    /// Adds a section. Returns false, with a warning, if its name is taken.
    pub fn add(&mut self, reader: &mut Reader, draft: Draft) -> bool {
        let lengths = draft.entries.iter().flat_map(|entry| &entry.value).map(String::len);
        self.bytes += lengths.map(|length| length + size_of::<KeyValue>()).sum::<usize>();
        if self.bytes > MOST_BYTES {
            let message = format!("the models grow past {} MiB here", MOST_BYTES >> 20);
            reader.refuse(draft.place, message, "serve fewer models or variants");
        }
        if reader.refusal.is_some() || !self.is_free(reader, &draft.name, draft.place) {
            return false;
        }
        self.owners.insert(draft.name.clone(), self.all.len());
        self.all.push(draft);
        true
    }

    /// Makes `alias` another name of the section that `target` leads to.
    pub fn add_alias(&mut self, reader: &mut Reader, target: &str, alias: &str, place: Place) {
        let Some(&index) = self.owners.get(target) else {
            return;
        };
        if self.owners.get(alias) == Some(&index) || reader.refusal.is_some() {
            return;
        }
        if !can_be_alias(alias) {
            let mut copy = self.all[index].copy_as(alias, place);
            copy.remove("gateway.unlisted");
            copy.set("gateway.unlisted", "true", place);
            self.add(reader, copy);
        } else if self.is_free(reader, alias, place) {
            self.owners.insert(alias.to_owned(), index);
            self.all[index].aliases.push(alias.to_owned());
        }
    }

    /// Frees a name that is an alias. A section's own name stays.
    pub fn remove_alias(&mut self, alias: &str) {
        if let Some(owner) = self.named(alias).filter(|owner| owner.name != alias) {
            owner.aliases.retain(|other| other != alias);
            self.owners.remove(alias);
        }
    }

    fn is_free(&mut self, reader: &mut Reader, name: &str, place: Place) -> bool {
        let message = match self.named(name) {
            Some(owner) => {
                let (name, owner) = (shorten(name), shorten(&owner.name));
                format!("the name `{name}` is left out here, since [{owner}] has it")
            }
            None if name.is_empty() => "an empty name is left out".to_owned(),
            None => return true,
        };
        reader.warn(place, message, "give each model names of its own");
        false
    }
}

/// Whether the key `alias`, which is a list with commas, can hold `name`.
pub fn can_be_alias(name: &str) -> bool {
    split_names(name) == [name]
}
