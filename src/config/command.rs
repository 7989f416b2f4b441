//! A command line in the preset, split into words without a shell.

use std::fmt;

use crate::base::diagnostic::{Diagnostic, shorten};
use crate::base::redact;

/// Stands for the port that the server must listen on.
pub const PORT: &str = "${PORT}";
/// Stands for the id of the server's process, in the command that stops it.
pub const PID: &str = "${PID}";

/// The words that mean something only to a shell.
const SHELL_OPERATORS: [&str; 11] =
    ["|", "||", "&", "&&", "<", ">", ">>", "1>", "2>", "&>", "2>&1"];

/// The rules by which a system splits a command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// Both quotes group, and a backslash escapes.
    Posix,
    /// Only `"` groups, and a backslash escapes nothing else.
    Windows,
}

impl Quoting {
    /// The rules of the system that this program is built for.
    pub const NATIVE: Self = if cfg!(windows) { Self::Windows } else { Self::Posix };

    /// Splits `text` into words. `None` if a quote is not closed, which Windows allows.
    pub fn split(self, text: &str) -> Option<Vec<String>> {
        match self {
            Self::Posix => shell_words::split(text).ok(),
            Self::Windows => Some(split_for_windows(text)),
        }
    }
}

/// winsplit drops an empty word, such as that of `--inference-path ""`. So each word that starts
/// with a quote carries a character for private use through it.
fn split_for_windows(text: &str) -> Vec<String> {
    const FILLER: char = '\u{f8ff}';
    let mut filled = String::new();
    let mut previous = ' ';
    for letter in text.chars() {
        if letter == '"' && previous.is_ascii_whitespace() {
            filled.push(FILLER);
        }
        filled.push(letter);
        previous = letter;
    }
    winsplit::split(&filled).iter().map(|word| word.replace(FILLER, "")).collect()
}

/// A command whose placeholders are yet to be filled in. It prints without its secrets.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CommandTemplate {
    /// The whole of it, before it was split.
    pub text: String,
    /// The `NAME=value` words that stand before the program.
    pub variables: Vec<(String, String)>,
    pub program: String,
    pub args: Vec<String>,
}

impl CommandTemplate {
    pub fn parse(text: &str, quoting: Quoting) -> Result<Self, Diagnostic> {
        let Some(words) = quoting.split(text) else {
            let hint = "close it; a command goes on in the next line only after a final backslash";
            return Err(Diagnostic::error("a quote in this command is not closed", hint));
        };
        let mut words = words.into_iter().peekable();
        let mut variables = Vec::new();
        while let Some(variable) = words.peek().and_then(|word| assignment(word)) {
            variables.push(variable);
            words.next();
        }
        let Some(program) = words.next().filter(|word| !word.is_empty() && !word.starts_with('-'))
        else {
            let hint = "start it with the program's name or path";
            return Err(Diagnostic::error("this command names no program", hint));
        };
        Ok(Self { text: text.to_owned(), variables, program, args: words.collect() })
    }

    /// Whether `placeholder` stands anywhere in it.
    pub fn uses(&self, placeholder: &str) -> bool {
        self.text.contains(placeholder)
    }

    /// Whether its program is one that runs containers.
    pub fn starts_container(&self) -> bool {
        let name = self.program.rsplit(['/', '\\']).next().unwrap_or_default();
        ["docker", "podman", "nerdctl"].contains(&name.trim_end_matches(".exe"))
    }

    /// The program and its arguments, with their secrets hidden.
    pub fn shown_words(&self) -> Vec<String> {
        redact::hide_in_arguments(&[std::slice::from_ref(&self.program), &self.args].concat())
    }

    /// A warning for the first word that was probably written for a shell.
    pub fn shell_warning(&self) -> Option<Diagnostic> {
        let is_for_shell = |word: &&String| {
            let is_bare = self.text.split_whitespace().any(|written| written == *word);
            is_bare && (SHELL_OPERATORS.contains(&word.as_str()) || *word == "$PORT")
        };
        let word = self.args.iter().find(is_for_shell)?;
        Some(Diagnostic::warning(
            format!("`{}` is passed on as it is, since no shell runs the command", shorten(word)),
            "the port is `${PORT}`; for pipes and redirections, name a script or write `sh -c '...'`",
        ))
    }
}

impl fmt::Display for CommandTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&redact::hide(&self.text))
    }
}

impl fmt::Debug for CommandTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Whether `name` can be that of a variable.
pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// The name and the value in a word of the form `NAME=value`.
fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    is_variable_name(name).then(|| (name.to_owned(), value.to_owned()))
}

#[test]
fn a_command_is_split_by_its_systems_rules() {
    for (quoting, text, words) in [
        (Quoting::Posix, r#"A=1 run 'a b' c\ d "{\"x\": 1}" B=2"#, r#"run|a b|c d|{"x": 1}|B=2"#),
        (Quoting::Posix, "run a#b '#c' ''", "run|a#b|#c|"),
        (
            Quoting::Windows,
            r#""C:\My Apps\s.exe" -m D:\a\b.bin it's"#,
            r"C:\My Apps\s.exe|-m|D:\a\b.bin|it's",
        ),
        (Quoting::Windows, r#"s --path "" "a "" b" -x"#, r#"s|--path||a " b|-x"#),
        (Quoting::Windows, r#"s --json "{\"x\": 1}" \\nas\m"#, r#"s|--json|{"x": 1}|\\nas\m"#),
    ] {
        let command = CommandTemplate::parse(text, quoting).unwrap();
        assert_eq!(command.shown_words().join("|"), words);
    }
    for text in ["run 'a", "A=1", "--port 1", "'' a"] {
        assert!(CommandTemplate::parse(text, Quoting::Posix).is_err(), "{text}");
    }
}
