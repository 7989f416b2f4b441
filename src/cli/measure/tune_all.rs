//! `warmbunk tune --all`: running it.

use std::process::ExitCode;

use serde_json::json;
use tokio::time::Instant;

use super::args::{DEFAULT_BUDGET, TuneArgs};
use super::search_report::Report;
use super::{
    RunResult, check_values, exit_code, open_for_tuning, print_json, with_reserved_gpus,
    write_changes,
};
use crate::base::error::Error;
use crate::cli::failure::Failure;
use crate::cli::output::print;
use crate::state::store::Store;
use crate::tune::all::levers::is_for_speed;
use crate::tune::all::start::{Request, start};
use crate::tune::all::tuner::JointTuner;
use crate::tune::tuner::Tuner;

/// Runs `warmbunk tune --all`. The loads so far are printed however it ends.
pub async fn tune_all(args: &TuneArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    let mut tuner = None;
    let run = measure(args, engine_args, &mut tuner).await;
    let report = tuner.as_ref().map(Report::of);
    match report {
        Some(report) if args.measure.json => print_json(report.as_json(), &run),
        None if args.measure.json => {
            print_json(json!({"best": null, "changes": {}, "finished": false, "trials": []}), &run);
        }
        Some(report) if !report.loads.is_empty() => print(&report.as_text(&run, args.write)),
        _ => {}
    }
    exit_code(run, false)
}

async fn measure(
    args: &TuneArgs,
    engine_args: &[String],
    tuner: &mut Option<JointTuner>,
) -> RunResult {
    let (mut runner, catalog, model) = open_for_tuning(args, engine_args).await?;
    Tuner::check(&mut runner, &model, args.write).await?;
    let flags = &catalog.find(&model)?.engine.flags;
    check_values(&mut runner, &model, flags, "--try", &args.asked).await?;
    for (key, _) in &args.asked {
        if flags.find(key).is_some_and(|found| is_for_speed(&found.flag)) {
            return Err(Failure::Usage(Error::permanent(
                format!("`--try {key}` would clash with what the search sets itself"),
                "leave it out, or set it in the section, which is where the search starts",
            )));
        }
    }
    let request =
        Request { goal: args.goal, asked: &args.asked, writes: args.write, is_fresh: args.fresh };
    let store = Store::at(args.measure.source.state_dir.clone());
    let run = with_reserved_gpus(&args.measure, &mut runner, async |runner| {
        let deadline = Instant::now() + args.budget.unwrap_or(DEFAULT_BUDGET);
        let tuner = tuner.insert(start(runner, store, &model, &request).await?);
        tuner.run(runner, Some(deadline)).await;
        let winner = tuner.winner()?;
        tuner.remember(runner, &winner).await?;
        if args.write {
            write_changes(runner, &model, &tuner.changes_for(&winner)).await?;
        }
        Ok(())
    });
    run.await
}
