//! Where a value ends, and what its quotes mean.

use serde::de::IgnoredAny;

use crate::config::whitespace::{is_blank, trim};
use crate::llama::samplers;

/// The characters that start a comment.
pub const COMMENT: [char; 2] = [';', '#'];

/// What stands before a JSON string to make it a value, with its escapes: `json"two\nlines"`.
const ESCAPED: &str = "json";

/// The value at the start of what follows a key.
pub struct ParsedValue {
    /// The value without its quotes and its comment.
    pub value: String,
    /// How many bytes of the line it takes, quotes included.
    pub written_length: usize,
    /// A warning, if llama-server's router would have read another value.
    pub misreading: Option<&'static str>,
}

impl ParsedValue {
    /// A value that is exactly what is written.
    fn verbatim(written: &str, misreading: Option<&'static str>) -> Self {
        Self { value: written.to_owned(), written_length: written.len(), misreading }
    }
}

/// Returns `text` up to its first `;` or `#`, trimmed.
pub fn without_comment(text: &str) -> &str {
    trim(text.split(COMMENT).next().unwrap_or_default())
}

/// The quote that closes `opening`. `None` if that is no quote.
pub fn closing_quote(opening: char) -> Option<char> {
    match opening {
        '"' | '\'' => Some(opening),
        '“' => Some('”'),
        '‘' => Some('’'),
        '„' => Some('“'),
        _ => None,
    }
}

/// Reads the value of `key` from the `rest` of its line.
///
/// The router cuts at the first `;` or `#`. Here quotes, JSON and a list of samplers protect them.
pub fn read_value(key: &str, rest: &str) -> ParsedValue {
    if let Some(quoted) = read_quoted(rest) {
        return quoted;
    }
    let plain = without_comment(rest);
    if let Some(json) = leading_json(rest)
        && json.len() > plain.len()
    {
        let misreading = "llama-server would cut this JSON at its first `;` or `#`";
        return ParsedValue::verbatim(json, Some(misreading));
    }
    if key.to_ascii_lowercase().ends_with("samplers")
        && let Some(list) = leading_samplers(rest)
    {
        return ParsedValue {
            value: list.replace(is_blank, ""),
            written_length: list.len(),
            misreading: Some("llama-server would keep only the first sampler"),
        };
    }
    if let Some(value) = plain.strip_suffix(" \\") {
        let misreading = "llama-server would keep the final backslash in the value";
        return ParsedValue::verbatim(trim(value), Some(misreading));
    }
    ParsedValue::verbatim(plain, None)
}

/// Writes any value, even one with line breaks, so that [`read_escaped`] reads it back.
pub fn escaped(value: &str) -> String {
    format!("{ESCAPED}{}", serde_json::Value::from(value))
}

/// Reads a value of the form `json"..."`. `None` for any other.
pub fn read_escaped(rest: &str) -> Option<ParsedValue> {
    let json = rest.strip_prefix(ESCAPED).filter(|json| json.starts_with('"'))?;
    let mut strings = serde_json::Deserializer::from_str(json).into_iter::<String>();
    let value = strings.next()?.ok()?;
    let written_length = ESCAPED.len() + strings.byte_offset();
    let is_whole = without_comment(&rest[written_length..]).is_empty();
    is_whole.then_some(ParsedValue { value, written_length, misreading: None })
}

/// The JSON object at the start of `text`, if there is a whole one.
fn leading_json(text: &str) -> Option<&str> {
    if !text.starts_with('{') {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => text.get(..values.byte_offset()),
        _ => None,
    }
}

/// The list of samplers at the start of `text`, as written, if it has more than one item. An item
/// is a known sampler, or any one word that follows its semicolon without a space.
fn leading_samplers(text: &str) -> Option<&str> {
    let is_word_letter = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    let is_word = |item: &str| !item.is_empty() && item.chars().all(is_word_letter);
    let is_item = |item: &&str| {
        samplers::letter(trim(item)).is_some() || is_word(item.trim_end_matches(is_blank))
    };
    let items: Vec<&str> = text.split('#').next()?.split(';').take_while(is_item).collect();
    if items.len() < 2 {
        return None;
    }
    Some(trim(&text[..items.join(";").len()]))
}

/// Reads a value that is quoted as a whole. `None` for any other.
fn read_quoted(rest: &str) -> Option<ParsedValue> {
    let opening = rest.chars().next()?;
    let closing = closing_quote(opening)?;
    let body = &rest[opening.len_utf8()..];
    let ends_value = |end: &usize| {
        let after = body[end + closing.len_utf8()..].trim_start_matches(is_blank);
        after.is_empty() || after == "\\" || after.starts_with(COMMENT)
    };
    let quotes = || body.match_indices(closing).map(|(index, _)| index);
    // JSON has double quotes of its own, escaped for a shell or not.
    let ends_json =
        |end: &usize| closing == '"' && body.starts_with('{') && body[..*end].ends_with('}');
    let end_of_json = quotes().filter(ends_json).find(ends_value);
    let end = end_of_json.or_else(|| quotes().next().filter(ends_value))?;
    let inner = &body[..end];
    let is_escaped_json = inner.starts_with("{\\\"");
    Some(ParsedValue {
        value: if is_escaped_json { inner.replace("\\\"", "\"") } else { inner.to_owned() },
        written_length: opening.len_utf8() + end + closing.len_utf8(),
        misreading: Some("llama-server would keep these quotes in the value"),
    })
}
