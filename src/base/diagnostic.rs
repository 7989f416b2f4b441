//! What is wrong with a preset file, where, and what to do about it.

use serde::{Serialize, Serializer};

use super::redact;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Disables the section.
    Error,
    Warning,
    Note,
}

/// A piece of one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    /// Counted from 1.
    pub line: usize,
    /// Bytes into the decoded line.
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    /// `None` for what is not written in the file.
    #[serde(rename = "line", serialize_with = "line_of")]
    pub span: Option<Span>,
    pub section: Option<String>,
    pub message: String,
    pub hint: String,
}

fn line_of<S: Serializer>(span: &Option<Span>, serializer: S) -> Result<S::Ok, S::Error> {
    span.map(|span| span.line).serialize(serializer)
}

impl Diagnostic {
    pub fn error(message: impl Into<String>, hint: impl Into<String>) -> Self {
        let (message, hint) = (redact::hide(&message.into()), hint.into());
        Self { severity: Severity::Error, span: None, section: None, message, hint }
    }

    pub fn bad_value(key: &str, value: &str, hint: impl Into<String>) -> Self {
        Self::error(format!("`{}` is not a value for `{key}`", shorten(value)), hint)
    }

    pub fn warning(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message, hint) }
    }

    pub fn note(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Note, ..Self::error(message, hint) }
    }

    pub fn at(self, span: impl Into<Option<Span>>) -> Self {
        Self { span: span.into(), ..self }
    }

    pub fn within(self, section: &str) -> Self {
        Self { section: Some(section.to_owned()), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn line(&self) -> Option<usize> {
        self.span.map(|span| span.line)
    }

    /// `file:line: message`, or the message alone where it has no line.
    pub fn located(&self, file: &str) -> String {
        match self.line() {
            Some(line) => format!("{file}:{line}: {}", self.message),
            None => self.message.clone(),
        }
    }
}

/// `names` with their likeness to `typed`, from 0 to 1, the most alike first.
pub fn by_likeness<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Vec<(f64, &'a str)> {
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
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    ranked
}

/// The start of `text`, for quoting input of any length in a message.
pub fn shorten(text: &str) -> String {
    const MOST: usize = 200;
    match text.char_indices().nth(MOST) {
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
            assert_eq!(by_likeness(typed, names.into_iter())[0].1, nearest);
        }
    }
}
