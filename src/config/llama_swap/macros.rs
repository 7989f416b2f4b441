//! llama-swap's macros, and the order in which it fills them in.
//!
//! A model's macros are `MODEL_ID`, the global ones, and its own. Each is filled in once, from the
//! last to the first, so a macro can use only those above it. A model's macro that has a global
//! one's name takes that one's place, and so reaches into the global macros below it.

use std::collections::HashMap;

use super::node::{Node, typed};
use super::source::Passage;

/// The longest that a value may grow. No system runs a longer command.
const LONGEST_VALUE: usize = 256 << 10;
/// The most text that all expansions of a config may go through.
const MOST_WORK: usize = 64 << 20;

struct Macro {
    /// Its place in the order.
    rank: usize,
    text: String,
    /// Whether it is a number or a truth value.
    is_typed: bool,
    passage: Passage,
}

/// The global macros, and those of the model that is being read.
#[derive(Default)]
pub struct Macros {
    global: HashMap<String, Macro>,
    own: HashMap<String, Macro>,
    work: usize,
}

/// A value with its macros filled in.
pub struct Expansion {
    pub text: String,
    /// Where the macros are written that it has used.
    pub passages: Vec<Passage>,
}

impl Macros {
    pub fn define_global(&mut self, name: &str, value: &Node) {
        self.global.insert(name.to_owned(), Macro::new(self.global.len() + 1, value));
    }

    pub fn define_own(&mut self, name: &str, value: &Node) {
        let last = self.global.len() + self.own.len();
        let rank = self.global.get(name).map_or(last, |global| global.rank);
        self.own.insert(name.to_owned(), Macro::new(rank, value));
    }

    /// Starts the macros of a model. `key` is where its ID is written.
    pub fn enter_model(&mut self, id: &str, key: Passage) {
        let id = Macro { rank: 0, text: id.to_owned(), is_typed: false, passage: key };
        self.own = HashMap::from([("MODEL_ID".to_owned(), id)]);
    }

    pub fn leave_model(&mut self) {
        self.own.clear();
    }

    pub fn is_defined(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Whether `text` is nothing but a macro. If so, whether that is a number or a truth value.
    pub fn type_of_whole(&self, text: &str) -> Option<bool> {
        Some(self.get(text.strip_prefix("${")?.strip_suffix('}')?)?.is_typed)
    }

    fn get(&self, name: &str) -> Option<&Macro> {
        self.own.get(name).or_else(|| self.global.get(name))
    }

    /// Fills in the macros. `None` if they multiply without bound.
    pub fn expand(&mut self, text: &str) -> Option<Expansion> {
        let mut expansion = Expansion { text: text.to_owned(), passages: Vec::new() };
        let mut below = usize::MAX;
        loop {
            self.work += expansion.text.len();
            if self.work > MOST_WORK {
                return None;
            }
            let used =
                placeholders(&expansion.text).filter_map(|name| Some((name, self.get(name)?)));
            let pending = used.filter(|(_, found)| found.rank < below);
            let Some((name, next)) = pending.max_by_key(|(_, found)| found.rank) else {
                return Some(expansion);
            };
            let placeholder = format!("${{{name}}}");
            let added = expansion.text.matches(&placeholder).count() * next.text.len();
            if expansion.text.len() + added > LONGEST_VALUE {
                return None;
            }
            expansion.text = expansion.text.replace(&placeholder, &next.text);
            expansion.passages.push(next.passage.clone());
            below = next.rank;
        }
    }
}

impl Macro {
    /// A number is written as Go prints it: `1.0` is `1`.
    fn new(rank: usize, value: &Node) -> Self {
        let typed = value.plain_text().map(typed).filter(|value| !value.is_string());
        let text = match &typed {
            Some(serde_json::Value::Null) => String::new(),
            Some(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
            Some(other) => other.to_string(),
            None => value.text().unwrap_or_default().to_owned(),
        };
        Self { rank, text, is_typed: typed.is_some(), passage: value.passage() }
    }
}

/// The `NAME` of each `${NAME}` in `text`, and the `env.NAME` of each `${env.NAME}`. A shell's
/// `${NAME:-default}` is neither.
pub fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    let is_name_letter = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    text.split("${").skip(1).filter_map(move |piece| {
        let name = piece.strip_prefix("env.").unwrap_or(piece);
        let rest = name.trim_start_matches(is_name_letter);
        let is_whole = rest.starts_with('}') && rest.len() < name.len();
        is_whole.then(|| &piece[..piece.len() - rest.len()])
    })
}
