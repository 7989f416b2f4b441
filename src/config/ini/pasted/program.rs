//! What stands before the flags of a pasted command: variables, wrappers and the engine's name.

use super::word::Word;
use crate::base::diagnostic::{Diagnostic, shorten};
use crate::llama::flags::is_flag;

/// Wrappers and shell words that change nothing about how the engine runs.
const HARMLESS: [&str; 15] = [
    "$", "&", "&&", "export", "env", "exec", "command", "nohup", "time", "setsid", "stdbuf", "cmd",
    "call", "set", "start",
];

/// Wrappers that change how the engine runs. Any other program counts as one too, if the engine and
/// a flag follow it.
const WRAPPERS: [&str; 9] =
    ["taskset", "numactl", "nice", "ionice", "chrt", "sudo", "doas", "prime-run", "cd"];

/// A program's name in lower case, without its folder and its `.exe`.
pub fn file_name(word: &str) -> String {
    let name = word.rsplit(['/', '\\']).next().unwrap_or_default().to_ascii_lowercase();
    name.strip_suffix(".exe").unwrap_or(&name).to_owned()
}

/// Whether `word` has the form `NAME=value`, with a name in capitals.
pub fn is_variable(word: &str) -> bool {
    let is_name_letter =
        |letter: char| letter.is_ascii_uppercase() || letter.is_ascii_digit() || letter == '_';
    word.split_once('=')
        .is_some_and(|(name, _)| !name.is_empty() && name.chars().all(is_name_letter))
}

/// What follows `$env:`, if `text` starts so.
pub fn powershell_variable(text: &str) -> Option<&str> {
    let (prefix, rest) = text.split_at_checked("$env:".len())?;
    prefix.eq_ignore_ascii_case("$env:").then_some(rest)
}

fn is_harmless(word: &str) -> bool {
    is_variable(word) || HARMLESS.contains(&file_name(word).as_str())
}

/// Finds the word that names the engine: `llama-server`, a copy such as `llama-server-cuda`, or
/// `llama serve`.
pub fn engine_index(words: &[Word]) -> Option<usize> {
    if is_flag(&words.first()?.text) {
        return None;
    }
    (0..words.len()).find(|&index| {
        let word = &words[index].text;
        let name = file_name(word);
        let next = words.get(index + 1).map(|next| next.text.as_str());
        let is_server = name.contains("llama-server") && !name.contains('.');
        let is_all_in_one = name == "llama" && matches!(next, Some("serve" | "server"));
        !word.contains('=') && (is_server || is_all_in_one)
    })
}

/// Whether a line that does not start with a flag is a command, or the start of one.
pub fn starts_command(line: &str, words: &[Word]) -> bool {
    let Some(first) = words.first().map(|word| word.text.as_str()) else {
        return false;
    };
    let is_setting = first.ends_with(':')
        || (first.contains('=') && !is_variable(first))
        || words.get(1).is_some_and(|second| second.text.starts_with(['=', ':']));
    if is_setting {
        return false;
    }
    let is_continued = [" \\", " ^", " `"].iter().any(|mark| line.ends_with(mark));
    let name = file_name(first);
    let is_wrapper = WRAPPERS.contains(&name.as_str()) || HARMLESS.contains(&name.as_str());
    let Some(engine) = engine_index(words) else {
        // Variables or a wrapper on a line of their own, above the engine.
        let has_only_variables = words.iter().all(|word| is_harmless(&word.text));
        let wraps_next_line = is_continued && (is_wrapper || has_only_variables);
        let sets_variables =
            matches!(name.as_str(), "export" | "set") || powershell_variable(line).is_some();
        return wraps_next_line || (has_only_variables && sets_variables);
    };
    // Without any of these, `gateway.engine /opt/llama-server` is a key and its value.
    is_wrapper
        || words[..engine].iter().all(|word| is_harmless(&word.text))
        || words[engine..].iter().any(|word| is_flag(&word.text))
        || is_continued
}

/// A warning for the first of the words before the engine that would have changed how it runs.
pub fn left_out_wrapper(words: &[Word]) -> Option<(&Word, Diagnostic)> {
    let is_program = |word: &&Word| !is_harmless(&word.text) && !word.text.starts_with('-');
    let wrapper = words.iter().find(is_program)?;
    let message =
        format!("`{}` is left out: warmbunk starts the engine itself", shorten(&wrapper.text));
    let hint = "to keep it, write a script that ends in `llama-server \"$@\"`, and name that in `gateway.engine`";
    Some((wrapper, Diagnostic::warning(message, hint)))
}

/// A warning if the pasted program is a particular build. It is not run, since a path such as
/// `./llama-server` or another machine's would disable a section that works with any engine.
pub fn left_out_engine(program: &str) -> Option<Diagnostic> {
    if !program.contains(['/', '\\'])
        && matches!(file_name(program).as_str(), "llama-server" | "llama")
    {
        return None;
    }
    let shown = shorten(program);
    Some(Diagnostic::warning(
        format!(
            "the pasted `{shown}` is not run: only `gateway.engine` or --engine picks the engine"
        ),
        format!("to run that build, add `gateway.engine = {shown}`; otherwise remove its path"),
    ))
}
