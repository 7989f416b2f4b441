//! `warmbunk bench`: running it, and printing its rows.

use std::process::ExitCode;

use serde_json::{Map, Value, json};

use super::args::{BenchArgs, Format};
use super::{
    RunResult, check_values, exit_code, open, outcome_cell, print_json, with_reserved_gpus,
};
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::base::units::Size;
use crate::cli::failure::Failure;
use crate::cli::output::print;
use crate::cli::table::{self, decimal};
use crate::config::server::ServerKind;
use crate::estimate::load_history::TrialOutcome;
use crate::tune::bench::BenchRow;
use crate::tune::measurement;
use crate::tune::trial_runner::TrialRunner;

/// Runs `warmbunk bench`. The rows so far are printed however it ends.
pub async fn bench(args: &BenchArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    let mut rows = Vec::new();
    let run = measure(args, engine_args, &mut rows).await;
    let cells = || [vec![heading(args)], rows.iter().map(as_cells).collect()].concat();
    let format = if args.measure.json { Format::Json } else { args.format };
    match format {
        Format::Json => {
            print_json(json!({"rows": rows.iter().map(as_json).collect::<Vec<_>>()}), &run)
        }
        _ if rows.is_empty() => {}
        Format::Table => print(&table::aligned(&cells())),
        Format::Markdown => print(&table::markdown(&cells())),
        Format::Csv => print(&table::csv(&cells())),
    }
    // A setting that does not fit is a result, and no problem.
    exit_code(run, rows.iter().any(|row| row.outcome() == TrialOutcome::Error))
}

async fn measure(args: &BenchArgs, engine_args: &[String], rows: &mut Vec<BenchRow>) -> RunResult {
    let (mut runner, catalog) = open(&args.measure, engine_args).await?;
    let mut entries =
        args.models.iter().map(|name| catalog.find(name)).collect::<Result<Vec<_>, _>>()?;
    if args.models.is_empty() {
        let of_llama = catalog.entries().iter().filter(|entry| entry.kind() == ServerKind::Llama);
        entries.extend(of_llama.filter(|entry| entry.section.options.is_for_chat()));
    }
    let models: Vec<ModelName> = entries.iter().map(|entry| entry.section.id.clone()).collect();
    // The first model that can be timed, or else the error of the last.
    let mut usable = Err(Error::permanent("the preset has no chat model", "add a section for one"));
    for model in &models {
        usable = usable.or(runner.prepare(model, &Vec::new()).await.map(|_| model));
    }
    // A mistyped setting is found before anything is unloaded for it.
    let model = usable?;
    check_values(&mut runner, model, &catalog.find(model)?.engine.flags, "--set", &args.set)
        .await?;
    let work = async |runner: &mut TrialRunner| {
        crate::tune::bench::bench(runner, &models, &args.set, rows).await;
        Ok(())
    };
    with_reserved_gpus(&args.measure, &mut runner, work).await
}

/// A row's note: what `auto` chose, and what went wrong.
fn note_of(row: &BenchRow) -> Option<String> {
    let problem = measurement::problem(&row.result);
    let auto = row.auto_cpu_moe.map(|value| format!("auto chose n-cpu-moe = {value}"));
    auto.into_iter().chain(problem).reduce(|first, next| format!("{first}; {next}"))
}

fn heading(args: &BenchArgs) -> Vec<String> {
    let keys = args.set.iter().map(|(key, _)| key.as_str());
    let measures = [
        "outcome",
        "VRAM GiB",
        "GPU %",
        "CPU %",
        "depth",
        "read",
        "written",
        "prompt t/s",
        "generation t/s",
        "noise %",
        "drafts accepted %",
        "load s",
        "note",
    ];
    table::heading(&["model"].into_iter().chain(keys).chain(measures).collect::<Vec<_>>())
}

fn as_cells(row: &BenchRow) -> Vec<String> {
    let measured = row.result.as_ref().ok();
    let timed = measured.map(|measured| measured.timed);
    let measures = [
        outcome_cell(row.outcome()),
        decimal(measured.and_then(|measured| measured.vram).map(Size::in_gib), 2),
        decimal(measured.and_then(|measured| measured.gpu_percent), 0),
        decimal(measured.and_then(|measured| measured.cpu_percent), 0),
        decimal(timed.map(|timed| timed.depth as f64).filter(|depth| *depth > 0.0), 0),
        decimal(timed.map(|timed| timed.prompt as f64), 0),
        decimal(timed.map(|timed| timed.generation as f64), 0),
        decimal(timed.map(|timed| timed.speed.prompt), 1),
        decimal(timed.map(|timed| timed.speed.generation), 1),
        decimal(timed.map(|timed| 100.0 * timed.speed.noise), 0),
        decimal(timed.and_then(|timed| timed.draft_acceptance).map(|share| 100.0 * share), 0),
        decimal(measured.map(|measured| measured.load_time.as_secs_f64()), 1),
        note_of(row).unwrap_or_default(),
    ];
    let values = row.changes.iter().map(|(_, value)| value.clone());
    [row.model.to_string()].into_iter().chain(values).chain(measures).collect()
}

fn as_json(row: &BenchRow) -> Value {
    let measured = row.result.as_ref().ok();
    let timed = measured.map(|measured| measured.timed);
    json!({
        "model": row.model,
        "settings": row.changes.iter().map(|(key, value)| (key.clone(), json!(value))).collect::<Map<_, _>>(),
        "auto_n_cpu_moe": row.auto_cpu_moe,
        "outcome": row.outcome(),
        "vram": measured.and_then(|measured| measured.vram),
        "gpu_percent": measured.and_then(|measured| measured.gpu_percent),
        "cpu_percent": measured.and_then(|measured| measured.cpu_percent),
        "prompt_tokens": timed.map(|timed| timed.prompt),
        "generated_tokens": timed.map(|timed| timed.generation),
        "depth": timed.map(|timed| timed.depth),
        "prompt_tps": timed.map(|timed| timed.speed.prompt),
        "generation_tps": timed.map(|timed| timed.speed.generation),
        "noise": timed.map(|timed| timed.speed.noise),
        "draft_acceptance": timed.and_then(|timed| timed.draft_acceptance),
        "load_seconds": measured.map(|measured| measured.load_time.as_secs_f64()),
        "note": note_of(row),
    })
}
