//! One word of a pasted command.

use crate::llama::flags::{DASHES, is_flag};

/// One word of a command, and where it stands in the command's line.
pub struct Word {
    /// The word without its quotes and escapes.
    pub text: String,
    pub start: usize,
    pub end: usize,
    /// Where its value starts, if it has the form `--flag=value` or `NAME=value`.
    pub after_equals: Option<usize>,
    /// Whether it starts with a quote.
    pub is_quoted: bool,
}

impl Word {
    /// Whether it can only be another option, and not a piece of a value such as JSON or a sentence.
    pub fn is_surely_flag(&self) -> bool {
        let name = self.text.split('=').next().unwrap_or_default();
        let is_name_letter = |letter: char| {
            letter.is_ascii_alphanumeric() || letter == '_' || DASHES.contains(&letter)
        };
        !self.is_quoted && is_flag(name) && name.chars().all(is_name_letter)
    }
}
