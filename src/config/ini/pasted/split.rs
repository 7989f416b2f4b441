//! Splitting a pasted command into words, whichever shell it was written for.

use std::iter::Peekable;
use std::str::CharIndices;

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
        if COMMENT.contains(&first) || ends_command(&line[start..], &words) {
            break;
        }
        if is_blank(first) {
            letters.next();
        } else {
            words.push(read_word(line, &mut letters)?);
        }
    }
    remove_continuation_mark(line, &mut words);
    Some(words)
}

/// Takes one word from `letters`, which run over `line`. `None` if a quote in it is not closed.
fn read_word(line: &str, letters: &mut Peekable<CharIndices>) -> Option<Word> {
    let &(start, first) = letters.peek()?;
    let is_quoted = closing_quote(first).is_some();
    let mut word = Word { text: String::new(), start, end: start, after_equals: None, is_quoted };
    let mut awaited_quote = None;
    while let Some((index, letter)) =
        letters.next_if(|(_, letter)| awaited_quote.is_some() || !is_blank(*letter))
    {
        // An apostrophe in a name, or a quote inside bare JSON, opens nothing.
        let may_open_quote = index == start || word.after_equals == Some(index);
        if letter == '\\'
            && index > start
            && let Some(&(_, next)) = letters.peek()
            && can_be_escaped(next, awaited_quote)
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
    awaited_quote.is_none().then_some(word)
}

/// Whether a backslash escapes `letter`: a space outside quotes, or a `"` inside double quotes.
fn can_be_escaped(letter: char, awaited_quote: Option<char>) -> bool {
    matches!((awaited_quote, letter), (None, ' ') | (Some('"'), '"'))
}

/// Removes the mark with which sh, cmd or PowerShell continues a line.
fn remove_continuation_mark(line: &str, words: &mut Vec<Word>) {
    words.pop_if(|last| !last.is_quoted && matches!(last.text.as_str(), "\\" | "^" | "`"));
    let Some(last) = words.last_mut() else {
        return;
    };
    // The mark may touch the last word. With other backslashes in it, that is a Windows folder.
    let has_only_final_backslash = last.text.find('\\') == Some(last.text.len().saturating_sub(1));
    if has_only_final_backslash && line[..last.end].ends_with('\\') {
        last.text.pop();
        last.end -= 1;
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
    ["|", ">", "1>", "2>", "&"].iter().any(|sign| rest.starts_with(sign))
}
