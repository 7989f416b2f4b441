//! One value of an engine option: what the writer meant, or why that cannot be known.

use super::Value;
use crate::diagnostic::{Diagnostic, shorten};
use crate::flags::{Flag, Spelling};

pub fn is_true(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "on" | "1" | "enabled" | "yes" => Some(true),
        "false" | "off" | "0" | "disabled" | "no" => Some(false),
        _ => None,
    }
}

pub fn read(key: &str, spelling: &Spelling, text: &str) -> (Value, Option<Diagnostic>) {
    let flag = &spelling.flag;
    match flag.value_count() {
        0 => read_switch(key, spelling.negative, text),
        1 if flag.placeholder == "N" => read_number(key, flag, text),
        1 => (Value::Text(text.to_owned()), None),
        count => {
            let problem = (text.split_whitespace().count() != count).then(|| {
                let hint = format!("write `{key} = {}`", flag.placeholder);
                Diagnostic::error(format!("`{key}` takes {count} values"), hint)
            });
            (Value::Text(text.to_owned()), problem)
        }
    }
}

fn read_switch(key: &str, negative: bool, text: &str) -> (Value, Option<Diagnostic>) {
    // The router knows only these words, and turns the option on for any other.
    let router_knows = ["true", "on", "1", "enabled", "false", "off", "0", "disabled"];
    let Some(said) = is_true(text) else {
        let message = format!("`{key}` is a switch, and `{}` turns it on", shorten(text));
        let problem = Diagnostic::warning(message, "write `true` or `false`");
        return (Value::Switch(true), Some(problem));
    };
    let on = said != negative;
    let problem = (!on && !router_knows.contains(&text)).then(|| {
        let message = format!("llama-server would read `{key} = {text}` as its opposite");
        Diagnostic::warning(message, format!("write `{said}` to be understood by both"))
    });
    (Value::Switch(on), problem)
}

fn read_number(key: &str, flag: &Flag, text: &str) -> (Value, Option<Diagnostic>) {
    let as_written = Value::Text(text.to_owned());
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    if is_number(text) || flag.description.contains(&format!("'{text}'")) {
        return (as_written, None);
    }
    let shown = shorten(text);
    let with_point = text.replacen(',', ".", 1);
    let takes_fractions = flag.description.split("default: ").nth(1).is_some_and(|default| {
        default.trim_start_matches(|c: char| c.is_ascii_digit() || c == '-').starts_with('.')
    });
    if takes_fractions && is_number(&with_point) {
        let message = format!("llama-server would stop reading `{shown}` at the comma");
        let problem = Diagnostic::warning(message, format!("write `{with_point}`"));
        return (Value::Text(with_point), Some(problem));
    }
    let thousands = text.strip_suffix(['k', 'K']).map(str::trim_end);
    let hint = match thousands.and_then(|count| count.parse::<u32>().ok()) {
        Some(count) => format!("write it out, such as `{}`", u64::from(count) * 1024),
        None => "write digits only, and start a comment with `;`".to_owned(),
    };
    let message = format!("`{key}` needs a number, not `{shown}`");
    // The engine stops at the first space, which is harmless unless a unit or digits follow.
    let is_annotated = text.split_once(' ').is_some_and(|(number, remark)| {
        is_number(number) && thousands.is_none() && !remark.starts_with(|c: char| c.is_numeric())
    });
    let problem = match is_annotated {
        true => Diagnostic::warning(message, hint),
        false => Diagnostic::error(message, hint),
    };
    (as_written, Some(problem))
}
