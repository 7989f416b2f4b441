//! Reading the values of a config with their macros and variables filled in, and noting problems.

use std::collections::BTreeSet;

use super::macros::{Expansion, Macros, placeholders};
use super::node::{Field, Node, Value, typed};
use super::source::{Passage, Place, SourceFile};
use crate::base::diagnostic::{Diagnostic, by_similarity, shorten};
use crate::llama::options::is_true;

/// Looks up a variable of the environment.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Keys that warmbunk has no use for, and what it does in their place.
pub type UnusedKeys = &'static [(&'static [&'static str], &'static str)];

/// The placeholders that are filled in when a command is run.
const FILLED_LATER: [&str; 2] = ["PORT", "PID"];

/// The most errors that are kept for one model.
const MOST_ERRORS: usize = 10;

/// The state of reading one config.
pub struct Reader<'a> {
    pub files: &'a [SourceFile],
    environment: Environment<'a>,
    macros: Macros,
    /// The model or peer that is being read.
    section: Option<String>,
    /// The errors since the last [`Self::take_errors`].
    errors: Vec<Diagnostic>,
    /// The warnings and notes.
    pub notes: Vec<Diagnostic>,
    /// The variables whose values have been filled in.
    pub used_variables: BTreeSet<String>,
    /// The first problem that makes the whole config unusable.
    pub refusal: Option<Diagnostic>,
}

impl<'a> Reader<'a> {
    pub fn new(files: &'a [SourceFile], environment: Environment<'a>) -> Self {
        Self {
            files,
            environment,
            macros: Macros::default(),
            section: None,
            errors: Vec::new(),
            notes: Vec::new(),
            used_variables: BTreeSet::new(),
            refusal: None,
        }
    }

    /// Defines the `macros` of the whole config, or those of the model that is being read.
    pub fn define_macros(&mut self, parent: &Node) {
        for field in self.map(parent.get("macros")) {
            if matches!(field.key.as_str(), "PORT" | "PID" | "MODEL_ID") {
                let message = format!("the macro `{}` is left out: its name is taken", field.key);
                self.warn(field.place, message, "rename it");
            } else if !matches!(field.node.value, Value::Scalar { .. }) {
                self.wrong_type(field, "text, a number or a truth value");
            } else if self.section.is_some() {
                self.macros.define_own(&field.key, &field.node);
            } else {
                self.macros.define_global(&field.key, &field.node);
            }
        }
    }

    /// Starts to read the model `id`, with its own macros.
    pub fn enter_model(&mut self, id: &str, model: &Field) {
        let line = model.place.span.line;
        self.macros.enter_model(id, Passage { file: model.place.file, lines: line..line });
        self.section = Some(id.to_owned());
        self.define_macros(&model.node);
    }

    /// Ends a model, a peer or any other part, and returns the errors that were found in it.
    pub fn take_errors(&mut self) -> Vec<Diagnostic> {
        self.macros.leave_model();
        self.section = None;
        std::mem::take(&mut self.errors)
    }

    /// Records an error, which disables the model that is being read.
    pub fn error(&mut self, place: Place, message: String, hint: &str) {
        let error = place.locate(Diagnostic::error(message, hint), self.files);
        let is_new = self.errors.iter().all(|known| known.message != error.message);
        if is_new && self.errors.len() < MOST_ERRORS {
            self.errors.push(error);
        }
    }

    pub fn warn(&mut self, place: Place, message: String, hint: &str) {
        self.record(place, Diagnostic::warning(message, hint));
    }

    pub fn note(&mut self, place: Place, message: String, hint: &str) {
        self.record(place, Diagnostic::note(message, hint));
    }

    fn record(&mut self, place: Place, note: Diagnostic) {
        let section = self.section.clone();
        self.notes.push(Diagnostic { section, ..place.locate(note, self.files) });
    }

    pub fn refuse(&mut self, place: Place, message: String, hint: &str) {
        let refusal = place.locate(Diagnostic::error(message, hint), self.files);
        self.refusal.get_or_insert(refusal);
    }

    fn wrong_type(&mut self, field: &Field, expected: &str) {
        let message = format!("`{}` is left out, since it is not {expected}", shorten(&field.key));
        self.warn(field.place, message, "check its value and its indentation");
    }

    /// Notes each key of `parent` that is not among those that are `read`.
    pub fn note_other_keys(&mut self, parent: &Node, read: &[&str], unused: UnusedKeys) {
        for field in parent.fields().iter().filter(|field| !read.contains(&field.key.as_str())) {
            let key = shorten(&field.key);
            match unused.iter().find(|(keys, _)| keys.contains(&key.as_str())) {
                Some(_) if matches!(field.node.text(), Some("false" | "0")) => {}
                Some((_, hint)) => self.note(field.place, format!("`{key}` is left out"), hint),
                None => {
                    let message = format!("`{key}` is not known here, and is left out");
                    let hint = match by_similarity(&key, read.iter().copied()).first() {
                        Some((similarity, meant)) if *similarity > 0.75 => {
                            format!("did you mean `{meant}`?")
                        }
                        _ => "docs/moving.md lists the keys that count".to_owned(),
                    };
                    self.warn(field.place, message, &hint);
                }
            }
        }
    }

    /// Fills in macros only, so `${env.NAME}` stays.
    pub fn expand_macros(&mut self, text: &str, place: Place) -> Expansion {
        if self.refusal.is_none() {
            if let Some(expansion) = self.macros.expand(text) {
                return expansion;
            }
            let message = "the macros grow too large here".to_owned();
            self.refuse(place, message, "look for macros that repeat each other");
        }
        Expansion { text: String::new(), passages: Vec::new() }
    }

    /// Fills in the variables of a text whose macros are done. A placeholder that cannot be filled
    /// in stays, with an error.
    pub fn fill_variables(&mut self, text: &str, place: Place) -> String {
        const MOST_PLACEHOLDERS: usize = 100;
        let mut filled = text.to_owned();
        let names: BTreeSet<&str> = placeholders(text).collect();
        if names.len() > MOST_PLACEHOLDERS {
            let message =
                format!("this has more than {MOST_PLACEHOLDERS} variables or unknown macros");
            self.error(place, message, "define the macros under `macros`");
            return filled;
        }
        for name in names.into_iter().filter(|name| !FILLED_LATER.contains(name)) {
            let placeholder = format!("${{{name}}}");
            let shown = shorten(&placeholder);
            let Some(variable) = name.strip_prefix("env.") else {
                let hint = if self.macros.is_defined(name) {
                    "a macro can use only those above it"
                } else {
                    "define it under `macros`, or write `${env.NAME}` for a variable"
                };
                self.error(place, format!("the macro `{shown}` is not known here"), hint);
                continue;
            };
            if let Some(value) = (self.environment)(variable) {
                filled = filled.replace(&placeholder, &value);
                self.used_variables.insert(variable.to_owned());
            } else {
                let hint = "set that variable for warmbunk, or write its value in its place";
                self.error(place, format!("`{shown}` is not set"), hint);
            }
        }
        filled
    }

    /// Fills in macros and variables.
    pub fn expand(&mut self, text: &str, place: Place) -> String {
        let expansion = self.expand_macros(text, place);
        self.fill_variables(&expansion.text, place)
    }

    /// The text of a field, trimmed. `None` if it is absent or empty.
    pub fn text(&mut self, field: Option<&Field>) -> Option<String> {
        let field = field?;
        let Some(text) = field.node.text() else {
            self.wrong_type(field, "text");
            return None;
        };
        let text = self.expand(text, field.place);
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn number(&mut self, field: Option<&Field>) -> Option<i64> {
        let number = typed(&self.text(field)?).as_f64();
        if number.is_none() {
            self.wrong_type(field?, "a number");
        }
        number.map(|number| number.ceil() as i64)
    }

    pub fn switch(&mut self, field: Option<&Field>) -> Option<bool> {
        let switch = is_true(&self.text(field)?);
        if switch.is_none() {
            self.wrong_type(field?, "true or false");
        }
        switch
    }

    /// The texts in a list, each with its place.
    pub fn list(&mut self, field: Option<&Field>) -> Vec<(String, Place)> {
        let mut texts = Vec::new();
        let Some(field) = field else {
            return texts;
        };
        for item in field.node.items().iter().filter(|item| !item.is_null()) {
            if let Some(text) = item.text() {
                texts.push((self.expand(text, item.place), item.place));
            } else {
                let message = format!("an item of `{}` is left out: it is not text", field.key);
                self.warn(item.place, message, "put quotes around it");
            }
        }
        texts
    }

    /// The fields of a map.
    pub fn map<'n>(&mut self, field: Option<&'n Field>) -> &'n [Field] {
        let Some(field) = field.filter(|field| !field.node.is_null()) else {
            return &[];
        };
        if !matches!(field.node.value, Value::Map(_)) {
            self.wrong_type(field, "a map of keys and values");
        }
        field.node.fields()
    }

    /// A value as JSON. A text that is nothing but a macro takes the macro's type.
    pub fn json(&mut self, node: &Node) -> serde_json::Value {
        match &node.value {
            Value::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Map(fields) => {
                fields.iter().map(|field| (field.key.clone(), self.json(&field.node))).collect()
            }
            Value::Scalar { text, .. } => {
                let is_typed =
                    self.macros.type_of_whole(text).unwrap_or(node.plain_text().is_some());
                let text = self.expand(text, node.place);
                if is_typed { typed(&text) } else { text.into() }
            }
        }
    }
}
