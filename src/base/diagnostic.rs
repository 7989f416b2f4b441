//! What is wrong with a configuration, where, and what to do about it.

use serde::{Serialize, Serializer};

use super::redact;

/// How much a [`Diagnostic`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Disables the section.
    Error,
    /// The section loads, but probably not as it was meant to.
    Warning,
    /// Needs no action.
    Note,
}

/// A piece of one line of the configuration file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    /// The line's number, counted from 1.
    pub line: usize,
    /// Where the piece starts, in bytes of the decoded line.
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// Stands for a place in another file than the one that spans point into.
    pub const NOWHERE: Self = Self { line: 0, start: 0, end: 0 };
}

/// One problem with the configuration. It serialises as `warmbunk check --json` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    /// Where it is. `None` for what is not written in the file.
    #[serde(rename = "line", serialize_with = "line_of")]
    pub span: Option<Span>,
    /// The name of the section that it is in.
    pub section: Option<String>,
    pub message: String,
    /// What to do about it.
    pub hint: String,
}

/// Serialises a span as its line number.
fn line_of<S: Serializer>(span: &Option<Span>, serializer: S) -> Result<S::Ok, S::Error> {
    span.map(|span| span.line).serialize(serializer)
}

impl Diagnostic {
    /// An error. Secrets in `message` are hidden, since it may quote the file.
    pub fn error(message: impl Into<String>, hint: impl Into<String>) -> Self {
        let message = redact::hide(&message.into());
        Self { severity: Severity::Error, span: None, section: None, message, hint: hint.into() }
    }

    /// The error that `key` cannot have `value`.
    pub fn bad_value(key: &str, value: &str, hint: impl Into<String>) -> Self {
        Self::error(format!("`{}` is not a value for `{key}`", shorten(value)), hint)
    }

    pub fn warning(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message, hint) }
    }

    pub fn note(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Note, ..Self::error(message, hint) }
    }

    /// Sets where in the file it is.
    pub fn at(self, span: impl Into<Option<Span>>) -> Self {
        Self { span: span.into().filter(|span| *span != Span::NOWHERE), ..self }
    }

    /// Sets the section that it is in.
    pub fn within(self, section: &str) -> Self {
        Self { section: Some(section.to_owned()), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn line(&self) -> Option<usize> {
        self.span.map(|span| span.line)
    }

    /// Formats it as `file:line: message`, or as the message alone where it has no line.
    pub fn located(&self, file: &str) -> String {
        match self.line() {
            Some(line) => format!("{file}:{line}: {}", self.message),
            None => self.message.clone(),
        }
    }
}

/// Ranks `names` by their similarity to `typed`, from 0 to 1, the most similar first. A name that
/// contains `typed` scores at least a half.
pub fn by_similarity<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Vec<(f64, &'a str)> {
    let typed = shorten(typed).to_lowercase();
    let mut ranked: Vec<(f64, &str)> = names
        .map(|name| {
            let lower = name.to_lowercase();
            let longest = typed.len().max(lower.len()).max(1);
            let spelling = 1.0 - strsim::osa_distance(&typed, &lower) as f64 / longest as f64;
            let is_part = typed.len() > 2 && lower.contains(&typed);
            (if is_part { 0.5 + spelling / 2.0 } else { spelling }, name)
        })
        .collect();
    ranked.sort_by(|(first_score, first_name), (second_score, second_name)| {
        second_score.total_cmp(first_score).then(first_name.cmp(second_name))
    });
    ranked
}

/// Cuts `text` short, for quoting input of any length in a message.
pub fn shorten(text: &str) -> String {
    const MAX_CHARS: usize = 200;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typos_case_and_fragments_find_their_name() {
        let names = ["gemma", "qwen3-coder-30b", "coda"];
        for (typed, nearest) in [("gamma", "gemma"), ("GEMMA", "gemma"), ("qwen", names[1])] {
            assert_eq!(by_similarity(typed, names.into_iter())[0].1, nearest);
        }
    }
}
