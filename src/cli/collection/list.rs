//! `warmbunk list`: each model on a line, with its size and whether it fits.

use serde_json::json;

use crate::base::units::Size;
use crate::catalog::files::HeaderCache;
use crate::cli::args::ReportArgs;
use crate::cli::failure::Failure;
use crate::cli::output::{print, remark};
use crate::cli::sources::{
    GET_A_MODEL, NO_ENGINE_YET, engine_or_assumed, loader, planner, read_catalog,
};
use crate::cli::table;
use crate::planner::section_plan::SectionPlan;

/// Runs the command.
pub async fn list(args: &ReportArgs, engine_args: &[String]) -> Result<(), Failure> {
    let loader = loader(&args.source);
    let (engine, (_, planner, _)) =
        tokio::join!(engine_or_assumed(&loader, &args.source), planner(&args.source));
    let (_, catalog) = read_catalog(loader, engine?, engine_args).await?;
    let mut headers = HeaderCache::default();
    let mut plans = Vec::new();
    for entry in catalog.entries() {
        let files = headers.open(&entry.invocation());
        let available = &planner.machine.usually_available;
        plans.push(SectionPlan::of_entry(entry, &files, &planner, available).await);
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
    let mut rows = vec![table::heading(&["model", "size", "context", "fits", "note"])];
    rows.extend(plans.iter().map(row));
    print(&table::aligned(&rows));
    if catalog.engine.is_assumed {
        remark(NO_ENGINE_YET);
    }
    Ok(())
}

fn row(plan: &SectionPlan) -> Vec<String> {
    vec![
        plan.id.to_string(),
        if plan.file_size == Size::ZERO { String::new() } else { plan.file_size.to_string() },
        plan.context_length.map(|tokens| tokens.to_string()).unwrap_or_default(),
        if plan.is_problem() { "no" } else { "yes" }.to_owned(),
        plan.error.clone().unwrap_or_default(),
    ]
}
