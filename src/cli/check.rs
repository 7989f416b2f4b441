//! `warmbunk check`: every problem of the preset and its files, shown at its line.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde_json::{Value, json};

use super::output::{print, remark};
use crate::base::diagnostic::{Diagnostic, Severity};
use crate::base::redact;
use crate::catalog::Catalog;
use crate::catalog::review::FileChecker;
use crate::catalog::source::GET_A_MODEL;
use crate::config::server::ServerKind;

/// Prints the problems, and how many models are usable. Fails if any problem is an error.
pub fn check(catalog: &Catalog, as_json: bool) -> ExitCode {
    let mut problems = catalog.diagnostics.clone();
    let mut checker = FileChecker::default();
    let mut models = Vec::new();
    for entry in catalog.entries() {
        let section = &entry.section;
        let found = checker.file_problems(entry);
        let usable = section.error.is_none() && !found.iter().any(Diagnostic::is_error);
        let args = entry.shown_args();
        let mut model =
            json!({"id": section.id, "aliases": section.aliases, "usable": usable, "args": args});
        if entry.kind() != ServerKind::Llama {
            model["kind"] = json!(entry.kind());
        }
        models.push(model);
        problems.extend(found);
    }
    problems.sort_by_key(|problem| problem.span);
    if as_json {
        print_json(&models, &problems);
    } else {
        let reports = render_all(&problems, catalog);
        let usable = models.iter().filter(|model| model["usable"] == true).count();
        print(&format!("{reports}{usable} of {} models usable\n", models.len()));
        if models.is_empty() {
            remark(&format!("hint: {GET_A_MODEL}"));
        }
    }
    if problems.iter().any(Diagnostic::is_error) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// Prints the output of `check --json`.
pub fn print_json(models: &[Value], problems: &[Diagnostic]) {
    print(&format!("{}\n", json!({"models": models, "diagnostics": problems})));
}

/// Renders each problem once. What `[*]` does wrong is otherwise reported for many sections.
fn render_all(problems: &[Diagnostic], catalog: &Catalog) -> String {
    let mut shown = HashSet::new();
    let mut reports = String::new();
    for problem in problems {
        let is_new = shown.insert((problem.span, &problem.message));
        if is_new || problem.span.is_none() {
            reports += &render(problem, catalog);
            reports += "\n\n";
        }
    }
    reports
}

/// Renders a problem as a compiler would: the message, the line with the place marked, and the hint.
fn render(problem: &Diagnostic, catalog: &Catalog) -> String {
    let level = match problem.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let path = catalog.path.display().to_string();
    let section = problem.section.as_ref().map(|name| format!("in [{name}]"));
    let group = Group::with_title(level.primary_title(&problem.message));
    let group = match problem.span {
        Some(span) => {
            let text = redact::hide(catalog.config.text.line(span.line));
            let underline = AnnotationKind::Primary.span(span.start..span.end).label(section);
            let line = Snippet::source(text).line_start(span.line);
            group.element(line.path(&path).annotation(underline))
        }
        None => group.element(Origin::path(section.unwrap_or(path.clone()))),
    };
    let is_coloured = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let renderer = if is_coloured { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group.element(Level::HELP.with_name("hint").message(&problem.hint))])
}
