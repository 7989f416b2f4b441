//! `warmbunk plan`.

pub mod report;
pub mod text;

use std::process::ExitCode;

use serde_json::json;

use super::args::PlanArgs;
use super::output::print;
use crate::base::devices::Available;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::catalog::Catalog;
use crate::catalog::files::Headers;
use crate::planner::sizing::MemoryPlanner;
use report::Report;

/// `ram` is what can be had of the host's.
pub async fn plan(
    args: &PlanArgs,
    catalog: &Catalog,
    planner: &MemoryPlanner,
    available: &Available,
    ram: Option<Size>,
) -> Result<ExitCode, Error> {
    let only = args.model.as_deref().map(|name| catalog.find(name)).transpose()?;
    let (mut headers, mut reports) = (Headers::default(), Vec::new());
    for entry in catalog.entries() {
        let mut invocation = entry.invocation();
        let files = headers.open(&invocation);
        let sizing = planner.size(&mut invocation, &files, available).await;
        reports.push(Report::new(entry, &files, sizing, &planner.machine, ram));
    }
    planner.records.flush();
    let all_together = report::find_neighbours(&mut reports, ram);
    reports.retain(|report| only.is_none_or(|entry| entry.section.id == report.id));
    print(&match args.json {
        true => format!("{}\n", json!({"models": reports})),
        false => text::render(&reports, all_together && only.is_none()),
    });
    Ok(ExitCode::from(u8::from(reports.iter().any(Report::is_problem))))
}
