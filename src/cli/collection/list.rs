//! `warmbunk list`: each model on a line, with its size, its fit and its speed.

use serde_json::json;

use crate::base::units::Size;
use crate::catalog::files::HeaderCache;
use crate::catalog::source::GET_A_MODEL;
use crate::cli::args::ReportArgs;
use crate::cli::failure::Failure;
use crate::cli::output::{print, remark};
use crate::cli::plan::room::room_now;
use crate::cli::sources::{NO_ENGINE_YET, engine_or_assumed, loader, planner, read_catalog};
use crate::cli::table;
use crate::config::server::ServerKind;
use crate::estimate::speed::forecast::{GenerationSpeed, SpeedBasis};
use crate::planner::fit::Verdict;
use crate::planner::section_plan::SectionPlan;
use crate::planner::speed::{ImaginedBandwidths, SpeedPlanner};
use crate::platform::system::System;

/// Runs the command.
pub async fn list(args: &ReportArgs, engine_args: &[String]) -> Result<(), Failure> {
    let loader = loader(&args.source);
    let (engine, (_, planner, readings)) =
        tokio::join!(engine_or_assumed(&loader, &args.source), planner(&args.source));
    let (_, catalog) = read_catalog(loader, engine?, engine_args).await?;
    let speeds = SpeedPlanner::new(&planner, ImaginedBandwidths::default());
    let room = room_now(&args.source, &planner.machine, &readings).await;
    let mut headers = HeaderCache::default();
    let mut plans = Vec::new();
    for entry in catalog.entries() {
        let files = headers.open(&entry.invocation());
        let room = room.for_model(&catalog.processes_of(&entry.section.id));
        let mut plan = SectionPlan::of_entry(entry, &files, &planner, &room).await;
        plan.add_speed(&speeds, 0);
        plans.push(plan);
    }
    planner.records.flush();
    if args.json {
        print(&format!("{}\n", json!({"models": plans})));
        return Ok(());
    }
    if plans.is_empty() {
        remark(&format!("There are no models yet.\nhint: {GET_A_MODEL}"));
        return Ok(());
    }
    let mut rows = vec![table::heading(&["model", "size", "context", "fits", "tokens/s", "note"])];
    rows.extend(plans.iter().map(row));
    print(&table::aligned(&rows));
    if catalog.engine.is_assumed && plans.iter().any(|plan| plan.kind == ServerKind::Llama) {
        remark(NO_ENGINE_YET);
    }
    Ok(())
}

fn row(plan: &SectionPlan) -> Vec<String> {
    let fits = match (plan.verdict.is_some(), plan.fits) {
        (false, _) => "",
        (true, true) => "yes",
        (true, false) if plan.verdict == Some(Verdict::Tight) => "maybe",
        (true, false) => "no",
    };
    vec![
        plan.id.to_string(),
        if plan.file_size == Size::ZERO { String::new() } else { plan.file_size.to_string() },
        plan.context_length.map(|tokens| tokens.to_string()).unwrap_or_default(),
        fits.to_owned(),
        plan.generation_tps.as_ref().filter(|_| plan.fits).map(speed).unwrap_or_default(),
        note(plan),
    ]
}

/// The expected speed. One that no reply on this machine has borne out is marked with `~`.
fn speed(speed: &GenerationSpeed) -> String {
    let mark = if speed.basis == SpeedBasis::Measured { "" } else { "~" };
    let places = usize::from(speed.expected < 10.0);
    format!("{mark}{:.places$}", speed.expected)
}

fn note(plan: &SectionPlan) -> String {
    let details = format!("see `warmbunk plan {}`", System::THIS.quote(&plan.id));
    match &plan.error {
        Some(error) => error.clone(),
        None if !plan.fits || !plan.warnings.is_empty() || plan.speed_error.is_some() => details,
        None => plan.summary.clone().unwrap_or_default(),
    }
}
