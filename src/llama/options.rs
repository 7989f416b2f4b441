//! A set of engine options, however each was spelt.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::flags::Flag;
use crate::base::diagnostic::Span;

/// Reads a word as true or false. It takes any case and also `yes` and `no`, which llama-server does not.
pub fn is_true(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "on" | "1" | "enabled" | "yes" => Some(true),
        "false" | "off" | "0" | "disabled" | "no" => Some(false),
        _ => None,
    }
}

/// An option's value: on or off for a switch, and text for any other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Switch(bool),
    Text(String),
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Switch(_) => None,
        }
    }
}

/// One option with its value.
#[derive(Clone, Debug)]
pub struct Setting {
    pub flag: Arc<Flag>,
    pub value: Value,
    /// Where the value is written. `None` for a setting that is not from the file.
    pub span: Option<Span>,
}

impl Setting {
    /// Its words on a command line. A switch that is off and has no negative name has none.
    fn args(&self) -> Vec<&str> {
        let flag = &self.flag;
        match &self.value {
            Value::Switch(true) => vec![flag.positive()],
            Value::Switch(false) => flag.negative().into_iter().collect(),
            Value::Text(text) if flag.value_count() == 1 => vec![flag.positive(), text],
            Value::Text(text) => {
                [flag.positive()].into_iter().chain(text.split_whitespace()).collect()
            }
        }
    }
}

/// A set of options, with one value for each. It keeps the router's order, because the engine reads
/// some options differently in another.
#[derive(Clone, Debug, Default)]
pub struct Options(BTreeMap<String, Setting>);

impl Options {
    /// Sets an option, in place of any earlier value.
    pub fn set(&mut self, flag: &Arc<Flag>, value: Value, span: Option<Span>) {
        let flag = flag.clone();
        let sort_key = flag.first_name().to_owned();
        self.0.insert(sort_key, Setting { flag, value, span });
    }

    /// Changes an option that is already set.
    pub fn replace(&mut self, key: &str, text: String) {
        if let Some(setting) = self.iter_mut().find(|setting| setting.flag.is(key)) {
            setting.value = Value::Text(text);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Flag) -> bool) {
        self.0.retain(|_, setting| keep(&setting.flag));
    }

    /// Lays `stronger` over these. Its values replace those that are here.
    pub fn overlay(&mut self, stronger: &Self) {
        self.0.extend(stronger.0.clone());
    }

    /// Lays `later` over these as the engine does when it reads one source after another: lists
    /// add up, and all else is replaced.
    pub fn accumulate(&mut self, later: &Self) {
        for Setting { flag, value, span } in later.iter() {
            let value = match (self.text(flag.key()), value) {
                (Some(list), Value::Text(more)) if flag.adds_up() => {
                    Value::Text(format!("{list},{more}"))
                }
                _ => value.clone(),
            };
            self.set(flag, value, *span);
        }
    }

    /// Finds an option by any of its positive names.
    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.iter().find(|setting| setting.flag.is(key))
    }

    pub fn remove(&mut self, key: &str) -> Option<Setting> {
        let sort_key = self.get(key)?.flag.first_name().to_owned();
        self.0.remove(&sort_key)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.value.text()
    }

    /// The whole number that the value starts with, which is all that the engine reads of it.
    pub fn integer(&self, key: &str) -> Option<i64> {
        let first_word = self.text(key)?.split([' ', '\t', '.']).next()?;
        first_word.parse().ok()
    }

    /// The value as true or false. `None` if it is not set, or is neither.
    pub fn switch(&self, key: &str) -> Option<bool> {
        match &self.get(key)?.value {
            Value::Switch(on) => Some(*on),
            Value::Text(text) => is_true(text),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.0.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Setting> {
        self.0.values_mut()
    }

    /// Whether the engine downloads the weights.
    pub fn names_download(&self) -> bool {
        self.iter().any(|Setting { flag, value, .. }| {
            let is_download = flag.is_any(&["hf-repo", "model-url", "docker-repo"])
                || flag.description.contains("can download weights");
            is_download && value.text() != Some("") && *value != Value::Switch(false)
        })
    }

    /// Whether they name a model to load. Given none, llama-server would start a router of its own.
    pub fn names_weights(&self) -> bool {
        self.text("model").is_some_and(|path| !path.is_empty()) || self.names_download()
    }

    /// Whether the engine generates text. Otherwise it embeds or ranks.
    pub fn is_for_chat(&self) -> bool {
        ["embeddings", "reranking"].iter().all(|key| self.switch(key) != Some(true))
    }

    /// The options as `key = value` lines, as the router writes them.
    pub fn ini_lines(&self) -> String {
        let lines = self.iter().map(|Setting { flag, value, .. }| match value {
            Value::Switch(on) => format!("{} = {on}\n", flag.key()),
            Value::Text(text) => format!("{} = {text}\n", flag.key()),
        });
        lines.collect()
    }

    /// The options as the words of a command line.
    pub fn args(&self) -> Vec<String> {
        let words = self.iter().flat_map(Setting::args);
        words.map(str::to_owned).collect()
    }
}
