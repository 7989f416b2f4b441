//! `warmbunk tune` and `warmbunk bench`.

pub mod args;
pub mod bench;
pub mod chart;
pub mod tune;
pub mod verdict;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::failure::{Failure, cannot_start};
use super::output::print;
use super::sources::{open_catalog, planner};
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::estimate::load_history::TrialOutcome;
use crate::platform::signals::StopSignals;
use crate::state::running_gateways::GatewayAddress;
use crate::state::store::Store;
use crate::tune::reservation::Exclusive;
use crate::tune::trial_runner::TrialRunner;
use crate::tune::workload::Workload;
use args::MeasureArgs;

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
    };
    Ok((TrialRunner::new(loader, &catalog, planner, probe, workload)?, catalog))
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

fn exit_code(run: RunResult, has_problem: bool) -> Result<ExitCode, Failure> {
    run.map(|end| match end {
        RunEnd::Interrupted => ExitCode::from(INTERRUPTED),
        RunEnd::Finished if has_problem => ExitCode::FAILURE,
        RunEnd::Finished => ExitCode::SUCCESS,
    })
}
