//! Telling a file that was read in the middle of being saved from one that was edited.

use std::collections::BTreeSet;

use super::whitespace::trim;
use super::{Config, SourceText};
use crate::base::diagnostic::Diagnostic;

/// Says why `new` looks like a half-written version of `old`, if it does. A file that ends between
/// two sections cannot be told from one whose last section was deleted.
pub fn sign_of_truncation(new: &Config, old: &Config) -> Option<&'static str> {
    if !has_sections(new) && has_sections(old) {
        return Some("it has no sections");
    }
    if new.api_keys.is_empty() && !old.api_keys.is_empty() {
        return Some("its keys have gone (to serve without any, restart)");
    }
    if ends_mid_line(&new.text, &old.text) {
        return Some("it ends in the middle of a line");
    }
    let has_lost_section = !section_names(old).is_subset(&section_names(new));
    if has_lost_section && !broken_lines(new).is_subset(&broken_lines(old)) {
        return Some("a section has gone and a line is broken");
    }
    None
}

/// Whether `new` is shorter than `old`, and stops in a line that `old` does not have.
fn ends_mid_line(new: &SourceText, old: &SourceText) -> bool {
    let last = new.last_line();
    if trim(last).is_empty() || new.lines.len() >= old.lines.len() {
        return false;
    }
    if old.lines.iter().any(|line| line == last) {
        return false;
    }
    // Editors keep a file's last line end, so one that has gone is a sign by itself.
    let had_last_line_end = old.last_line().is_empty();
    had_last_line_end || old.lines.iter().any(|line| line.starts_with(last))
}

/// Whether the file has any header, even if only `[*]`.
pub fn has_sections(config: &Config) -> bool {
    config.all_sections().any(|section| section.header.is_some())
}

fn section_names(config: &Config) -> BTreeSet<&str> {
    config.all_sections().map(|section| section.name.as_str()).collect()
}

/// The text of each line in which the reader has found an error.
fn broken_lines(config: &Config) -> BTreeSet<&str> {
    let problems = config.all_sections().flat_map(|section| &section.diagnostics);
    let errors = problems.filter(|problem| problem.is_error());
    errors.filter_map(Diagnostic::line).map(|number| config.text.line(number)).collect()
}
