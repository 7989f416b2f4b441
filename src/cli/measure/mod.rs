//! `warmbunk tune` and `warmbunk bench`.

pub mod args;
pub mod bench;
pub mod chart;
pub mod search_report;
pub mod tune;
pub mod tune_all;
pub mod verdict;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::failure::{Failure, cannot_start};
use super::output::{print, remark};
use super::sources::{open_catalog, planner};
use super::table::decimal;
use super::write;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::catalog::Catalog;
use crate::config::Source;
use crate::estimate::load_history::TrialOutcome;
use crate::llama::flags::FlagTable;
use crate::platform::signals::StopSignals;
use crate::state::running_gateways::GatewayAddress;
use crate::state::store::Store;
use crate::tune::reservation::Exclusive;
use crate::tune::search::{Goal, Speed};
use crate::tune::text::describe;
use crate::tune::trial_runner::{Changes, TrialRunner};
use crate::tune::workload::Workload;
use args::{MeasureArgs, TuneArgs};

/// The exit code by which a shell reports a command that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

/// How a command has ended, if not by an error.
enum RunEnd {
    Finished,
    Interrupted,
}

type RunResult = Result<RunEnd, Failure>;

/// Opens the preset and the cards.
async fn open(
    args: &MeasureArgs,
    engine_args: &[String],
) -> Result<(TrialRunner, Catalog), Failure> {
    let (opened, (probe, planner, _)) =
        tokio::join!(open_catalog(&args.source, engine_args), planner(&args.source));
    let (loader, catalog) = opened?;
    let workload = Workload {
        prompt: args.prompt_tokens,
        generation: args.generate_tokens,
        largest_batch: 0,
        depth: args.depth,
        repeats: args.repeats,
        compares_drafts: false,
    };
    Ok((TrialRunner::new(loader, &catalog, planner, probe, workload)?, catalog))
}

/// Opens them for `tune`, and finds the section. With `--write`, that must be writable.
async fn open_for_tuning(
    args: &TuneArgs,
    engine_args: &[String],
) -> Result<(TrialRunner, Catalog, ModelName), Failure> {
    let (runner, catalog) = open(&args.measure, engine_args).await?;
    let section = &catalog.find(&args.model)?.section;
    if args.write && section.source != Source::Preset {
        let cause = format!("'{}' has no section in the preset to write to", section.id);
        return Err(Error::permanent(cause, format!("add the line [{}] first", section.id)).into());
    }
    if args.write {
        write::check_writable(runner.loader())?;
    }
    let model = section.id.clone();
    Ok((runner, catalog, model))
}

/// Checks the keys and values that were given with `flag`, before anything is unloaded for them. An
/// option may be named only once, since a trial would show both values and have only one.
async fn check_values(
    runner: &mut TrialRunner,
    model: &str,
    flags: &FlagTable,
    flag: &str,
    sweeps: &[(String, Vec<String>)],
) -> Result<(), Failure> {
    let mut seen = HashMap::new();
    for (key, values) in sweeps {
        let found = flags.find(key).or_else(|| flags.find(&key.to_lowercase().replace('_', "-")));
        let option = found.map_or(key.as_str(), |found| found.flag.key());
        if let Some(earlier) = seen.insert(option, key) {
            return Err(Failure::Usage(Error::permanent(
                format!("`{flag} {earlier}` and `{flag} {key}` name the same option"),
                format!("give all its values in one {flag}, with commas between them"),
            )));
        }
        for value in values {
            let changes = vec![(key.clone(), value.clone())];
            runner.prepare(model, &changes).await.map_err(Failure::Usage)?;
        }
    }
    Ok(())
}

/// Writes `changes` into a section, if there are any, and says so.
async fn write_changes(runner: &TrialRunner, model: &str, changes: &Changes) -> Result<(), Error> {
    if !changes.is_empty() {
        write::change(runner.loader(), model, changes).await?;
        remark(&format!("Wrote {} to {}.", describe(changes), runner.loader().preset()?.display()));
    }
    Ok(())
}

/// Runs `work` with the cards to itself. However that ends, no engine is left.
async fn with_reserved_gpus(
    args: &MeasureArgs,
    runner: &mut TrialRunner,
    work: impl AsyncFnOnce(&mut TrialRunner) -> Result<(), Error>,
) -> RunResult {
    let mut signals = StopSignals::listen().map_err(cannot_start)?;
    let other_gateway = GatewayAddress {
        address: SocketAddr::from((Ipv4Addr::LOCALHOST, args.port)),
        key: args.api_key.first().cloned(),
    };
    let mut exclusive = None;
    let work = async {
        let store = Store::at(args.source.state_dir.clone());
        exclusive = Some(Exclusive::take(&store, (args.port != 0).then_some(other_gateway)).await?);
        runner.read_free_memory().await;
        work(runner).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome.map(|()| RunEnd::Finished).map_err(Failure::from),
        () = signals.next() => Ok(RunEnd::Interrupted),
    };
    runner.stop().await;
    // Before the gateway loads anything, so that it knows what has been found.
    runner.planner.records.flush();
    drop(exclusive);
    outcome
}

/// Prints the JSON object `report`, with how the command has ended.
fn print_json(mut report: Value, run: &RunResult) {
    let error = run.as_ref().err().map(|(Failure::Problem(error) | Failure::Usage(error))| error);
    report["interrupted"] = json!(matches!(run, Ok(RunEnd::Interrupted)));
    report["error"] = json!(error.map(Error::to_string));
    print(&format!("{report}\n"));
}

/// A trial's outcome, as a table shows it.
fn outcome_cell(outcome: TrialOutcome) -> String {
    format!("{outcome:?}").to_lowercase()
}

/// The columns that every table of trials has, which [`speed_cells`] fills.
const SPEED_COLUMNS: [&str; 5] =
    ["outcome", "prompt t/s", "generation t/s", "turn s", "drafts accepted %"];

fn speed_cells(
    outcome: TrialOutcome,
    speed: Option<Speed>,
    draft_acceptance: Option<f64>,
) -> Vec<String> {
    vec![
        outcome_cell(outcome),
        decimal(speed.map(|speed| speed.prompt), 1),
        decimal(speed.map(|speed| speed.generation), 1),
        decimal(speed.map(|speed| 1.0 / speed.score(Goal::Overall)), 1),
        decimal(draft_acceptance.map(|share| 100.0 * share), 0),
    ]
}

fn exit_code(run: RunResult, has_problem: bool) -> Result<ExitCode, Failure> {
    run.map(|end| match end {
        RunEnd::Interrupted => ExitCode::from(INTERRUPTED),
        RunEnd::Finished if has_problem => ExitCode::FAILURE,
        RunEnd::Finished => ExitCode::SUCCESS,
    })
}
