//! The line pass in front of rust-ini: llama.cpp's dialect, and line numbers.
//!
//! rust-ini gets one line at a time. Given the whole file, it glues a bare key, an indented
//! comment or a final backslash to the next line, and keeps no positions.

use ini::{Ini, ParseOption};

use crate::diagnostic::{Diagnostic, shorten};

#[derive(Debug)]
pub struct Entry {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// A header and the lines under it.
#[derive(Debug, Default)]
pub struct Block {
    pub name: String,
    /// The header's line; `None` for what stands above the first header.
    pub header: Option<usize>,
    pub entries: Vec<Entry>,
    pub diagnostics: Vec<Diagnostic>,
}

pub fn blocks(file: &[u8]) -> Vec<Block> {
    let text = String::from_utf8_lossy(file).replace("\r\n", "\n");
    let mut blocks = Vec::new();
    let mut block = Block { name: "default".to_owned(), ..Block::default() };
    for (text, line) in text.split(['\n', '\r']).zip(1..) {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if text.is_empty() || text.starts_with(COMMENT) {
            continue;
        }
        if text.starts_with('[') {
            blocks.push(std::mem::replace(&mut block, open_block(text, line)));
        } else {
            block.add_entry(text, line);
        }
    }
    blocks.push(block);
    blocks.retain(|b| b.header.is_some() || !b.entries.is_empty() || !b.diagnostics.is_empty());
    blocks
}

const COMMENT: [char; 2] = [';', '#'];

fn parse(line: &str) -> Option<Ini> {
    let verbatim =
        ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    // The space keeps a final backslash from being read as a continuation.
    Ini::load_from_str_opt(&format!("{line} "), verbatim).ok()
}

/// A broken header opens a block too, so that its keys do not land in the model above.
fn open_block(text: &str, line: usize) -> Block {
    let (header, rest) = text.split_once(']').unwrap_or((text, ""));
    let name = parse(&format!("{header}]"))
        .and_then(|ini| ini.sections().flatten().next().map(str::to_owned))
        .unwrap_or_default();
    let mut block = Block { header: Some(line), ..Block::default() };
    if name.is_empty() || !text.contains(']') || !without_comment(rest).is_empty() {
        let message = format!("`{}` is not a section header", shorten(text));
        let problem = Diagnostic::error(message, "write `[name]` on a line of its own");
        block.diagnostics.push(problem.at(line));
    }
    Block { name, ..block }
}

impl Block {
    fn add_entry(&mut self, text: &str, line: usize) {
        let has_value = without_comment(text).contains(['=', ':']);
        let pair = parse(text).filter(|_| has_value).and_then(|ini| {
            let (key, value) = ini.general_section().iter().next()?;
            Some((key.to_owned(), value.to_owned()))
        });
        let Some((key, rest)) = pair else {
            let message = format!("`{}` is not a setting", shorten(text));
            let hint = "write `key = value` on one line, or start a comment with `;`";
            return self.diagnostics.push(Diagnostic::error(message, hint).at(line));
        };
        let (value, departure) = cut_value(&key, &rest);
        if let Some(departure) = departure {
            let problem = Diagnostic::warning(departure, "warmbunk reads it as you meant it");
            self.diagnostics.push(problem.at(line));
        }
        let value = value.to_owned();
        self.entries.push(Entry { line, key, value });
    }
}

fn without_comment(text: &str) -> &str {
    text.split(COMMENT).next().unwrap_or_default().trim()
}

/// The value without its comment, and how the router would have misread it.
fn cut_value<'a>(key: &str, rest: &'a str) -> (&'a str, Option<&'static str>) {
    if let Some(inner) = unquoted(rest) {
        return (inner, Some("llama-server would keep these quotes in the value"));
    }
    let plain = without_comment(rest);
    if key == "samplers" {
        let list = rest.split([' ', '\t', '#']).next().unwrap_or_default();
        let list = list.trim_end_matches(';');
        if !plain.is_empty() && list.contains(';') {
            return (list, Some("llama-server would keep only the first sampler"));
        }
    }
    (plain, None)
}

fn unquoted(rest: &str) -> Option<&str> {
    let quote = rest.chars().next().filter(|c| matches!(c, '"' | '\''))?;
    let (inner, after) = rest[1..].split_once(quote)?;
    without_comment(after).is_empty().then_some(inner)
}
