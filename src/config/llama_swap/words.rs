//! A `cmd` as llama-swap splits it, and the same words as a preset's command.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::config::command::Quoting;

/// A character for private use. It stands in for `#`, at which a shell would start a comment.
const HASH: &str = "\u{f8f2}";

/// What only a command for Windows has: its kinds of program, a drive, or backslashes in a path.
static WINDOWS_SIGN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let program = r#"^\s*("[^"]*|\S*)\.(exe|bat|cmd)\b|^\s*"?[a-z]:/"#;
    let path = r#"(^|[\s"=])([a-z]:\\|\.\.?\\\w|\\\\[\w.-]+\\)|\w\\[\w.-]+\.gguf"#;
    Regex::new(&format!("(?i){program}|{path}")).ok()
});

/// Drops the lines that are comments, and the backslash at the end of a line.
pub fn without_comments(command: &str) -> String {
    let lines = command.lines().filter(|line| !line.trim_start().starts_with('#'));
    let lines = lines.map(|line| line.trim().strip_suffix('\\').unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n")
}

/// The rules of the system that `commands` were written for. llama-swap takes those of the system
/// that it runs on, which need not be this one.
pub fn quoting_of(commands: &[&str]) -> Quoting {
    let is_for_unix = |command: &str| command.trim_start().starts_with('/');
    let is_for_windows = |command: &&str| {
        !is_for_unix(command) && WINDOWS_SIGN.as_ref().is_some_and(|sign| sign.is_match(command))
    };
    if commands.iter().any(is_for_windows) {
        Quoting::Windows
    } else if commands.iter().any(|command| is_for_unix(command) || command.contains(" '")) {
        Quoting::Posix
    } else {
        Quoting::NATIVE
    }
}

/// Splits a command. A `#` is an ordinary character, and an open quote runs to the end.
pub fn split(command: &str, quoting: Quoting) -> Vec<String> {
    let text = command.trim().replace('#', HASH);
    let closed = ["", "\"", "'"].map(|quote| format!("{text}{quote}"));
    let words = closed.iter().find_map(|text| quoting.split(text)).unwrap_or_default();
    words.iter().map(|word| word.replace(HASH, "#")).collect()
}

/// Joins words into a command that `quoting` splits into them again.
pub fn join(words: &[String], quoting: Quoting) -> String {
    words.iter().map(|word| quote(word, quoting)).collect::<Vec<_>>().join(" ")
}

/// Quotes a word, if possible in a way that means the same on every system.
fn quote(word: &str, quoting: Quoting) -> String {
    let is_portable = |form: &String| {
        let systems = [Quoting::Posix, Quoting::Windows];
        systems.iter().all(|system| system.split(form).is_some_and(|words| words == [word]))
    };
    // A preset would take these for a comment, or for the mark of a line that goes on.
    let may_be_bare = !word.starts_with([';', '^', '`'])
        && !word.ends_with('\\')
        && !word.contains(char::is_whitespace);
    let mut forms = may_be_bare.then(|| word.to_owned()).into_iter().chain([format!("\"{word}\"")]);
    forms.find(is_portable).unwrap_or_else(|| match quoting {
        Quoting::Posix => shell_words::quote(word).into_owned(),
        Quoting::Windows => quote_for_windows(word),
    })
}

/// Backslashes are doubled only where a quote follows them.
fn quote_for_windows(word: &str) -> String {
    let pieces = word.split('"').map(|piece| {
        let last_backslashes = &piece[piece.trim_end_matches('\\').len()..];
        format!("{piece}{last_backslashes}")
    });
    format!("\"{}\"", pieces.collect::<Vec<_>>().join("\\\""))
}
