//! `warmbunk check`.

use std::collections::HashSet;
use std::io::Write;
use std::process::ExitCode;

use serde_json::json;

use crate::catalog::Catalog;
use crate::diagnostic::Diagnostic;

pub fn check(catalog: &Catalog, as_json: bool) -> ExitCode {
    let file_problems = catalog.file_problems();
    let lacks_files: HashSet<&str> =
        file_problems.iter().filter_map(|p| p.section.as_deref()).collect();
    let mut problems: Vec<&Diagnostic> = catalog.diagnostics.iter().chain(&file_problems).collect();
    problems.sort_by_key(|problem| problem.line);
    let usable: Vec<bool> = (catalog.sections.iter())
        .map(|section| section.error.is_none() && !lacks_files.contains(&*section.id))
        .collect();

    let report = if as_json {
        let models = catalog.sections.iter().zip(&usable).map(|(section, usable)| {
            json!({"id": section.id, "aliases": section.aliases, "usable": usable, "args": section.options.args()})
        });
        json!({"models": models.collect::<Vec<_>>(), "diagnostics": problems}).to_string()
    } else {
        let lines = problems.iter().map(|problem| {
            let severity = if problem.is_error() { "error" } else { "warning" };
            format!("{severity}: {}\n  hint: {}\n", catalog.locate(problem), problem.hint)
        });
        let count = usable.iter().filter(|usable| **usable).count();
        format!("{}{count} of {} models usable", lines.collect::<String>(), usable.len())
    };
    let _ = writeln!(std::io::stdout(), "{report}");
    ExitCode::from(u8::from(problems.iter().any(|problem| problem.is_error())))
}
