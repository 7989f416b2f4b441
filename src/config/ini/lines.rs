//! The line pass in front of rust-ini: llama.cpp's dialect, and positions.
//!
//! rust-ini gets one line at a time. Given the whole file, it glues a bare key, an indented
//! comment or a final backslash to the next line, and keeps no positions.

use ini::{Ini, ParseOption};

use super::block::{Block, UNNAMED};
use super::encoding::FileLine;
use super::quoting::{COMMENT, ParsedValue, read_escaped, read_value, without_comment};
use super::{free_text, pasted};
use crate::base::diagnostic::{Diagnostic, Span, shorten};
use crate::config::key_value::{KeyValue, KeyValueSpans};
use crate::config::whitespace::{is_blank, trim};
use crate::llama::flags::normalise;

/// Groups the lines under their headers, and reads each as a setting or as a pasted command.
pub fn blocks(lines: &[FileLine]) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut block = Block { name: UNNAMED.to_owned(), ..Block::default() };
    for (line, number) in lines.iter().zip(1..) {
        if block.continued.values().next_back().is_some_and(|last| number <= *last) {
            continue;
        }
        let text = trim(&line.text);
        let start = line.text.len() - line.text.trim_start_matches(is_blank).len();
        let span = Span { line: number, start, end: start + text.len() };
        if is_ignored(text) {
            continue;
        }
        if text.starts_with('[') {
            blocks.push(block);
            block = open_block(text, span);
        } else if text.contains('\0') {
            let problem =
                Diagnostic::error("this line is not text", "save the file again as UTF-8");
            block.diagnostics.push(problem.at(span));
        } else if pasted::is_command(text) {
            pasted::read(text, span, &mut block);
        } else {
            read_setting(text, span, &mut block);
            continue_command(&mut block, number, &lines[number..]);
        }
    }
    blocks.push(block);
    for block in &mut blocks {
        if !block.entries.iter().any(|entry| normalise(&entry.key) == "gateway.engine") {
            block.diagnostics.extend(block.engine_warning.take());
        }
    }
    blocks.retain(|block| {
        block.header.is_some() || !block.entries.is_empty() || !block.diagnostics.is_empty()
    });
    blocks
}

/// If the entry on line `first` is a command that ends in a mark of continuation, adds the
/// `following` lines that belong to it. Comments between them are skipped.
fn continue_command(block: &mut Block, first: usize, following: &[FileLine]) {
    let Some(KeyValue { key, value: Some(command), spans: Some(spans) }) = block.entries.last_mut()
    else {
        return;
    };
    if spans.key.line != first || !free_text::takes_command(key) {
        return;
    }
    let lines = following.iter().map(|line| trim(&line.text)).zip(first + 1..);
    let mut lines = lines.filter(|(text, _)| !text.starts_with(COMMENT));
    while let Some(so_far) = free_text::continued(command) {
        command.truncate(so_far.len());
        let is_part = |(text, _): &(&str, usize)| !text.is_empty() && !text.starts_with('[');
        let Some((text, number)) = lines.next().filter(is_part) else {
            return;
        };
        if !command.is_empty() {
            command.push(' ');
        }
        command.push_str(free_text::before_comment(text));
        block.continued.insert(first, number);
    }
}

/// Reads the value of `key` from the `rest` of its line, by the rules for that key.
pub fn value_of(key: &str, rest: &str) -> ParsedValue {
    if let Some(escaped) = read_escaped(rest) {
        return escaped;
    }
    if free_text::takes_free_text(key) { free_text::read(key, rest) } else { read_value(key, rest) }
}

/// Whether a line is empty, a comment, the fence that came with an example from a chat, or what
/// surrounds the command in a batch file.
pub fn is_ignored(text: &str) -> bool {
    const BATCH_WORDS: [&str; 6] = ["@echo", "@rem", "endlocal", "pause", "rem", "setlocal"];
    let first_word = text.split(is_blank).next().unwrap_or_default();
    text.is_empty()
        || text.starts_with("::")
        || BATCH_WORDS.iter().any(|word| first_word.eq_ignore_ascii_case(word))
        || text.starts_with(COMMENT)
        || text.starts_with("//")
        || text.starts_with("```")
}

/// Has rust-ini parse one line, with its quotes and backslashes left as they are.
fn parse_line(line: &str) -> Option<Ini> {
    let verbatim =
        ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    // The space keeps a final backslash from being read as a continuation.
    Ini::load_from_str_opt(&format!("{line} "), verbatim).ok()
}

/// Starts the block of a header. A broken header starts one too, so that its keys do not land in
/// the model above.
fn open_block(text: &str, span: Span) -> Block {
    if let Some(name) = name_with_brackets(text) {
        return Block { name: name.to_owned(), header: Some(span), ..Block::default() };
    }
    let (header, rest) = text.split_once(']').unwrap_or((text, ""));
    let name = parse_line(&format!("{header} ]"))
        .and_then(|ini| ini.sections().flatten().next().map(|name| trim(name).to_owned()))
        .unwrap_or_default();
    let is_broken = name.is_empty()
        || name.contains('\0')
        || !text.contains(']')
        || !without_comment(rest).is_empty();
    let mut block = Block { name, header: Some(span), ..Block::default() };
    if is_broken {
        let message = format!("`{}` is not a section header", shorten(text));
        let problem = Diagnostic::error(message, "write `[name]` on a line of its own");
        block.diagnostics.push(problem.at(span));
    }
    block
}

/// The name in a header such as `[opus[1m]]`, which has pairs of brackets of its own.
fn name_with_brackets(header: &str) -> Option<&str> {
    let mut depth = 0;
    let (end, _) = header.match_indices(['[', ']']).find(|(_, bracket)| {
        depth += if *bracket == "[" { 1 } else { -1 };
        depth == 0
    })?;
    let name = trim(&header[1..end]);
    // `[[name]]` is TOML's, and so a mistake.
    let is_name = name.contains(']') && !name.starts_with('[') && !name.contains('\0');
    let is_in_comment =
        name.split_once(']').is_some_and(|(_, rest)| trim(rest).starts_with(COMMENT));
    (is_name && !is_in_comment && without_comment(&header[end + 1..]).is_empty()).then_some(name)
}

/// Adds a line of the form `key = value` to `block`, or the error that it has no such form.
fn read_setting(text: &str, span: Span, block: &mut Block) {
    let Some((key, rest)) = split_at_separator(text).or_else(|| split_at_space(text)) else {
        let message = format!("`{}` is not a setting", shorten(text));
        let hint = "write `key = value` on one line, however long, or start a comment with `;`";
        block.diagnostics.push(Diagnostic::error(message, hint).at(span));
        return;
    };
    let key_span = Span { end: span.start + key.len(), ..span };
    let mut value_span = Span { start: key_span.end, ..key_span };
    let mut value = None;
    if let Some(rest) = rest {
        let rest = rest.trim_start_matches(is_blank);
        let parsed = value_of(key, rest);
        let start = span.end - rest.len();
        value_span = Span { start, end: start + parsed.written_length, ..span };
        if let Some(misreading) = parsed.misreading {
            let hint = "warmbunk reads it as you meant it, and `warmbunk export` writes it for llama-server";
            block.diagnostics.push(Diagnostic::warning(misreading, hint).at(value_span));
        }
        value = Some(parsed.value);
    }
    let spans = Some(KeyValueSpans { key: key_span, value: value_span });
    block.entries.push(KeyValue { key: key.to_owned(), value, spans });
}

fn is_key(word: &str) -> bool {
    !word.is_empty()
        && word.chars().all(|letter| letter.is_alphanumeric() || "-–—_.".contains(letter))
}

/// Splits a line into its key and all that follows the `=` or `:`.
fn split_at_separator(text: &str) -> Option<(&str, Option<&str>)> {
    let ini = parse_line(text)?;
    let (key, rest) = ini.general_section().iter().next()?;
    let key = text.get(..key.len())?;
    let rest = text.get(text.len() - rest.len()..)?;
    // `ctx size = 8` has a key of two words, but `ot exps=CPU` and `m C:\x` have no separator.
    let is_several_words = key.split(' ').all(is_key) && text[key.len()..].starts_with(" =");
    (is_key(trim(key)) || is_several_words).then_some((trim(key), Some(rest)))
}

/// Splits a line after its first word. The rest is `None` if the key stands alone.
fn split_at_space(text: &str) -> Option<(&str, Option<&str>)> {
    let key_end = text.find(|letter| is_blank(letter) || COMMENT.contains(&letter));
    let (key, rest) = text.split_at(key_end.unwrap_or(text.len()));
    if !is_key(key) || key.ends_with(".gguf") {
        return None;
    }
    let has_value = !without_comment(rest).is_empty();
    Some((key, has_value.then_some(rest)))
}
