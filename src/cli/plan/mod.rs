//! `warmbunk plan`: what each section needs of the GPUs and of RAM, and whether it fits.
//!
//! [`report`] works out the figures, and [`text`] draws them.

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
use crate::catalog::files::HeaderCache;
use crate::planner::sizing::MemoryPlanner;
use report::SectionPlan;

/// Prints the plan of one section or of all, and fails the command if any does not fit. `available`
/// and `ram` are what can be had of the cards and of RAM.
pub async fn plan(
    args: &PlanArgs,
    catalog: &Catalog,
    planner: &MemoryPlanner,
    available: &Available,
    ram: Option<Size>,
) -> Result<ExitCode, Error> {
    let only = args.model.as_deref().map(|name| catalog.find(name)).transpose()?;
    let mut headers = HeaderCache::default();
    let mut reports = Vec::new();
    // Every section is sized even if only one is shown, to find those that run beside it.
    for entry in catalog.entries() {
        let mut invocation = entry.invocation();
        let files = headers.open(&invocation);
        let sized = planner.size(&mut invocation, &files, available).await;
        reports.push(SectionPlan::new(entry, &files, sized, &planner.machine, ram));
    }
    planner.records.flush();
    let all_together = report::find_neighbours(&mut reports, ram);
    reports.retain(|report| only.is_none_or(|entry| entry.section.id == report.id));
    if args.json {
        print(&format!("{}\n", json!({"models": reports})));
    } else {
        print(&text::render(&reports, all_together && only.is_none()));
    }
    Ok(ExitCode::from(u8::from(reports.iter().any(SectionPlan::is_problem))))
}
