//! Splitting a pasted command into words, whichever shell it was written for.

use std::iter::Peekable;
use std::str::CharIndices;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::program;
use super::word::Word;
use crate::config::ini::quoting::{COMMENT, closing_quote};
use crate::config::whitespace::is_blank;
use crate::llama::flags::is_flag;

/// Splits `line` as a shell would, except that the backslashes of a Windows path stay. It stops at
/// a comment, a pipe or a redirection. `None` if a quote is not closed.
pub fn split(line: &str) -> Option<Vec<Word>> {
    let mut words = Vec::new();
    let mut letters = line.char_indices().peekable();
    while let Some(&(start, first)) = letters.peek() {
        // PowerShell's call operator stands before a program, and may touch its quote.
        let is_call = first == '&'
            && line[start + 1..].trim_start_matches(is_blank).starts_with(['"', '\''])
            && words.iter().all(|word: &Word| program::powershell_variable(&word.text).is_some());
        if is_blank(first) || is_call {
            letters.next();
        } else if COMMENT.contains(&first) || ends_command(&line[start..], &words) {
            break;
        } else {
            words.push(read_word(line, &mut letters)?);
        }
    }
    remove_continuation_mark(line, &mut words);
    read_powershell_variables(line, &mut words);
    Some(words)
}

/// Takes one word from `letters`, which run over `line`. `None` if a quote in it is not closed.
fn read_word(line: &str, letters: &mut Peekable<CharIndices>) -> Option<Word> {
    let &(start, first) = letters.peek()?;
    let is_quoted = closing_quote(first).is_some();
    let mut word = Word { text: String::new(), start, end: start, after_equals: None, is_quoted };
    let mut awaited_quote = None;
    let mut is_windows_path = false;
    while let Some((index, letter)) =
        letters.next_if(|(_, letter)| awaited_quote.is_some() || !is_blank(*letter))
    {
        // An apostrophe in a name, or a quote inside bare JSON, opens nothing.
        let may_open_quote = index == start || word.after_equals == Some(index);
        if may_open_quote {
            is_windows_path = starts_as_windows_path(&line[index..]);
        }
        if index > start
            && !is_windows_path
            && let Some(&(_, next)) = letters.peek()
            && escapes(letter, next, awaited_quote)
        {
            letters.next();
            word.text.push(next);
        } else if awaited_quote == Some(letter) {
            awaited_quote = None;
        } else if may_open_quote && closing_quote(letter).is_some() {
            awaited_quote = closing_quote(letter);
        } else {
            if letter == '=' && !is_quoted {
                word.after_equals.get_or_insert(index + 1);
            }
            word.text.push(letter);
        }
    }
    word.end = letters.peek().map_or(line.len(), |(index, _)| *index);
    // Windows PowerShell needs JSON's quotes escaped even within single quotes, and cmd without any.
    if word.text.starts_with("{\\\"") {
        word.text = word.text.replace("\\\"", "\"");
    }
    awaited_quote.is_none().then_some(word)
}

/// Whether `letter` escapes the `next`: a space outside quotes, or a `"` inside double quotes, for
/// which each shell has its own way.
fn escapes(letter: char, next: char, awaited_quote: Option<char>) -> bool {
    matches!((awaited_quote, letter, next), (None, '\\', ' ') | (Some('"'), '\\' | '`' | '"', '"'))
}

/// Whether `text`, after any quote, starts with a drive, a server, a variable or a dot, and then a
/// backslash. Nothing is escaped in such a path, so it may end in a backslash.
fn starts_as_windows_path(text: &str) -> bool {
    static START: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?i)^"?([a-z]:|\\|%\w+%|\$env:\w+|\.\.?)\\"#).ok());
    START.as_ref().is_some_and(|start| start.is_match(text))
}

/// Removes the mark with which sh, cmd or PowerShell continues a line.
fn remove_continuation_mark(line: &str, words: &mut Vec<Word>) {
    words.pop_if(|last| !last.is_quoted && matches!(last.text.as_str(), "\\" | "^" | "`"));
    let Some(last) = words.last_mut() else {
        return;
    };
    // The mark may touch the last word. A backslash after others is the end of a Windows folder.
    let has_only_final_backslash = last.text.find('\\') == Some(last.text.len().saturating_sub(1));
    let written = &line[..last.end];
    if written.ends_with(['^', '`']) || (has_only_final_backslash && written.ends_with('\\')) {
        last.text.pop();
        last.end -= 1;
    }
}

/// Turns each `$env:NAME = "value";` at the start of a command into the one word `NAME=value`.
fn read_powershell_variables(line: &str, words: &mut Vec<Word>) {
    let mut index = 0;
    while let Some(word) = words.get(index)
        && let Some(rest) = program::powershell_variable(&word.text)
    {
        let mut variable = Word { text: rest.to_owned(), ..*word };
        let mut last = index;
        if let [sign, value, ..] = &words[index + 1..]
            && sign.text == "="
        {
            variable.text = format!("{rest}={}", value.text);
            variable.after_equals = Some(sign.end);
            variable.end = value.end;
            last += 2;
        }
        if line[..variable.end].ends_with(';') {
            variable.text.pop();
            variable.end -= 1;
        }
        // A program's path may start with a variable too.
        if !program::is_variable(&variable.text) {
            return;
        }
        words.drain(index..last);
        words[index] = variable;
        index += 1;
    }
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
    ["|", ">", "1>", "2>", "*>", "&"].iter().any(|sign| rest.starts_with(sign))
}
