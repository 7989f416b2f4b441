//! `warmbunk tune` and `warmbunk bench`.

pub mod args;
pub mod bench;
pub mod chart;
pub mod tune;
pub mod verdict;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::{Failure, cannot_start, open_catalog, print, sizer};
use crate::base::error::Fault;
use crate::catalog::Catalog;
use crate::platform::signals::StopSignals;
use crate::state::running_gateways::Contact;
use crate::state::store::Store;
use crate::tune::reservation::Exclusive;
use crate::tune::search::Outcome;
use crate::tune::trial_runner::Rig;
use crate::tune::workload::Workload;
use args::MeasureArgs;

/// As a shell reports a command that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

enum End {
    Finished,
    Interrupted,
}

type Ending = Result<End, Failure>;

async fn open(args: &MeasureArgs, engine_args: &[String]) -> Result<(Rig, Catalog), Failure> {
    let (opened, (probe, sizer, _)) =
        tokio::join!(open_catalog(&args.source, engine_args), sizer(&args.source));
    let (loader, catalog) = opened?;
    let workload = Workload {
        prompt: args.prompt_tokens,
        generation: args.generate_tokens,
        largest_batch: 0,
        depth: args.depth,
        repeats: args.repeats,
    };
    Ok((Rig::new(loader, &catalog, sizer, probe, workload)?, catalog))
}

/// Runs `work` with the cards to itself. However that ends, no engine is left.
async fn alone(
    args: &MeasureArgs,
    rig: &mut Rig,
    work: impl AsyncFnOnce(&mut Rig) -> Result<(), Fault>,
) -> Ending {
    let mut signals = StopSignals::listen().map_err(cannot_start)?;
    let elsewhere = Contact {
        address: SocketAddr::from((Ipv4Addr::LOCALHOST, args.port)),
        key: args.api_key.first().cloned(),
    };
    let mut exclusive = None;
    let work = async {
        let store = Store::at(args.source.state_dir.clone());
        exclusive = Some(Exclusive::take(&store, (args.port != 0).then_some(elsewhere)).await?);
        rig.look_at_cards().await;
        work(rig).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome.map(|()| End::Finished).map_err(Failure::from),
        () = signals.next() => Ok(End::Interrupted),
    };
    rig.stop().await;
    // Before the gateway loads anything, so that it knows what has been found.
    rig.sizer.records.flush();
    drop(exclusive);
    outcome
}

/// Adds how it has ended to the JSON object `report`.
fn print_json(mut report: Value, ending: &Ending) {
    let error = ending.as_ref().err().map(|(Failure::Problem(it) | Failure::Usage(it))| it);
    report["interrupted"] = json!(matches!(ending, Ok(End::Interrupted)));
    report["error"] = json!(error.map(Fault::to_string));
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
