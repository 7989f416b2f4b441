//! One value of an engine option: what the writer meant, or why that cannot be known.

use super::flags::{Flag, Spelling};
use super::options::Value;
use crate::base::diagnostic::{Diagnostic, by_likeness, shorten};

/// All that llama-server itself takes for true or false.
const ENGINE_WORDS: [&str; 8] = ["true", "on", "1", "enabled", "false", "off", "0", "disabled"];

pub fn is_true(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "on" | "1" | "enabled" | "yes" => Some(true),
        "false" | "off" | "0" | "disabled" | "no" => Some(false),
        _ => None,
    }
}

/// The text to pass on, if it is not what was written, and what to say about it.
type Reading = (Option<String>, Option<Diagnostic>);

const AS_WRITTEN: Reading = (None, None);

/// `text` is `None` for a key that stands alone.
pub fn read(
    key: &str,
    spelling: &Spelling,
    text: Option<&str>,
) -> (Option<Value>, Option<Diagnostic>) {
    let flag = &spelling.flag;
    let needs = |what: String| {
        Diagnostic::error(
            format!("`{key}` {what}"),
            format!("write `{key} = {}`", flag.placeholder),
        )
    };
    let text = match text {
        _ if flag.value_count() == 0 => {
            let (on, problem) = read_switch(key, spelling.negative, text.unwrap_or("true"));
            return (Some(Value::Switch(on)), problem);
        }
        Some(text) => text,
        None if flag.takes_on_or_off() => "on",
        None => return (None, Some(needs("needs a value".to_owned()))),
    };
    let (meant, problem) = match flag.placeholder.as_str() {
        "START END" => (
            None,
            (text.split_whitespace().count() != 2).then(|| needs("takes two values".to_owned())),
        ),
        "N" | "P" | "F" | "INDEX" | "SEED" | "SECONDS" | "SIMILARITY" | "<0...100>" => {
            read_number(key, flag, text)
        }
        list if list.starts_with("N0,") || list.starts_with("MiB0,") => {
            let are_numbers = text.split([',', '/']).all(|item| is_number(item.trim()));
            if are_numbers {
                AS_WRITTEN
            } else {
                wrong(key, text, format!("write plain numbers: {list}"))
            }
        }
        "<0|1>" => read_truth(key, text, ["0", "1"], &["0", "1"]),
        _ if flag.takes_on_or_off() && !matches!(text, "auto" | "-1") => {
            read_truth(key, text, ["off", "on"], &ENGINE_WORDS)
        }
        _ if flag.is("chat-template-kwargs") => (None, check_json(key, text)),
        _ if flag.is("chat-template") => read_template(key, flag, text),
        _ => choices(flag).map_or(AS_WRITTEN, |choices| read_choice(key, flag, text, &choices)),
    };
    (Some(Value::Text(meant.unwrap_or_else(|| text.to_owned()))), problem)
}

fn read_switch(key: &str, negative: bool, text: &str) -> (bool, Option<Diagnostic>) {
    // The router turns the option on for any word that it does not know.
    let first_word = text.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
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

fn corrected(text: &str, meant: &str) -> Reading {
    let message =
        format!("llama-server would not understand `{}`, so it gets `{meant}`", shorten(text));
    (Some(meant.to_owned()), Some(Diagnostic::warning(message, format!("write `{meant}`"))))
}

fn wrong(key: &str, text: &str, hint: String) -> Reading {
    (None, Some(Diagnostic::bad_value(key, text, hint)))
}

fn read_truth(key: &str, text: &str, [off, on]: [&str; 2], understood: &[&str]) -> Reading {
    match is_true(text) {
        _ if understood.contains(&text) => AS_WRITTEN,
        Some(said) => corrected(text, if said { on } else { off }),
        None if on == "on" && text.eq_ignore_ascii_case("auto") => corrected(text, "auto"),
        None => wrong(key, text, format!("write `{on}` or `{off}`")),
    }
}

fn check_json(key: &str, text: &str) -> Option<Diagnostic> {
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

/// The engine takes any other word for a Jinja template, which then is the whole prompt.
fn read_template(key: &str, flag: &Flag, text: &str) -> Reading {
    let names = built_in_templates(flag);
    // Without Jinja, the engine knows a template by its special tokens.
    let is_template = text.contains(['{', '<', '[']);
    if names.is_empty() || text.is_empty() || is_template || names.contains(&text) {
        return AS_WRITTEN;
    }
    if let Some(name) = names.iter().find(|name| name.eq_ignore_ascii_case(text)) {
        return corrected(text, name);
    }
    let shown = shorten(text);
    let hint = if text.contains(['/', '\\']) || text.ends_with(".jinja") {
        format!("for a file, write `chat-template-file = {shown}`")
    } else {
        let nearest = by_likeness(text, names.into_iter());
        let nearest: Vec<&str> = nearest.into_iter().take(3).map(|(_, name)| name).collect();
        format!(
            "remove `{key}` to use the model's own template; the nearest built-in names are {}",
            nearest.join(", ")
        )
    };
    let message = format!("`{shown}` is neither a built-in template nor Jinja");
    (None, Some(Diagnostic::error(message, hint)))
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
        None => bullets(flag),
    }
}

/// `- none: ...` lines, and the default, which they may leave out.
fn bullets(flag: &Flag) -> Option<Vec<&str>> {
    let heads = flag.description.split(" - ").skip(1).map(|bullet| bullet.split([':', ' ']).next());
    let mut names: Vec<&str> = heads.flatten().collect();
    let is_choice =
        names.len() > 1 && matches!(flag.placeholder.as_str(), "TYPE" | "MODE" | "FORMAT");
    names.extend(flag.default().filter(|default| !names.contains(default)));
    is_choice.then_some(names)
}

fn read_choice(key: &str, flag: &Flag, text: &str, choices: &[&str]) -> Reading {
    let known = |item: &str| {
        choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(item.trim()))
    };
    let is_list = flag.placeholder.starts_with("none,");
    match text
        .split(|c| is_list && c == ',')
        .map(known)
        .collect::<Option<Vec<_>>>()
        .map(|items| items.join(","))
    {
        Some(meant) if meant == text => AS_WRITTEN,
        Some(meant) => corrected(text, &meant),
        None => wrong(key, text, format!("this engine has {}", choices.join(", "))),
    }
}

fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(f64::is_finite)
}

fn check_integer(key: &str, number: &str) -> Option<Diagnostic> {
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
        rest.contains(|c| c > '0').then(|| Diagnostic::warning(message, "write digits only"))
    }
}

fn read_number(key: &str, flag: &Flag, text: &str) -> Reading {
    let word = text.to_ascii_lowercase();
    if flag.description.contains(&format!("'{word}'")) || (flag.is("n-cpu-moe") && word == "auto") {
        return if word == text { AS_WRITTEN } else { corrected(text, &word) };
    }
    let default = flag.default();
    let is_whole = default.map_or(flag.key().starts_with("n-"), |default| {
        !is_number(default) || !default.contains('.')
    });
    let shown = shorten(text);
    if is_number(text) {
        let takes_integer = is_whole && default.is_some_and(is_number) && flag.placeholder == "N";
        return (None, check_integer(key, text).filter(|_| takes_integer));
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
            && !remark.starts_with(|c: char| c.is_numeric() || c == '-' || c == '*')
    });
    let problem = if is_annotated { Diagnostic::warning } else { Diagnostic::error };
    (None, Some(problem(message, hint)))
}
