//! One value of an engine option: what the writer meant, or why that cannot be known.

use super::flags::{Flag, Spelling};
use super::options::{Value, is_true};
use crate::base::diagnostic::{Diagnostic, by_similarity, shorten};

/// All the words that llama-server itself takes for true or false.
const ENGINE_WORDS: [&str; 8] = ["true", "on", "1", "enabled", "false", "off", "0", "disabled"];

/// The outcome of checking the text of one value.
struct Checked {
    /// The text to pass on, if it is not what was written.
    correction: Option<String>,
    problem: Option<Diagnostic>,
}

impl Checked {
    const AS_WRITTEN: Self = Self { correction: None, problem: None };

    /// The text stays as it is written, with a problem or without.
    fn with_problem(problem: impl Into<Option<Diagnostic>>) -> Self {
        Self { correction: None, problem: problem.into() }
    }
}

/// Reads the `text` of `key`, which is `None` for a key that stands alone. Returns the value to pass
/// to the engine, unless one is missing, and what is wrong with it.
pub fn read(
    key: &str,
    spelling: &Spelling,
    text: Option<&str>,
) -> (Option<Value>, Option<Diagnostic>) {
    let flag = &spelling.flag;
    if flag.value_count() == 0 {
        let (on, problem) = read_switch(key, spelling.negative, text.unwrap_or("true"));
        return (Some(Value::Switch(on)), problem);
    }
    let text = match text {
        Some(text) => text,
        None if flag.takes_on_or_off() => "on",
        None => return (None, Some(wrong_count(key, flag, "needs a value"))),
    };
    let Checked { correction, problem } = check(key, flag, text);
    (Some(Value::Text(correction.unwrap_or_else(|| text.to_owned()))), problem)
}

/// Checks a value by what the option's placeholder and description say of its type.
fn check(key: &str, flag: &Flag, text: &str) -> Checked {
    match flag.placeholder.as_str() {
        "START END" if text.split_whitespace().count() == 2 => Checked::AS_WRITTEN,
        "START END" => Checked::with_problem(wrong_count(key, flag, "takes two values")),
        "N" | "P" | "F" | "INDEX" | "SEED" | "SECONDS" | "SIMILARITY" | "<0...100>" => {
            check_number(key, flag, text)
        }
        list if list.starts_with("N0,") || list.starts_with("MiB0,") => {
            let are_numbers = text.split([',', '/']).all(|item| is_number(item.trim()));
            if are_numbers {
                Checked::AS_WRITTEN
            } else {
                bad_value(key, text, format!("write plain numbers: {list}"))
            }
        }
        "<0|1>" => check_boolean(key, text, ["0", "1"], &["0", "1"]),
        _ if flag.takes_on_or_off() && !matches!(text, "auto" | "-1") => {
            check_boolean(key, text, ["off", "on"], &ENGINE_WORDS)
        }
        _ if flag.is("chat-template-kwargs") => Checked::with_problem(json_problem(key, text)),
        _ if flag.is("chat-template") => check_template(key, flag, text),
        _ => choices(flag)
            .map_or(Checked::AS_WRITTEN, |choices| check_choice(key, flag, text, &choices)),
    }
}

/// The error for too few or too many values.
fn wrong_count(key: &str, flag: &Flag, what: &str) -> Diagnostic {
    Diagnostic::error(format!("`{key}` {what}"), format!("write `{key} = {}`", flag.placeholder))
}

/// Reads the text of a switch. Returns whether the option is on, and a warning if the router might
/// see that otherwise.
fn read_switch(key: &str, negative: bool, text: &str) -> (bool, Option<Diagnostic>) {
    // The router turns the option on for any word that it does not know.
    let first_word =
        text.split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default();
    let Some(said) = is_true(first_word) else {
        let meaning = if negative { "false" } else { "true" };
        let message = format!("`{key}` is a switch, and `{}` counts as `{meaning}`", shorten(text));
        return (true, Some(Diagnostic::warning(message, "write `true` or `false`")));
    };
    let on = said != negative;
    let problem = (!on && !ENGINE_WORDS.contains(&text)).then(|| {
        let message = format!("llama-server would read `{key} = {text}` as its opposite");
        Diagnostic::warning(message, format!("write `{said}` to be understood by both"))
    });
    (on, problem)
}

/// Passes on `meant` in place of `text`, with a warning.
fn corrected(text: &str, meant: &str) -> Checked {
    let message =
        format!("llama-server would not understand `{}`, so it gets `{meant}`", shorten(text));
    let warning = Diagnostic::warning(message, format!("write `{meant}`"));
    Checked { correction: Some(meant.to_owned()), problem: Some(warning) }
}

fn bad_value(key: &str, text: &str, hint: String) -> Checked {
    Checked::with_problem(Diagnostic::bad_value(key, text, hint))
}

/// Checks an option that takes a word for true or false. The engine knows those in `understood`,
/// and any other is corrected to `off` or `on`.
fn check_boolean(key: &str, text: &str, [off, on]: [&str; 2], understood: &[&str]) -> Checked {
    if understood.contains(&text) {
        return Checked::AS_WRITTEN;
    }
    match is_true(text) {
        Some(said) => corrected(text, if said { on } else { off }),
        None if on == "on" && text.eq_ignore_ascii_case("auto") => corrected(text, "auto"),
        None => bad_value(key, text, format!("write `{on}` or `{off}`")),
    }
}

/// The error if `text` is not a JSON object.
fn json_problem(key: &str, text: &str) -> Option<Diagnostic> {
    let error = serde_json::from_str::<serde_json::Map<_, _>>(text).err()?;
    let cause = error.to_string();
    let message = format!(
        "`{key}` is not a JSON object: {}",
        cause.split(" at line").next().unwrap_or_default()
    );
    Some(Diagnostic::error(message, r#"write it like {"enable_thinking": false}"#))
}

/// The names that `--help` lists for `chat-template`. Empty if it lists none.
pub fn built_in_templates(flag: &Flag) -> Vec<&str> {
    let Some((_, list)) = flag.description.split_once("built-in templates:") else {
        return Vec::new();
    };
    list.split(',').filter_map(|item| item.split_whitespace().next()).collect()
}

/// Checks that `chat-template` is a built-in name or a template. The engine takes any other word
/// for a Jinja template, which then is the whole prompt.
fn check_template(key: &str, flag: &Flag, text: &str) -> Checked {
    let names = built_in_templates(flag);
    // Without Jinja, the engine knows a template by its special tokens.
    let is_template = text.contains(['{', '<', '[']);
    if names.is_empty() || text.is_empty() || is_template || names.contains(&text) {
        return Checked::AS_WRITTEN;
    }
    if let Some(name) = names.iter().find(|name| name.eq_ignore_ascii_case(text)) {
        return corrected(text, name);
    }
    let shown = shorten(text);
    let hint = if text.contains(['/', '\\']) || text.ends_with(".jinja") {
        format!("for a file, write `chat-template-file = {shown}`")
    } else {
        let nearest = by_similarity(text, names.into_iter());
        let nearest: Vec<&str> = nearest.into_iter().take(3).map(|(_, name)| name).collect();
        format!(
            "remove `{key}` to use the model's own template; the nearest built-in names are {}",
            nearest.join(", ")
        )
    };
    let message = format!("`{shown}` is neither a built-in template nor Jinja");
    Checked::with_problem(Diagnostic::error(message, hint))
}

/// The values that `--help` lists for an option, if it lists them all.
fn choices(flag: &Flag) -> Option<Vec<&str>> {
    let described = flag
        .description
        .split_once("allowed values: ")
        .and_then(|(_, rest)| rest.split(" (").next());
    let braced = flag.placeholder.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    let bare = Some(flag.placeholder.as_str()).filter(|list| list.starts_with("none,"));
    match described.or(braced).or(bare) {
        Some(list) => Some(list.split(',').map(str::trim).collect()),
        None => bulleted_choices(flag),
    }
}

/// The values that `--help` lists as `- none: ...` lines, and the default, which those may leave
/// out.
fn bulleted_choices(flag: &Flag) -> Option<Vec<&str>> {
    let heads = flag.description.split(" - ").skip(1).map(|bullet| bullet.split([':', ' ']).next());
    let mut names: Vec<&str> = heads.flatten().collect();
    let is_choice =
        names.len() > 1 && matches!(flag.placeholder.as_str(), "TYPE" | "MODE" | "FORMAT");
    names.extend(flag.default().filter(|default| !names.contains(default)));
    is_choice.then_some(names)
}

/// Checks that `text` is one of `choices`, or a list of them for an option that takes one.
fn check_choice(key: &str, flag: &Flag, text: &str, choices: &[&str]) -> Checked {
    let known = |item: &str| {
        choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(item.trim()))
    };
    let is_list = flag.placeholder.starts_with("none,");
    let items: Option<Vec<&str>> = if is_list {
        text.split(',').map(known).collect()
    } else {
        known(text).map(|item| vec![item])
    };
    match items.map(|items| items.join(",")) {
        Some(meant) if meant == text => Checked::AS_WRITTEN,
        Some(meant) => corrected(text, &meant),
        None => bad_value(key, text, format!("this engine has {}", choices.join(", "))),
    }
}

fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(f64::is_finite)
}

/// What goes wrong if the engine reads `number` as a 32-bit integer.
fn integer_problem(key: &str, number: &str) -> Option<Diagnostic> {
    let (whole, rest) = number.split_at(number.find(['.', 'e', 'E']).unwrap_or(number.len()));
    let message = format!(
        "`{key}` takes a whole number, so llama-server would read `{}` as `{}`",
        shorten(number),
        shorten(whole)
    );
    if whole.parse::<f64>().is_ok_and(|value| value.abs() > f64::from(i32::MAX)) {
        Some(Diagnostic::error(
            format!("`{}` is too large for `{key}`", shorten(number)),
            "write a smaller number",
        ))
    } else if rest.contains(['e', 'E']) || rest.len() == ".000".len() {
        Some(Diagnostic::error(message, "write digits only"))
    } else {
        rest.contains(|letter| letter > '0')
            .then(|| Diagnostic::warning(message, "write digits only"))
    }
}

/// Checks an option that takes a number, or one of the words that its description quotes.
fn check_number(key: &str, flag: &Flag, text: &str) -> Checked {
    let word = text.to_ascii_lowercase();
    if flag.description.contains(&format!("'{word}'")) || (flag.is("n-cpu-moe") && word == "auto") {
        return if word == text { Checked::AS_WRITTEN } else { corrected(text, &word) };
    }
    let default = flag.default();
    let is_whole = default.map_or(flag.key().starts_with("n-"), |default| {
        !is_number(default) || !default.contains('.')
    });
    let shown = shorten(text);
    if is_number(text) {
        let takes_integer = is_whole && default.is_some_and(is_number) && flag.placeholder == "N";
        if takes_integer {
            return Checked::with_problem(integer_problem(key, text));
        }
        return Checked::AS_WRITTEN;
    }
    let with_point = text.replacen(',', ".", 1);
    if !is_whole && is_number(&with_point) {
        return corrected(text, &with_point);
    }
    let thousands = word.strip_suffix('k').map(str::trim_end);
    let hint = match thousands.and_then(|count| count.parse::<u32>().ok()) {
        Some(count) => format!("write it out, such as `{}`", u64::from(count) * 1024),
        None if text.contains(" -") => "put each option on a line of its own".to_owned(),
        None => "write digits only, and start a comment with `;`".to_owned(),
    };
    let message = format!("`{key}` needs a number, not `{shown}`");
    // The engine stops at the first space, which is harmless unless a unit or digits follow.
    let is_annotated = text.split_once(' ').is_some_and(|(number, remark)| {
        let is_unit = remark.len() <= 3 && remark.starts_with(char::is_alphabetic);
        is_number(number)
            && !is_unit
            && !remark
                .starts_with(|letter: char| letter.is_numeric() || letter == '-' || letter == '*')
    });
    if is_annotated {
        Checked::with_problem(Diagnostic::warning(message, hint))
    } else {
        Checked::with_problem(Diagnostic::error(message, hint))
    }
}
