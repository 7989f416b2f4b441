//! The files of a llama-swap config, and places in them.

use std::ops::Range;

use crate::base::diagnostic::{Diagnostic, Span};
use crate::config::ini::encoding;
use crate::config::key_value::KeyValueSpans;

/// The longest line in which a word is looked for, to point at it.
pub const LONGEST_SEARCHED_LINE: usize = 4096;

/// One YAML file, decoded.
pub struct SourceFile {
    /// Its path, for messages.
    pub name: String,
    /// Without their line ends and without a byte order mark.
    pub lines: Vec<String>,
}

impl SourceFile {
    pub fn decode(name: String, bytes: &[u8]) -> Self {
        let lines = encoding::decode(bytes).into_iter();
        // DOS's end-of-file mark goes too.
        let lines = lines.map(|line| line.text.trim_matches(['\u{feff}', '\u{1a}']).to_owned());
        Self { name, lines: lines.collect() }
    }

    /// The line with this number, counted from 1. It is empty if there is no such line.
    pub fn line(&self, number: usize) -> &str {
        self.lines.get(number.wrapping_sub(1)).map_or("", String::as_str)
    }

    /// Whether it has an INI header, which no YAML mapping has at the start of a line.
    pub fn looks_like_preset(&self) -> bool {
        self.lines.iter().any(|line| line.starts_with('[') && line.contains(']'))
    }

    /// Whether it is laid out as llama-swap's config: `models` or `peers` at the top, with names
    /// below it. Other programs' YAML has a list there.
    pub fn looks_like_llama_swap(&self) -> bool {
        let contents = self.lines.iter().map(|line| line.split('#').next().unwrap_or_default());
        let contents: Vec<&str> =
            contents.map(str::trim_end).filter(|line| !line.is_empty()).collect();
        let has_models = contents.windows(2).any(|pair| {
            let has_names = pair[1].starts_with(' ') && !pair[1].trim_start().starts_with('-');
            matches!(pair[0], "models:" | "peers:") && has_names
        });
        has_models && !self.looks_like_preset()
    }
}

/// Where something is written.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The index of its file.
    pub file: usize,
    pub span: Span,
}

impl Place {
    /// The span for a [`crate::config::Config`], which holds the text of the first file only.
    pub fn span_in_config(self) -> Span {
        if self.file == 0 { self.span } else { Span::NOWHERE }
    }

    /// The spans of a setting that is made from what stands here.
    pub fn spans(self) -> KeyValueSpans {
        KeyValueSpans { key: self.span_in_config(), value: self.span_in_config() }
    }

    /// Points `problem` here. In any file but the first, its message says where that is.
    pub fn locate(self, problem: Diagnostic, files: &[SourceFile]) -> Diagnostic {
        let mut problem = problem.at(self.span);
        if self.file > 0 {
            problem.message = problem.located(&files[self.file].name);
            problem.span = None;
        }
        problem
    }
}

/// Some lines of one file.
#[derive(Clone, Debug)]
pub struct Passage {
    pub file: usize,
    pub lines: Range<usize>,
}
