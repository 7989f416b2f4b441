//! Writing a translated config as a preset. Each line is read back before it is used.

use std::collections::HashSet;

use super::draft::{Draft, can_be_alias};
use super::translate::Translation;
use crate::base::diagnostic::{Diagnostic, shorten};
use crate::config::ini::edit::written_for;
use crate::config::ini::sections::is_section_name;
use crate::config::ini::{encoding, free_text, lines, quoting};

/// The longest command that stays on one line.
const LONGEST_LINE: usize = 100;

/// Returns the preset's text, and a warning for each thing that it cannot say.
pub fn write(translation: &Translation) -> (String, Vec<Diagnostic>) {
    let Translation { global, sections, .. } = translation;
    let names = sections.iter().flat_map(|draft| draft.aliases.iter().chain([&draft.name]));
    let mut names: HashSet<String> = names.cloned().collect();
    let mut warnings = Vec::new();
    let mut texts = Vec::new();
    if !global.entries.is_empty() {
        texts.push(section(global.clone(), &mut warnings));
    }
    for mut draft in sections.iter().cloned() {
        if !is_section_name(&draft.name) {
            warnings.push(rename(&mut draft, &mut names));
        }
        texts.push(section(draft, &mut warnings));
    }
    (texts.join("\n"), warnings)
}

/// Gives a section a name that a header can hold, and keeps its own as an alias.
fn rename(draft: &mut Draft, names: &mut HashSet<String>) -> Diagnostic {
    let is_unfit =
        |letter: char| letter.is_control() || letter.is_whitespace() || "[]*".contains(letter);
    let mut name = draft.name.replace(is_unfit, "_");
    if !is_section_name(&name) {
        name = name.replace(|letter: char| !letter.is_alphanumeric(), "_");
    }
    while !names.insert(name.clone()) {
        name.push('_');
    }
    let own = std::mem::replace(&mut draft.name, name);
    let message = format!("no header can hold `{}`, so it is [{}]", shorten(&own), draft.name);
    let mut hint = "change that name in its clients";
    if can_be_alias(&own) {
        hint = "clients can still ask for it, as an alias";
        draft.aliases.push(own);
    }
    Diagnostic::warning(message, hint).at(draft.place.span_in_config())
}

fn section(draft: Draft, warnings: &mut Vec<Diagnostic>) -> String {
    let block = draft.into_block();
    let mut text = format!("[{}]\n", block.name);
    for error in &block.diagnostics {
        text += &format!("; To mend: {}\n", error.message.replace(char::is_control, " "));
    }
    for entry in &block.entries {
        if let Some(line) = setting(&entry.key, entry.value.as_deref().unwrap_or_default()) {
            text += &format!("{line}\n");
        } else {
            let message = format!("`{}` cannot be written in a preset", shorten(&entry.key));
            let hint = "serve the config as it is, with --config";
            warnings.push(Diagnostic::warning(message, hint).at(entry.key_span()));
        }
    }
    text
}

/// The plainest lines that read back as this key and this value.
fn setting(key: &str, value: &str) -> Option<String> {
    let is_long_command = free_text::takes_command(key) && value.len() > LONGEST_LINE;
    let wrapped = is_long_command.then(|| wrapped(value));
    let forms = wrapped.into_iter().chain(written_for(key, value)).chain([quoting::escaped(value)]);
    forms.map(|form| format!("{key} = {form}").trim_end().to_owned()).find(|line| {
        let blocks = lines::blocks(&encoding::decode(format!("[a]\n{line}").as_bytes()));
        let [block] = &blocks[..] else {
            return false;
        };
        let is_meant = matches!(&block.entries[..], [only] if only.key == key && only.value.as_deref() == Some(value));
        is_meant && !block.diagnostics.iter().any(Diagnostic::is_error)
    })
}

/// Breaks a command into lines before its flags.
fn wrapped(command: &str) -> String {
    let mut pieces = command.split(" -");
    let mut lines = vec![pieces.next().unwrap_or_default().to_owned()];
    for piece in pieces {
        match lines.last_mut() {
            Some(line) if line.len() + piece.len() < LONGEST_LINE * 3 / 4 => {
                *line += &format!(" -{piece}")
            }
            _ => lines.push(format!("-{piece}")),
        }
    }
    lines.join(" \\\n    ")
}
