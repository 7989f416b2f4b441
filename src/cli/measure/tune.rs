//! `warmbunk tune`: running it, and showing what it has found.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::args::TuneArgs;
use super::tune_all::tune_all;
use super::{
    RunEnd, RunResult, SPEED_COLUMNS, chart, exit_code, open_for_tuning, print_json, speed_cells,
    verdict, with_reserved_gpus, write_changes,
};
use crate::cli::failure::Failure;
use crate::cli::output::print;
use crate::cli::table;
use crate::estimate::load_history::TrialOutcome;
use crate::tune::axis::Axis;
use crate::tune::refine::{Attempt, ExtraOption, Refinement, Refiner};
use crate::tune::search::{Goal, Speed};
use crate::tune::tuner::Tuner;
use crate::tune::workload::TURN_PROMPT;

/// Runs `warmbunk tune`. The trials so far are printed however it ends.
pub async fn tune(args: &TuneArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    if args.all {
        return tune_all(args, engine_args).await;
    }
    let mut tuner = None;
    let mut refiner = None;
    let run = measure(args, engine_args, &mut tuner, &mut refiner).await;
    let refinements = refiner.as_ref().map(Refiner::refinements).unwrap_or_default();
    match &tuner {
        Some(tuner) if args.measure.json => print_json(as_json(tuner, &refinements), &run),
        None if args.measure.json => print_json(
            json!({"option": null, "best": null, "best_for": null, "assumed_ctx_size": null, "trials": [], "also": {}}),
            &run,
        ),
        Some(tuner) if !tuner.results.is_empty() => print(&as_text(
            tuner,
            &refinements,
            matches!(run, Ok(RunEnd::Interrupted)),
            args.write && run.is_ok(),
        )),
        _ => {}
    }
    exit_code(run, false)
}

async fn measure(
    args: &TuneArgs,
    engine_args: &[String],
    tuner: &mut Option<Tuner>,
    refiner: &mut Option<Refiner>,
) -> RunResult {
    let (mut runner, _, model) = open_for_tuning(args, engine_args).await?;
    // What is wrong with the section is no reason to unload anything.
    Tuner::check(&mut runner, &model, args.write).await?;
    Tuner::check_offload(&mut runner, &model).await?;
    if args.also.contains(&ExtraOption::UbatchSize) {
        runner.workload.prompt.get_or_insert(TURN_PROMPT);
    }
    let run = with_reserved_gpus(&args.measure, &mut runner, async |runner| {
        let tuner = tuner.insert(Tuner::new(runner, &model, args.goal, args.write).await?);
        tuner.run(runner).await?;
        tuner.record(runner).await?;
        if !args.also.is_empty() {
            let refiner = refiner.insert(Refiner::new(runner, tuner, &args.also).await?);
            tuner.refined = refiner.run(runner).await?;
        }
        if args.write {
            write_changes(runner, &model, &tuner.needed_changes()).await?;
        }
        Ok(())
    });
    run.await
}

fn trial_json(
    tuner: &Tuner,
    value: u64,
    outcome: TrialOutcome,
    speed: Option<Speed>,
    draft_acceptance: Option<f64>,
) -> Value {
    let mut trial = json!({
        "n_cpu_moe": null,
        "outcome": outcome,
        "prompt_tps": speed.map(|speed| speed.prompt),
        "generation_tps": speed.map(|speed| speed.generation),
        "draft_acceptance": draft_acceptance,
    });
    trial[tuner.axis.key().replace('-', "_")] = json!(tuner.axis.setting(value));
    trial
}

fn as_json(tuner: &Tuner, refinements: &[Refinement]) -> Value {
    let Tuner { search, axis, .. } = tuner;
    let trials = search.trials.iter().zip(&tuner.results).map(|(trial, result)| {
        let acceptance = result.as_ref().ok().and_then(|measured| measured.timed.draft_acceptance);
        let mut json =
            trial_json(tuner, trial.value, search.outcome(trial), trial.speed, acceptance);
        json["vram"] = json!(result.as_ref().ok().and_then(|measured| measured.vram));
        json["error"] = json!(result.as_ref().err().map(|failure| failure.error.summary()));
        json
    });
    let also = refinements.iter().map(|Refinement { option, best, attempts }| {
        let trials = attempts.iter().map(|attempt| {
            let mut json = trial_json(
                tuner,
                attempt.offload,
                attempt.outcome,
                attempt.speed,
                attempt.draft_acceptance,
            );
            json["value"] = json!(attempt.value);
            json["error"] = json!(attempt.error);
            json
        });
        (option.key().to_owned(), json!({"best": best, "trials": trials.collect::<Vec<_>>()}))
    });
    let best = |goal| search.best(goal).map(|value| axis.setting(value));
    json!({
        "option": axis.key(),
        "best": tuner.best().map(|value| axis.setting(value)),
        "best_for": {"overall": best(Goal::Overall), "prompt": best(Goal::Prompt), "generation": best(Goal::Generation)},
        "assumed_ctx_size": tuner.baseline.assumed_context,
        "trials": trials.collect::<Vec<_>>(),
        "also": also.collect::<serde_json::Map<_, _>>(),
    })
}

fn as_text(
    tuner: &Tuner,
    refinements: &[Refinement],
    is_interrupted: bool,
    writes: bool,
) -> String {
    let Tuner { search, axis, .. } = tuner;
    let mut trials: Vec<_> = search.trials.iter().zip(&tuner.results).collect();
    trials.sort_by_key(|(trial, _)| std::cmp::Reverse(trial.value));
    let mut rows = vec![table::heading(&[&[axis.key()], &SPEED_COLUMNS[..], &["VRAM"]].concat())];
    rows.extend(trials.into_iter().map(|(trial, result)| {
        let measured = result.as_ref().ok();
        let middle = speed_cells(
            search.outcome(trial),
            trial.speed,
            measured.and_then(|measured| measured.timed.draft_acceptance),
        );
        let vram = measured
            .and_then(|measured| measured.vram)
            .map(|size| size.to_string())
            .unwrap_or_default();
        [vec![axis.setting(trial.value).to_string()], middle, vec![vram]].concat()
    }));
    let workload = tuner.results.iter().flatten().next().map(|measured| {
        format!(
            "Each request read {} tokens and wrote {}.\n",
            measured.timed.prompt, measured.timed.generation
        )
    });
    let mut paragraphs = vec![table::aligned(&rows) + &workload.unwrap_or_default()];
    if *axis != Axis::None {
        paragraphs.push(chart::render(tuner));
    }
    for Refinement { option, attempts, .. } in refinements {
        let mut rows = vec![table::heading(
            &[&[option.key(), axis.key()], &SPEED_COLUMNS[..], &[""]].concat(),
        )];
        rows.extend(attempts.iter().map(|attempt| {
            let start = vec![attempt.value.to_string(), axis.setting(attempt.offload).to_string()];
            [
                start,
                speed_cells(attempt.outcome, attempt.speed, attempt.draft_acceptance),
                vec![mark(attempt)],
            ]
            .concat()
        }));
        paragraphs.push(table::aligned(&rows));
    }
    if is_interrupted {
        let note = "Interrupted: these are the trials so far, and the preset is unchanged.\n";
        paragraphs.push(note.to_owned());
    } else {
        paragraphs.push(verdict::render(tuner, writes));
    }
    paragraphs.join("\n")
}

/// The last cell of an attempt's row.
fn mark(attempt: &Attempt) -> String {
    match attempt.outcome {
        TrialOutcome::Ok if attempt.is_best => "◄ best".to_owned(),
        TrialOutcome::Error => attempt.error.clone().unwrap_or_default(),
        _ => String::new(),
    }
}
