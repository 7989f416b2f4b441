//! Changing or removing one key in a file, and no other byte.

use std::ops::Range;

use super::block::{Block, last_of_each_name};
use super::encoding::{self, FileLine};
use super::{free_text, lines, pasted};
use crate::base::diagnostic::{Diagnostic, Span, shorten};
use crate::config::duplicates::deduplicate;
use crate::config::key_value::{KeyValue, KeyValueSpans};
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
    let block = block_named(section, &lines)?;
    let splice = match deciding_entry(&block, key, flags) {
        Some(entry)
            if entry.key_span().is_some_and(|span| block.continued.contains_key(&span.line)) =>
        {
            return set(&unset(file, section, key, flags)?, section, key, value, flags);
        }
        Some(entry) => replace_value(entry, key, value, &lines, flags),
        None => add_line(&block, key, value, &lines, file),
    };
    splice.and_then(|splice| splice.apply(file, &lines)).ok_or_else(|| {
        Diagnostic::error(
            format!("`{} = {}` cannot be written there", shorten(key), shorten(value)),
            "edit the file by hand",
        )
    })
}

/// The setting that decides `key` in `section`, however spelt.
pub fn get(file: &[u8], section: &str, key: &str, flags: &FlagTable) -> Option<KeyValue> {
    let block = block_named(section, &encoding::decode(file)).ok()?;
    deciding_entry(&block, key, flags).cloned()
}

/// Removes `key` from `section`, in every spelling. A pasted command keeps its other flags.
pub fn unset(
    file: &[u8],
    section: &str,
    key: &str,
    flags: &FlagTable,
) -> Result<Vec<u8>, Diagnostic> {
    let lines = encoding::decode(file);
    let block = block_named(section, &lines)?;
    let wanted = option_of(key, flags);
    let mut edited = file.to_vec();
    // From the end, so that the places of the others stay true.
    for entry in block.entries.iter().rev().filter(|entry| option_of(&entry.key, flags) == wanted) {
        let Some(bytes) = bytes_of_entry(entry, &block, &lines) else {
            let message = format!("`{}` cannot be removed there", shorten(key));
            return Err(Diagnostic::error(message, "edit the file by hand"));
        };
        edited.drain(bytes);
    }
    Ok(edited)
}

/// Where `entry` lies in the file: its whole line, unless it shares that with other entries.
fn bytes_of_entry(entry: &KeyValue, block: &Block, lines: &[FileLine]) -> Option<Range<usize>> {
    let KeyValueSpans { key, value } = entry.spans?;
    let line = lines.get(key.line - 1)?;
    let spans = block.entries.iter().filter_map(KeyValue::key_span);
    if spans.filter(|span| span.line == key.line).count() == 1 {
        let last = block.continued.get(&key.line).unwrap_or(&key.line);
        return Some(lines.get(key.line.checked_sub(2)?)?.end()?..lines.get(last - 1)?.end()?);
    }
    let rest = line.text.get(value.end..)?.trim_start_matches(is_blank);
    line.bytes_of(key.start..line.text.len() - rest.len())
}

fn block_named(section: &str, lines: &[FileLine]) -> Result<Block, Diagnostic> {
    let (blocks, _) = last_of_each_name(lines::blocks(lines));
    let found = blocks.into_iter().find(|block| block.name == section && block.header.is_some());
    found.ok_or_else(|| {
        let message = format!("the preset has no section [{}]", shorten(section));
        Diagnostic::error(message, "add that header first")
    })
}

/// A name for what `key` sets, which is the same for all of its spellings.
fn option_of(key: &str, flags: &FlagTable) -> String {
    let resolver = OptionResolver { flags, skips_unknown_keys: false };
    Policy::own_key(key).unwrap_or_else(|| resolver.option_of(key))
}

fn deciding_entry<'a>(block: &'a Block, key: &str, flags: &FlagTable) -> Option<&'a KeyValue> {
    let (entries, _) = deduplicate(&block.entries, |key| option_of(key, flags));
    entries.into_iter().find(|entry| option_of(&entry.key, flags) == option_of(key, flags))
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
    let written =
        if is_in_command { written_in_command(&value)? } else { written_for(key, &value)? };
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
    let line = block.continued.get(&line).copied().unwrap_or(line);
    let end = lines.get(line - 1)?.text.len();
    let text = format!("{}{key} = {}", line_end_of(file, lines)?, written_for(key, value)?);
    Some(Splice { span: Span { line, start: end, end }, text })
}

/// The line end that the file uses after its first line, or `\n` if it has none.
pub fn line_end_of(file: &[u8], lines: &[FileLine]) -> Option<&'static str> {
    let [first, second, ..] = lines else {
        return Some("\n");
    };
    let between = file.get(first.end()?..second.offset);
    let is_used = |ending: &&str| first.encode(ending).as_deref() == between;
    Some(["\r\n", "\r"].into_iter().find(is_used).unwrap_or("\n"))
}

/// Returns `value` as it must stand after `key = `: in quotes only if it needs them to be read
/// back. `None` if no form would be.
pub fn written(value: &str) -> Option<String> {
    written_for("", value)
}

/// As [`written`], for a key with rules of its own, such as `gateway.command`.
pub fn written_for(key: &str, value: &str) -> Option<String> {
    if free_text::takes_command(key) && free_text::continued(value).is_some() {
        return None;
    }
    let reads_back = |form: &String| lines::value_of(key, form).value == value;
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
    // In a pasted command, these would escape the closing quote.
    if !value.contains('"') && !value.ends_with(['\\', '`']) {
        forms.push(format!("\"{value}\""));
    }
    forms
}
