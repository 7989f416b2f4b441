//! `warmbunk check`.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde_json::{Value, json};

use super::output::print;
use crate::base::diagnostic::{Diagnostic, Severity};
use crate::base::redact;
use crate::catalog::Catalog;
use crate::catalog::review::Reviewer;

pub fn check(catalog: &Catalog, as_json: bool) -> ExitCode {
    let (mut problems, mut reviewer) = (catalog.diagnostics.clone(), Reviewer::default());
    let mut models = Vec::new();
    for entry in catalog.entries() {
        let (section, found) = (&entry.section, reviewer.review(entry));
        let usable = section.error.is_none() && !found.iter().any(Diagnostic::is_error);
        let args = redact::hide_in_arguments(&section.options.args());
        models.push(
            json!({"id": section.id, "aliases": section.aliases, "usable": usable, "args": args}),
        );
        problems.extend(found);
    }
    problems.sort_by_key(|problem| problem.span);
    if as_json {
        print_json(&models, &problems);
    } else {
        // What `[*]` does wrong for many sections is shown once.
        let mut shown = HashSet::new();
        problems.retain(|problem| {
            problem.span.is_none() || shown.insert((problem.span, problem.message.clone()))
        });
        let reports: String =
            problems.iter().map(|problem| render(problem, catalog) + "\n\n").collect();
        let usable = models.iter().filter(|model| model["usable"] == true).count();
        print(&format!("{reports}{usable} of {} models usable\n", models.len()));
    }
    ExitCode::from(u8::from(problems.iter().any(Diagnostic::is_error)))
}

pub fn print_json(models: &[Value], problems: &[Diagnostic]) {
    print(&format!("{}\n", json!({"models": models, "diagnostics": problems})));
}

fn render(problem: &Diagnostic, catalog: &Catalog) -> String {
    let level = match problem.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let path = catalog.path.display().to_string();
    let section = problem.section.as_ref().map(|name| format!("in [{name}]"));
    let group = Group::with_title(level.primary_title(&problem.message));
    let text =
        problem.span.map(|span| redact::hide(catalog.document.line(span.line))).unwrap_or_default();
    let group = match problem.span {
        Some(span) => {
            let underline = AnnotationKind::Primary.span(span.start..span.end).label(section);
            let line = Snippet::source(&text).line_start(span.line);
            group.element(line.path(&path).annotation(underline))
        }
        None => group.element(Origin::path(section.unwrap_or(path.clone()))),
    };
    let is_coloured = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let renderer = if is_coloured { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group.element(Level::HELP.with_name("hint").message(&problem.hint))])
}
