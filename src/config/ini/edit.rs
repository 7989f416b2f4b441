//! Changing one value in a file, and no other byte.

use super::document::last_of_each_name;
use super::lines::{self, Block, KeyValue};
use super::pasted;
use super::quoting::cut_value;
use super::scope::{Scope, winners};
use super::text::{self, Line, is_blank, trim};
use crate::base::diagnostic::{Diagnostic, Span, shorten};
use crate::config::policy::Policy;
use crate::llama::flags::FlagTable;

/// Sets `key` in `section`: in the line that decides it now, however spelt, or else in a new one.
pub fn set(
    file: &[u8],
    section: &str,
    key: &str,
    value: &str,
    flags: &FlagTable,
) -> Result<Vec<u8>, Diagnostic> {
    let lines = text::lines(file);
    let (blocks, _) = last_of_each_name(lines::blocks(&lines));
    let block = blocks
        .iter()
        .find(|block| block.name == section && block.header.is_some())
        .ok_or_else(|| {
            Diagnostic::error(
                format!("the preset has no section [{}]", shorten(section)),
                "add that header first",
            )
        })?;
    let scope = Scope { flags, skips_unknown_keys: false };
    let option_of = |key: &str| Policy::own_key(key).unwrap_or_else(|| scope.option_of(key));
    let (entries, _) = winners(&block.entries, option_of);
    let change = match entries.into_iter().find(|entry| option_of(&entry.key) == option_of(key)) {
        Some(entry) => replacement(entry, key, value, &lines, flags),
        None => addition(block, key, value, &lines, file),
    };
    let spliced = change.and_then(|(span, text)| {
        let line = lines.get(span.line - 1)?;
        let (bytes, encoded) = (line.bytes_of(span.start..span.end)?, line.encode(&text)?);
        Some([&file[..bytes.start], &encoded, &file[bytes.end..]].concat())
    });
    spliced.ok_or_else(|| {
        Diagnostic::error(
            format!("`{} = {}` cannot be written there", shorten(key), shorten(value)),
            "edit the file by hand",
        )
    })
}

fn replacement(
    entry: &KeyValue,
    key: &str,
    value: &str,
    lines: &[Line],
    flags: &FlagTable,
) -> Option<(Span, String)> {
    let place = entry.place?;
    let is_negative = |key: &str| match crate::config::ini::keys::find(key, flags) {
        Some(found) => found.negative,
        None => crate::config::ini::keys::normal(key).starts_with("no-"),
    };
    // `mmap = true`, set in a line that says `no-mmap`.
    let inverse = crate::llama::values::is_true(value)
        .filter(|_| is_negative(key) != is_negative(&entry.key))
        .map(|on| (!on).to_string());
    let written = quoted(inverse.as_deref().unwrap_or(value), place.is_pasted)?;
    let line = &lines.get(place.value.line - 1)?.text;
    // An empty value has only the space before its comment, if that.
    let gap = if place.value.start == place.value.end
        && line[place.value.end..].starts_with(|c| !is_blank(c))
    {
        " "
    } else {
        ""
    };
    let lead = match entry.value {
        Some(_) => "",
        None if place.is_pasted => " ",
        None => " = ",
    };
    Some((place.value, format!("{lead}{written}{gap}")))
}

/// After the section's last setting, with the line end that the file uses.
fn addition(
    block: &Block,
    key: &str,
    value: &str,
    lines: &[Line],
    file: &[u8],
) -> Option<(Span, String)> {
    let line = block.entries.iter().filter_map(KeyValue::key_span).chain(block.header).max()?.line;
    let end = lines.get(line - 1)?.text.len();
    let first = lines.first()?;
    let first_end = first.bytes_of(0..first.text.len())?.end..lines.get(1).map_or(0, Line::offset);
    let is_used = |ending: &&str| first.encode(ending).as_deref() == file.get(first_end.clone());
    let ending = ["\r\n", "\r"].into_iter().find(is_used).unwrap_or("\n");
    let text = format!("{ending}{key} = {}", quoted(value, false)?);
    let is_key = key.starts_with(char::is_alphabetic)
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_key.then_some((Span { line, start: end, end }, text))
}

/// `value` as it must stand after `key = `.
pub fn written(value: &str) -> Option<String> {
    quoted(value, false)
}

/// In quotes only if it would not be read back without them.
fn quoted(value: &str, is_pasted: bool) -> Option<String> {
    if value.contains(['\n', '\r', '\0']) {
        return None;
    }
    let is_plain = match is_pasted {
        true => {
            !value.is_empty()
                && !value.starts_with(pasted::DASHES)
                && value.chars().all(|c| c.is_ascii_alphanumeric() || "._,/+-".contains(c))
        }
        false => trim(value) == value && cut_value("", value).value == value,
    };
    let reads_back = |form: &String| is_pasted || cut_value("", form).value == value;
    let plain = is_plain.then(|| value.to_owned());
    let single = (!value.contains('\'')).then(|| format!("'{value}'"));
    let double = (!value.contains(['"', '\\'])).then(|| format!("\"{value}\""));
    [plain, single, double].into_iter().flatten().find(reads_back)
}
