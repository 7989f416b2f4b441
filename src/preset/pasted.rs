//! A command line, pasted into a preset or given to the gateway, as entries.

use super::lines::{Block, Entry, Place};
use super::quoting::{COMMENT, closing_quote};
use super::text::is_blank;
use crate::diagnostic::{Diagnostic, Span, shorten};
use crate::flags::{FlagTable, undashed};

/// Web pages and word processors turn `--` into the longer two.
pub const DASHES: [char; 3] = ['-', '–', '—'];

struct Word {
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

fn is_engine(word: &str) -> bool {
    let program = word.rsplit(['/', '\\']).next().unwrap_or_default();
    !word.contains('=') && matches!(program, "llama-server" | "llama-server.exe")
}

/// What may stand before the program: a prompt, or `NAME=value`.
fn is_prelude(word: &str) -> bool {
    let is_variable =
        |name: &str| name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    matches!(word, "$" | "&" | "export" | "env")
        || word.split_once('=').is_some_and(|(name, _)| !name.is_empty() && is_variable(name))
}

/// Not `--ctx-size = 8`, which is a setting whose key has dashes.
pub fn is_command(line: &str) -> bool {
    let mut words = line.split(is_blank).filter(|word| !word.is_empty()).peekable();
    if let Some(flag) = words.next_if(|word| is_flag(word)) {
        return !flag.ends_with([':', '='])
            && !words.next().is_some_and(|word| word.starts_with(['=', ':']));
    }
    let words = split(line).unwrap_or_default();
    match words.iter().find(|word| !is_prelude(&word.text)) {
        Some(program) => is_engine(&program.text),
        // A variable on a line of its own, above the command.
        None => !words.is_empty() && (line.starts_with("export ") || line.ends_with(" \\")),
    }
}

pub fn read(line: &str, span: Span, block: &mut Block) {
    let at =
        |start, end| Span { line: span.line, start: span.start + start, end: span.start + end };
    let Some(words) = split(line) else {
        let problem =
            Diagnostic::error("a quote on this line is not closed", "close it on the same line");
        return block.diagnostics.push(problem.at(span));
    };
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next() {
        let (name, attached) =
            word.text.split_once('=').map_or((&*word.text, None), |(n, v)| (n, Some(v)));
        let key_end = word.after_equals.map_or(word.end, |after| after - 1);
        let mut value = attached.map(str::to_owned);
        let mut value_span = at(word.after_equals.unwrap_or(word.end), word.end);
        let key = match is_flag(name) {
            true => name.to_owned(),
            false if attached.is_some() => format!("env.{name}"),
            false => continue,
        };
        // Several words are one value: a path with spaces, or the two numbers of a range.
        while let Some(next) =
            words.next_if(|next| is_flag(name) && (next.is_quoted || !is_flag(&next.text)))
        {
            value_span.end = span.start + next.end;
            match &mut value {
                Some(text) => *text = format!("{text} {}", next.text),
                None => (value, value_span.start) = (Some(next.text), span.start + next.start),
            }
        }
        let place = Place { key: at(word.start, key_end), value: value_span, is_pasted: true };
        block.entries.push(Entry { key, value, place: Some(place) });
    }
}

/// As a shell would, except that the backslashes of a Windows path stay. `None` for an open quote.
fn split(line: &str) -> Option<Vec<Word>> {
    let mut words: Vec<Word> = Vec::new();
    let mut letters = line.char_indices().peekable();
    while let Some(&(start, first)) = letters.peek() {
        let is_shell_tail =
            ["|", ">", "1>", "2>", "&"].iter().any(|sign| line[start..].starts_with(sign));
        if COMMENT.contains(&first) || (is_shell_tail && !words.is_empty()) {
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

/// The gateway's own command line, which a shell has split already.
pub fn arguments(words: &[String], flags: &FlagTable) -> Result<Vec<Entry>, Diagnostic> {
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
        entries.push(Entry { key: key.to_owned(), value, place: None });
    }
    Ok(entries)
}
