//! One setting as it was given, before anybody has looked its key up.

use crate::base::diagnostic::Span;
use crate::llama::flags::DASHES;

/// A key and its value, from a file, from a command line or for a model found on disk.
#[derive(Clone, Debug)]
pub struct KeyValue {
    pub key: String,
    /// `None` for a key that stands alone.
    pub value: Option<String>,
    /// `None` for a setting that is not written in the file.
    pub spans: Option<KeyValueSpans>,
}

/// Where a key and its value stand in the file.
#[derive(Clone, Copy, Debug)]
pub struct KeyValueSpans {
    pub key: Span,
    /// The value with its quotes. For a key that stands alone, the empty span just after it.
    pub value: Span,
}

impl KeyValue {
    /// A setting that does not come from the file.
    pub fn unwritten(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), value: Some(value.to_owned()), spans: None }
    }

    /// Whether its key has dashes, as on a command line.
    pub fn is_flag(&self) -> bool {
        self.key.starts_with(DASHES)
    }

    pub fn key_span(&self) -> Option<Span> {
        self.spans.map(|spans| spans.key)
    }

    /// Where the value stands, or the key if the value is empty and so cannot be pointed at.
    pub fn value_span(&self) -> Option<Span> {
        let KeyValueSpans { key, value } = self.spans?;
        Some(if value.start < value.end { value } else { key })
    }
}
