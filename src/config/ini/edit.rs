//! Changing one value in a file, and no other byte.

use super::block::{Block, last_of_each_name};
use super::encoding::{self, FileLine};
use super::quoting::read_value;
use super::{lines, pasted};
use crate::base::diagnostic::{Diagnostic, Span, shorten};
use crate::config::duplicates::deduplicate;
use crate::config::key_value::KeyValue;
use crate::config::keys;
use crate::config::policy::Policy;
use crate::config::resolver::OptionResolver;
use crate::config::whitespace::{is_blank, trim};
use crate::llama::flags::{DASHES, FlagTable, normalise};
use crate::llama::options::is_true;

/// New text for a piece of one line.
struct Splice {
    span: Span,
    text: String,
}

impl Splice {
    /// Returns the edited file. `None` if the line's encoding cannot hold the text.
    fn apply(&self, file: &[u8], lines: &[FileLine]) -> Option<Vec<u8>> {
        let line = lines.get(self.span.line - 1)?;
        let replaced = line.bytes_of(self.span.start..self.span.end)?;
        let encoded = line.encode(&self.text)?;
        Some([&file[..replaced.start], &encoded, &file[replaced.end..]].concat())
    }
}

/// Sets `key` in `section`: in the line that decides it now, however spelt, or else in a new one.
pub fn set(
    file: &[u8],
    section: &str,
    key: &str,
    value: &str,
    flags: &FlagTable,
) -> Result<Vec<u8>, Diagnostic> {
    let lines = encoding::decode(file);
    let (blocks, _) = last_of_each_name(lines::blocks(&lines));
    let Some(block) = blocks.iter().find(|block| block.name == section && block.header.is_some())
    else {
        let message = format!("the preset has no section [{}]", shorten(section));
        return Err(Diagnostic::error(message, "add that header first"));
    };
    let resolver = OptionResolver { flags, skips_unknown_keys: false };
    let option_of = |key: &str| Policy::own_key(key).unwrap_or_else(|| resolver.option_of(key));
    let (entries, _) = deduplicate(&block.entries, option_of);
    let splice = match entries.into_iter().find(|entry| option_of(&entry.key) == option_of(key)) {
        Some(entry) => replace_value(entry, key, value, &lines, flags),
        None => add_line(block, key, value, &lines, file),
    };
    splice.and_then(|splice| splice.apply(file, &lines)).ok_or_else(|| {
        Diagnostic::error(
            format!("`{} = {}` cannot be written there", shorten(key), shorten(value)),
            "edit the file by hand",
        )
    })
}

/// Gives `entry` the meaning of `key = value`, and keeps its own spelling of the key.
fn replace_value(
    entry: &KeyValue,
    key: &str,
    value: &str,
    lines: &[FileLine],
    flags: &FlagTable,
) -> Option<Splice> {
    let span = entry.spans?.value;
    let line = &lines.get(span.line - 1)?.text;
    let is_in_command = pasted::is_command(trim(line));
    let is_negative = |key: &str| match keys::find(key, flags) {
        Some(found) => found.negative,
        None => normalise(key).starts_with("no-"),
    };
    let value = match is_true(value) {
        // `mmap = true`, set in a line that says `no-mmap`.
        Some(on) if is_negative(key) != is_negative(&entry.key) => (!on).to_string(),
        _ => value.to_owned(),
    };
    let written = if is_in_command { written_in_command(&value)? } else { written(&value)? };
    let separator = match entry.value {
        Some(_) => "",
        None if is_in_command => " ",
        None => " = ",
    };
    // Where there was no value, a comment may follow at once.
    let touches_comment =
        span.start == span.end && line[span.end..].starts_with(|next| !is_blank(next));
    let gap = if touches_comment { " " } else { "" };
    Some(Splice { span, text: format!("{separator}{written}{gap}") })
}

/// Adds `key = value` after the block's last setting.
fn add_line(
    block: &Block,
    key: &str,
    value: &str,
    lines: &[FileLine],
    file: &[u8],
) -> Option<Splice> {
    let is_key = key.starts_with(char::is_alphabetic)
        && key.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    if !is_key {
        return None;
    }
    let line = block.entries.iter().filter_map(KeyValue::key_span).chain(block.header).max()?.line;
    let end = lines.get(line - 1)?.text.len();
    let text = format!("{}{key} = {}", line_end_of(file, lines)?, written(value)?);
    Some(Splice { span: Span { line, start: end, end }, text })
}

/// The line end that the file uses after its first line, or `\n` if it has none.
fn line_end_of(file: &[u8], lines: &[FileLine]) -> Option<&'static str> {
    let [first, second, ..] = lines else {
        return Some("\n");
    };
    let first_end = first.bytes_of(0..first.text.len())?.end;
    let between = file.get(first_end..second.offset);
    let is_used = |ending: &&str| first.encode(ending).as_deref() == between;
    Some(["\r\n", "\r"].into_iter().find(is_used).unwrap_or("\n"))
}

/// Returns `value` as it must stand after `key = `: in quotes only if it needs them to be read
/// back. `None` if no form would be.
pub fn written(value: &str) -> Option<String> {
    let reads_back = |form: &String| read_value("", form).value == value;
    forms_of(value, trim(value) == value).into_iter().find(reads_back)
}

/// Returns `value` as it must stand in a pasted command, where a space ends a value.
fn written_in_command(value: &str) -> Option<String> {
    let is_one_word = !value.is_empty()
        && !value.starts_with(DASHES)
        && value.chars().all(|letter| letter.is_ascii_alphanumeric() || "._,/+-".contains(letter));
    forms_of(value, is_one_word).into_iter().next()
}

/// The ways to write `value` on one line, the plainest first.
fn forms_of(value: &str, may_be_bare: bool) -> Vec<String> {
    let mut forms = Vec::new();
    if value.contains(['\n', '\r', '\0']) {
        return forms;
    }
    if may_be_bare {
        forms.push(value.to_owned());
    }
    if !value.contains('\'') {
        forms.push(format!("'{value}'"));
    }
    if !value.contains(['"', '\\']) {
        forms.push(format!("\"{value}\""));
    }
    forms
}
