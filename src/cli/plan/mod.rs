//! `warmbunk plan`: what each section needs of the GPUs and of RAM, and whether it fits.
//!
//! [`report`] works out the figures, and [`text`] draws them.

pub mod args;
pub mod text;

use std::process::ExitCode;

use serde_json::json;

use super::failure::Failure;
use super::output::print;
use super::sources::{open_catalog, planner};
use crate::base::devices::Available;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::catalog::Catalog;
use crate::catalog::files::HeaderCache;
use crate::planner::machine::available_without_engines;
use crate::planner::section_plan::{self, SectionPlan};
use crate::planner::sizing::MemoryPlanner;
use args::PlanArgs;

/// Runs `warmbunk plan`, for this machine or the one that the flags imagine.
pub async fn plan(args: &PlanArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    let (opened, (_, mut planner, readings)) =
        tokio::join!(open_catalog(&args.source, engine_args), planner(&args.source));
    planner.machine.imagine(args.vram, args.ram);
    let ram = planner.machine.total_ram();
    let available = available_without_engines(&readings);
    Ok(print_plans(args, &opened?.1, &planner, &available, ram).await?)
}

/// Prints the plan of one section or of all, and fails the command if any does not fit. `available`
/// and `ram` are what can be had of the cards and of RAM.
async fn print_plans(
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
        let files = headers.open(&entry.invocation());
        reports.push(SectionPlan::of_entry(entry, &files, planner, available).await);
    }
    planner.records.flush();
    let all_together = section_plan::find_neighbours(&mut reports, ram);
    reports.retain(|report| only.is_none_or(|entry| entry.section.id == report.id));
    if args.json {
        print(&format!("{}\n", json!({"models": reports})));
    } else {
        print(&text::render(&reports, all_together && only.is_none()));
    }
    Ok(ExitCode::from(u8::from(reports.iter().any(SectionPlan::is_problem))))
}
