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
use crate::estimate::load_history::Outcome;
use crate::platform::signals::StopSignals;
use crate::state::running_gateways::GatewayAddress;
use crate::state::store::Store;
use crate::tune::reservation::Exclusive;
use crate::tune::trial_runner::TrialRunner;
use crate::tune::workload::Workload;
use args::MeasureArgs;

/// As a shell reports a command that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

enum End {
    Finished,
    Interrupted,
}

type Ending = Result<End, Failure>;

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
async fn alone(
    args: &MeasureArgs,
    runner: &mut TrialRunner,
    work: impl AsyncFnOnce(&mut TrialRunner) -> Result<(), Error>,
) -> Ending {
    let mut signals = StopSignals::listen().map_err(cannot_start)?;
    let elsewhere = GatewayAddress {
        address: SocketAddr::from((Ipv4Addr::LOCALHOST, args.port)),
        key: args.api_key.first().cloned(),
    };
    let mut exclusive = None;
    let work = async {
        let store = Store::at(args.source.state_dir.clone());
        exclusive = Some(Exclusive::take(&store, (args.port != 0).then_some(elsewhere)).await?);
        runner.look_at_cards().await;
        work(runner).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome.map(|()| End::Finished).map_err(Failure::from),
        () = signals.next() => Ok(End::Interrupted),
    };
    runner.stop().await;
    // Before the gateway loads anything, so that it knows what has been found.
    runner.planner.records.flush();
    drop(exclusive);
    outcome
}

/// Adds how it has ended to the JSON object `report`.
fn print_json(mut report: Value, ending: &Ending) {
    let error = ending.as_ref().err().map(|(Failure::Problem(it) | Failure::Usage(it))| it);
    report["interrupted"] = json!(matches!(ending, Ok(End::Interrupted)));
    report["error"] = json!(error.map(Error::to_string));
    print(&format!("{report}\n"));
}

fn outcome_cell(outcome: Outcome) -> String {
    format!("{outcome:?}").to_lowercase()
}

fn exit_code(ending: Ending, has_problem: bool) -> Result<ExitCode, Failure> {
    ending.map(|end| match end {
        End::Interrupted => ExitCode::from(INTERRUPTED),
        End::Finished if has_problem => ExitCode::FAILURE,
        End::Finished => ExitCode::SUCCESS,
    })
}
