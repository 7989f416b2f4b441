//! Reading a command line that was pasted into a preset.

pub mod program;
mod split;
mod word;

use super::block::Block;
use crate::base::diagnostic::{Diagnostic, Span};
use crate::config::key_value::{KeyValue, KeyValueSpans};
use crate::config::whitespace::is_blank;
use crate::llama::flags::is_flag;
use split::split;
use word::Word;

/// Whether `line` follows the rules of a command line. `--ctx-size = 8` does not: it is a setting
/// whose key has dashes. `--ctx-size = 8 --jinja` does.
pub fn is_command(line: &str) -> bool {
    // `gateway.command llama-server -m x` is a setting that lacks its `=`.
    if line.get(.."gateway.".len()).is_some_and(|start| start.eq_ignore_ascii_case("gateway.")) {
        return false;
    }
    let mut pieces = line.split(is_blank).filter(|piece| !piece.is_empty());
    let words = split(line).unwrap_or_default();
    let Some(flag) = pieces.next().filter(|piece| is_flag(piece)) else {
        return program::starts_command(line, &words);
    };
    let second = pieces.next().unwrap_or_default();
    let has_separator = flag.ends_with([':', '=']) || second.starts_with(['=', ':']);
    !has_separator || words.iter().skip(1).any(Word::is_surely_flag)
}

/// The words of one line of a command, whichever shell it was written for. `None` if a quote is not
/// closed.
pub fn words(line: &str) -> Option<Vec<String>> {
    Some(split(line)?.into_iter().map(|word| word.text).collect())
}

/// Adds the variables and flags of a command to `block`, with a warning for what is left out of it.
/// `span` is where `line` stands in the file.
pub fn read(line: &str, span: Span, block: &mut Block) {
    let Some(words) = split(line) else {
        let problem =
            Diagnostic::error("a quote on this line is not closed", "close it on the same line");
        block.diagnostics.push(problem.at(span));
        return;
    };
    let engine = program::engine_index(&words);
    let starts_with_flag = words.first().is_some_and(|word| is_flag(&word.text));
    let prelude_length = if starts_with_flag { 0 } else { engine.unwrap_or(words.len()) };
    let (prelude, command) = words.split_at(prelude_length);
    let span_of = |word: &Word| part_of(span, word.start, word.end);

    for word in prelude.iter().filter(|word| program::is_variable(&word.text)) {
        if let Some((name, value)) = word.text.split_once('=') {
            block.entries.push(KeyValue {
                key: format!("env.{name}"),
                value: Some(value.to_owned()),
                spans: Some(spans_within(word, span)),
            });
        }
    }
    if let Some((word, warning)) = program::left_out_wrapper(prelude) {
        block.diagnostics.push(warning.at(span_of(word)));
    }
    if let Some(word) = engine.map(|index| &words[index]) {
        block.engine_warning =
            program::left_out_engine(&word.text).map(|warning| warning.at(span_of(word)));
    }
    // Several words are one value: a path with spaces, or the two numbers of a range.
    for group in command.chunk_by(|_, next| next.is_quoted || !is_flag(&next.text)) {
        if let [flag, values @ ..] = group
            && is_flag(&flag.text)
        {
            block.entries.push(entry_of(flag, values, span));
        }
    }
}

/// The span in the file of the bytes `start..end` of a command.
fn part_of(line: Span, start: usize, end: usize) -> Span {
    Span { line: line.line, start: line.start + start, end: line.start + end }
}

/// The spans of the key and of the value within one word, which need not have a value.
fn spans_within(word: &Word, line: Span) -> KeyValueSpans {
    KeyValueSpans {
        key: part_of(line, word.start, word.after_equals.map_or(word.end, |after| after - 1)),
        value: part_of(line, word.after_equals.unwrap_or(word.end), word.end),
    }
}

/// Makes one entry of a flag and the words up to the next. An `=` or `:` between them is dropped,
/// however it is spaced.
fn entry_of(flag: &Word, values: &[Word], line: Span) -> KeyValue {
    let mut spans = spans_within(flag, line);
    let (key, mut value) = match flag.text.split_once('=') {
        Some((key, attached)) => (key, Some(attached.to_owned())),
        None => (flag.text.trim_end_matches(':'), None),
    };
    let mut expects_separator = key.len() == flag.text.len();
    for word in values {
        let mut text = word.text.as_str();
        let mut start = word.start;
        if expects_separator && !word.is_quoted && (text.starts_with('=') || text == ":") {
            text = &text[1..];
            start += 1;
        }
        expects_separator = false;
        if start == word.end {
            continue;
        }
        spans.value.end = line.start + word.end;
        match &mut value {
            Some(earlier) if !earlier.is_empty() => *earlier += &format!(" {text}"),
            _ => {
                value = Some(text.to_owned());
                spans.value.start = line.start + start;
            }
        }
    }
    KeyValue { key: key.to_owned(), value, spans: Some(spans) }
}
