//! The line pass in front of rust-ini: llama.cpp's dialect, and positions.
//!
//! rust-ini gets one line at a time. Given the whole file, it glues a bare key, an indented
//! comment or a final backslash to the next line, and keeps no positions.

use ini::{Ini, ParseOption};

use super::quoting::{COMMENT, cut_value, without_comment};
use super::text::{Line, is_blank, trim};
use super::{keys, pasted};
use crate::base::diagnostic::{Diagnostic, Span, shorten};

#[derive(Clone, Debug)]
pub struct KeyValue {
    pub key: String,
    /// `None` for a key that stands alone.
    pub value: Option<String>,
    /// `None` for an entry that is not written in the file.
    pub place: Option<Place>,
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub key: Span,
    /// With its quotes. For a key that stands alone, the empty span just after it.
    pub value: Span,
    /// Whether it follows the rules of a command line, where a space ends a value.
    pub is_pasted: bool,
}

impl KeyValue {
    pub fn unwritten(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), value: Some(value.to_owned()), place: None }
    }

    /// Whether its key has dashes, as on a command line.
    pub fn is_flag(&self) -> bool {
        self.key.starts_with(pasted::DASHES)
    }

    pub fn key_span(&self) -> Option<Span> {
        self.place.map(|place| place.key)
    }

    /// The value, or the key if there is nothing else to point at.
    pub fn value_span(&self) -> Option<Span> {
        self.place.map(|Place { key, value, .. }| if value.start < value.end { value } else { key })
    }
}

/// A header and the lines under it.
#[derive(Debug, Default)]
pub struct Block {
    pub name: String,
    /// `None` for what stands above the first header.
    pub header: Option<Span>,
    pub entries: Vec<KeyValue>,
    pub diagnostics: Vec<Diagnostic>,
    /// What to say of a pasted engine path, unless `gateway.engine` has the last word.
    pub engine_warning: Option<Diagnostic>,
}

pub fn blocks(lines: &[Line]) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut block = Block { name: "default".to_owned(), ..Block::default() };
    for (line, number) in lines.iter().zip(1..) {
        let text = trim(&line.text);
        let start = line.text.len() - line.text.trim_start_matches(is_blank).len();
        let span = Span { line: number, start, end: start + text.len() };
        // Three backticks come along with an example from a chat or a README.
        if text.is_empty()
            || text.starts_with(COMMENT)
            || text.starts_with("//")
            || text.starts_with("```")
        {
            continue;
        }
        if text.starts_with('[') {
            blocks.push(std::mem::replace(&mut block, open_block(text, span)));
        } else if text.contains('\0') {
            let problem =
                Diagnostic::error("this line is not text", "save the file again as UTF-8");
            block.diagnostics.push(problem.at(span));
        } else if pasted::is_command(text) {
            pasted::read(text, span, &mut block);
        } else {
            block.add_entry(text, span);
        }
    }
    blocks.push(block);
    for block in &mut blocks {
        if !block.entries.iter().any(|entry| keys::normal(&entry.key) == "gateway.engine") {
            block.diagnostics.extend(block.engine_warning.take());
        }
    }
    blocks.retain(|b| b.header.is_some() || !b.entries.is_empty() || !b.diagnostics.is_empty());
    blocks
}

fn parse(line: &str) -> Option<Ini> {
    let verbatim =
        ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    // The space keeps a final backslash from being read as a continuation.
    Ini::load_from_str_opt(&format!("{line} "), verbatim).ok()
}

/// A broken header opens a block too, so that its keys do not land in the model above.
fn open_block(text: &str, span: Span) -> Block {
    let (header, rest) = text.split_once(']').unwrap_or((text, ""));
    let name = parse(&format!("{header} ]"))
        .and_then(|ini| ini.sections().flatten().next().map(|name| trim(name).to_owned()))
        .unwrap_or_default();
    let mut block = Block { header: Some(span), ..Block::default() };
    if name.is_empty()
        || name.contains('\0')
        || !text.contains(']')
        || !without_comment(rest).is_empty()
    {
        let message = format!("`{}` is not a section header", shorten(text));
        let problem = Diagnostic::error(message, "write `[name]` on a line of its own");
        block.diagnostics.push(problem.at(span));
    }
    Block { name, ..block }
}

/// The key, and all that follows its `=`, `:` or space.
fn split(text: &str) -> Option<(&str, Option<&str>)> {
    let is_key = |key: &str| {
        !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "-–—_.".contains(c))
    };
    if let Some(ini) = parse(text)
        && let Some((key, rest)) = ini.general_section().iter().next()
        && let (Some(key), Some(rest)) = (text.get(..key.len()), text.get(text.len() - rest.len()..))
        // `ctx size = 8` has a key of two words, but `ot exps=CPU` and `m C:\x` have no `=`.
        && (is_key(trim(key)) || (key.split(' ').all(is_key) && text[key.len()..].starts_with(" =")))
    {
        return Some((trim(key), Some(rest)));
    }
    let (key, rest) =
        text.split_at(text.find(|c| is_blank(c) || COMMENT.contains(&c)).unwrap_or(text.len()));
    let rest = Some(rest).filter(|rest| !without_comment(rest).is_empty());
    (is_key(key) && !key.ends_with(".gguf")).then_some((key, rest))
}

impl Block {
    fn add_entry(&mut self, text: &str, span: Span) {
        let Some((key, rest)) = split(text) else {
            let message = format!("`{}` is not a setting", shorten(text));
            let hint = "write `key = value` on one line, however long, or start a comment with `;`";
            return self.diagnostics.push(Diagnostic::error(message, hint).at(span));
        };
        let key_span = Span { end: span.start + key.len(), ..span };
        let mut place = Place {
            key: key_span,
            value: Span { start: key_span.end, ..key_span },
            is_pasted: false,
        };
        let value = rest.map(|rest| {
            let rest = rest.trim_start_matches(is_blank);
            let cut = cut_value(key, rest);
            let start = span.end - rest.len();
            place.value = Span { start, end: start + cut.length, ..span };
            if let Some(misreading) = cut.misreading {
                let hint = "warmbunk reads it as you meant it, and `warmbunk export` writes it for llama-server";
                self.diagnostics.push(Diagnostic::warning(misreading, hint).at(place.value));
            }
            cut.value
        });
        self.entries.push(KeyValue { key: key.to_owned(), value, place: Some(place) });
    }
}
