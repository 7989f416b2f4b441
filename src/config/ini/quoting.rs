//! Where a value ends, and what its quotes mean.

use serde::de::IgnoredAny;

use super::text::{is_blank, trim};
use crate::llama::samplers;

pub const COMMENT: [char; 2] = [';', '#'];

pub struct Cut {
    pub value: String,
    /// Of the value as written.
    pub length: usize,
    /// How the router would have read it otherwise.
    pub misreading: Option<&'static str>,
}

pub fn without_comment(text: &str) -> &str {
    trim(text.split(COMMENT).next().unwrap_or_default())
}

pub fn closing_quote(opening: char) -> Option<char> {
    match opening {
        '"' | '\'' => Some(opening),
        '“' => Some('”'),
        '‘' => Some('’'),
        '„' => Some('“'),
        _ => None,
    }
}

/// The router cuts at the first `;` or `#`. Here quotes, JSON and a list of samplers protect them.
pub fn cut_value(key: &str, rest: &str) -> Cut {
    let whole =
        |value: &str, misreading| Cut { value: value.to_owned(), length: value.len(), misreading };
    if let Some((value, length)) = unquote(rest) {
        return Cut {
            value,
            length,
            misreading: Some("llama-server would keep these quotes in the value"),
        };
    }
    let plain = without_comment(rest);
    if let Some(json) = leading_json(rest).filter(|json| json.len() > plain.len()) {
        return whole(json, Some("llama-server would cut this JSON at its first `;` or `#`"));
    }
    if let Some(list) =
        samplers::leading_list(rest).filter(|_| key.to_ascii_lowercase().ends_with("samplers"))
    {
        let value = list.replace(is_blank, "");
        return Cut {
            value,
            ..whole(list, Some("llama-server would keep only the first sampler"))
        };
    }
    match plain.strip_suffix(" \\") {
        Some(value) => {
            whole(trim(value), Some("llama-server would keep the final backslash in the value"))
        }
        None => whole(plain, None),
    }
}

fn leading_json(text: &str) -> Option<&str> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next().filter(|_| text.starts_with('{'))?.ok()?;
    text.get(..values.byte_offset())
}

/// The inside of a value that is quoted as a whole, and its length with the quotes.
fn unquote(rest: &str) -> Option<(String, usize)> {
    let opening = rest.chars().next()?;
    let closing = closing_quote(opening)?;
    let body = &rest[opening.len_utf8()..];
    let ends_value = |end: &usize| {
        let after = body[end + closing.len_utf8()..].trim_start_matches(is_blank);
        after.is_empty() || after == "\\" || after.starts_with(COMMENT)
    };
    let ends = || body.match_indices(closing).map(|(end, _)| end);
    // JSON has double quotes of its own, escaped for a shell or not.
    let is_json =
        |end: &usize| closing == '"' && body.starts_with('{') && body[..*end].ends_with('}');
    let end =
        ends().filter(is_json).find(ends_value).or_else(|| ends().next().filter(ends_value))?;
    let inner = &body[..end];
    let value =
        if inner.starts_with("{\\\"") { inner.replace("\\\"", "\"") } else { inner.to_owned() };
    Some((value, opening.len_utf8() + end + closing.len_utf8()))
}
