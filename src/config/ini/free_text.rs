//! The values in which `;`, `#` and quotes are ordinary: commands, URLs, keys and requests' fields.
//!
//! llama-server's router has none of their keys, so they need not be read as it would read them.

use serde::de::IgnoredAny;

use super::quoting::{COMMENT, ParsedValue, closing_quote};
use crate::config::policy::Policy;
use crate::config::rewrite::field_key;
use crate::config::whitespace::{is_blank, trim};

/// The keys whose value may go on over several lines.
const COMMAND_KEYS: [&str; 2] = ["gateway.command", "gateway.stop"];
const OTHER_KEYS: [&str; 4] =
    ["gateway.url", "gateway.api-key", "gateway.model", "gateway.description"];

/// Whether `key`, in any spelling, takes a command.
pub fn takes_command(key: &str) -> bool {
    Policy::own_key(key).is_some_and(|key| COMMAND_KEYS.contains(&key.as_str()))
}

/// Whether the value of `key` is read by [`read`].
pub fn takes_free_text(key: &str) -> bool {
    let is_other = Policy::own_key(key).is_some_and(|key| OTHER_KEYS.contains(&key.as_str()));
    is_other || takes_command(key) || field_key(key).is_some()
}

/// Reads the value of `key` from the `rest` of its line. Quotes around the whole of it are taken
/// off, unless they make it a field's JSON string.
pub fn read(key: &str, rest: &str) -> ParsedValue {
    let written = before_comment(rest);
    let is_json = field_key(key).is_some() && serde_json::from_str::<IgnoredAny>(written).is_ok();
    let value = if is_json { written } else { within_quotes(written).unwrap_or(written) };
    ParsedValue { value: value.to_owned(), written_length: written.len(), misreading: None }
}

/// Returns `text` up to the first `;` or `#` that starts a word outside quotes.
pub fn before_comment(text: &str) -> &str {
    let mut awaited_quote = None;
    let mut previous = ' ';
    for (index, letter) in text.char_indices() {
        let is_escaped = previous == '\\' && letter == '"';
        if awaited_quote.is_none() && COMMENT.contains(&letter) && is_blank(previous) {
            return trim(&text[..index]);
        }
        if awaited_quote == Some(letter) && !is_escaped {
            awaited_quote = None;
        } else if awaited_quote.is_none() && !is_escaped {
            // An apostrophe in a word opens nothing, and nor does a quote that is never closed.
            let is_apostrophe = letter == '\'' && previous.is_alphanumeric();
            let after = &text[index + letter.len_utf8()..];
            awaited_quote =
                closing_quote(letter).filter(|closing| !is_apostrophe && after.contains(*closing));
        }
        previous = if previous == '\\' && letter == '\\' { '_' } else { letter };
    }
    trim(text)
}

/// What stands between the quotes, if one pair of them encloses all of `text`.
fn within_quotes(text: &str) -> Option<&str> {
    let opening = text.chars().next()?;
    let closing = closing_quote(opening)?;
    let inner = text[opening.len_utf8()..].strip_suffix(closing)?;
    (!inner.contains(closing)).then_some(inner)
}

/// Returns a line of a command without its last word, if that is the mark with which sh, cmd or
/// PowerShell goes on in the next line.
pub fn continued(line: &str) -> Option<&str> {
    let rest = line.strip_suffix(['\\', '^', '`'])?;
    (rest.is_empty() || rest.ends_with(is_blank)).then(|| rest.trim_end_matches(is_blank))
}
