//! A command line, pasted into a preset or given to the gateway, as entries.

pub mod program;

use super::lines::{Block, KeyValue, Place};
use super::quoting::{COMMENT, closing_quote};
use super::text::is_blank;
use crate::base::diagnostic::{Diagnostic, Span, shorten};
use crate::llama::flags::{FlagTable, undashed};

/// Web pages and word processors turn `--` into the longer two.
pub const DASHES: [char; 3] = ['-', '–', '—'];

/// One word of a command, without its quotes, and where it stands in the line.
pub struct Word {
    text: String,
    start: usize,
    end: usize,
    /// Where its value starts, if it has the form `--flag=value` or `NAME=value`.
    after_equals: Option<usize>,
    is_quoted: bool,
}

fn is_flag(word: &str) -> bool {
    word.starts_with(DASHES) && word.trim_start_matches(DASHES).starts_with(char::is_alphabetic)
}

/// Whether `word` can only be another option, and not a piece of a value such as JSON or a sentence.
fn is_plain_flag(word: &Word) -> bool {
    let name = word.text.split('=').next().unwrap_or_default();
    let is_name_letter = |c: char| c.is_ascii_alphanumeric() || c == '_' || DASHES.contains(&c);
    !word.is_quoted && is_flag(name) && name.chars().all(is_name_letter)
}

/// Whether `line` follows the rules of a command line. `--ctx-size = 8` does not: it is a setting
/// whose key has dashes. `--ctx-size = 8 --jinja` does.
pub fn is_command(line: &str) -> bool {
    let mut pieces = line.split(is_blank).filter(|piece| !piece.is_empty());
    let words = split(line).unwrap_or_default();
    let Some(flag) = pieces.next().filter(|piece| is_flag(piece)) else {
        return program::starts_command(line, &words);
    };
    let has_separator =
        flag.ends_with([':', '=']) || pieces.next().is_some_and(|it| it.starts_with(['=', ':']));
    !has_separator || words.iter().skip(1).any(is_plain_flag)
}

pub fn read(line: &str, span: Span, block: &mut Block) {
    let Some(words) = split(line) else {
        let problem =
            Diagnostic::error("a quote on this line is not closed", "close it on the same line");
        return block.diagnostics.push(problem.at(span));
    };
    let engine = program::engine_index(&words);
    let starts_with_flag = words.first().is_some_and(|word| is_flag(&word.text));
    let prelude_length = if starts_with_flag { 0 } else { engine.unwrap_or(words.len()) };
    let (prelude, command) = words.split_at(prelude_length);
    let at = |word: &Word| part_of(span, word.start, word.end);

    for word in prelude.iter().filter(|word| program::is_variable(&word.text)) {
        if let Some((name, value)) = word.text.split_once('=') {
            let (key, value) = (format!("env.{name}"), Some(value.to_owned()));
            block.entries.push(KeyValue { key, value, place: Some(place_of(word, span)) });
        }
    }
    if let Some((word, warning)) = program::left_out_wrapper(prelude) {
        block.diagnostics.push(warning.at(at(word)));
    }
    if let Some(word) = engine.map(|index| &words[index]) {
        block.engine_warning = program::left_out_engine(&word.text).map(|it| it.at(at(word)));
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

fn part_of(line: Span, start: usize, end: usize) -> Span {
    Span { line: line.line, start: line.start + start, end: line.start + end }
}

/// The places of the key and of the value within one word, which need not have a value.
fn place_of(word: &Word, line: Span) -> Place {
    let key = part_of(line, word.start, word.after_equals.map_or(word.end, |after| after - 1));
    let value = part_of(line, word.after_equals.unwrap_or(word.end), word.end);
    Place { key, value, is_pasted: true }
}

/// A flag and the words up to the next. An `=` or `:` between them is dropped, however it is spaced.
fn entry_of(flag: &Word, values: &[Word], line: Span) -> KeyValue {
    let mut place = place_of(flag, line);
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
        place.value.end = line.start + word.end;
        match &mut value {
            Some(earlier) if !earlier.is_empty() => *earlier += &format!(" {text}"),
            _ => {
                value = Some(text.to_owned());
                place.value.start = line.start + start;
            }
        }
    }
    KeyValue { key: key.to_owned(), value, place: Some(place) }
}

/// As a shell would, except that the backslashes of a Windows path stay. `None` for an open quote.
fn split(line: &str) -> Option<Vec<Word>> {
    let mut words: Vec<Word> = Vec::new();
    let mut letters = line.char_indices().peekable();
    while let Some(&(start, first)) = letters.peek() {
        if COMMENT.contains(&first) || ends_command(&line[start..], &words) {
            break;
        }
        if letters.next_if(|(_, letter)| is_blank(*letter)).is_some() {
            continue;
        }
        let is_quoted = closing_quote(first).is_some();
        let mut word =
            Word { text: String::new(), start, end: start, after_equals: None, is_quoted };
        let mut quote = None;
        while let Some((at, letter)) =
            letters.next_if(|(_, letter)| quote.is_some() || !is_blank(*letter))
        {
            // An apostrophe in a name, or a quote inside bare JSON, opens nothing.
            let may_open = at == start || word.after_equals == Some(at);
            let escapable = |next: char| {
                if quote.is_some() { quote == Some('"') && next == '"' } else { next == ' ' }
            };
            if let Some((_, escaped)) =
                letters.next_if(|(_, next)| letter == '\\' && at > start && escapable(*next))
            {
                word.text.push(escaped);
            } else if quote == Some(letter) {
                quote = None;
            } else if may_open && closing_quote(letter).is_some() {
                quote = closing_quote(letter);
            } else {
                if letter == '=' && !is_quoted {
                    word.after_equals.get_or_insert(at + 1);
                }
                word.text.push(letter);
            }
        }
        word.end = letters.peek().map_or(line.len(), |(at, _)| *at);
        words.push(quote.is_none().then_some(word)?);
    }
    // The marks with which sh, cmd and PowerShell continue a line.
    words.pop_if(|last| !last.is_quoted && matches!(last.text.as_str(), "\\" | "^" | "`"));
    let is_continued =
        |last: &&mut Word| last.text.find('\\') == Some(last.text.len().saturating_sub(1));
    if let Some(last) =
        words.last_mut().filter(is_continued).filter(|last| line[..last.end].ends_with('\\'))
    {
        last.text.pop();
        last.end -= 1;
    }
    Some(words)
}

/// Whether `rest` is a pipe, a redirection or another command after the engine's.
fn ends_command(rest: &str, words: &[Word]) -> bool {
    let Some(first) = words.first() else {
        return false;
    };
    if rest.starts_with("&&") {
        // In `cd build && ./llama-server` the engine is still to come.
        return is_flag(&first.text) || program::engine_index(words).is_some();
    }
    ["|", ">", "1>", "2>", "&"].iter().any(|sign| rest.starts_with(sign))
}

/// The gateway's own command line, which a shell has split already.
pub fn arguments(words: &[String], flags: &FlagTable) -> Result<Vec<KeyValue>, Diagnostic> {
    let mut entries = Vec::new();
    let mut words = words.iter().map(String::as_str).peekable();
    while let Some(word) = words.next() {
        if !is_flag(word) {
            let hint = "options start with a dash; `warmbunk --help` lists the commands";
            return Err(Diagnostic::error(format!("unexpected word `{}`", shorten(word)), hint));
        }
        let (key, attached) =
            word.split_once('=').map_or((word, None), |(key, value)| (key, Some(value)));
        let values: Vec<&str> =
            match flags.find(undashed(key)).map(|found| found.flag.value_count()) {
                _ if attached.is_some() => attached.into_iter().collect(),
                Some(count) => words.by_ref().take(count).collect(),
                None => words.next_if(|next| !is_flag(next)).into_iter().collect(),
            };
        let value = (!values.is_empty()).then(|| values.join(" "));
        entries.push(KeyValue { key: key.to_owned(), value, place: None });
    }
    Ok(entries)
}
