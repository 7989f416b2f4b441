//! `warmbunk tune`: running it, and showing what it has found.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::args::TuneArgs;
use super::{
    RunEnd, RunResult, chart, exit_code, open, outcome_cell, print_json, verdict,
    with_reserved_gpus,
};
use crate::base::error::Error;
use crate::cli::failure::Failure;
use crate::cli::output::{print, remark};
use crate::cli::table::{self, decimal};
use crate::cli::write;
use crate::config::Source;
use crate::estimate::load_history::TrialOutcome;
use crate::tune::axis::Axis;
use crate::tune::refinement::{Attempt, ExtraOption, LARGEST_UBATCH, Refinement};
use crate::tune::search::{Goal, Speed};
use crate::tune::text::describe;
use crate::tune::tuner::Tuner;

/// Runs `warmbunk tune`. The trials so far are printed however it ends.
pub async fn tune(args: &TuneArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    let mut tuner = None;
    let run = measure(args, engine_args, &mut tuner).await;
    match &tuner {
        Some(tuner) if args.measure.json => print_json(as_json(tuner), &run),
        None if args.measure.json => print_json(
            json!({"option": null, "best": null, "best_for": null, "assumed_ctx_size": null, "trials": [], "also": {}}),
            &run,
        ),
        Some(tuner) if !tuner.results.is_empty() => print(&as_text(
            tuner,
            matches!(run, Ok(RunEnd::Interrupted)),
            args.write && run.is_ok(),
        )),
        _ => {}
    }
    exit_code(run, false)
}

async fn measure(args: &TuneArgs, engine_args: &[String], tuner: &mut Option<Tuner>) -> RunResult {
    let (mut runner, catalog) = open(&args.measure, engine_args).await?;
    let section = &catalog.find(&args.model)?.section;
    if args.write && section.source != Source::Preset {
        let cause = format!("'{}' has no section in the preset to write to", section.id);
        return Err(Error::permanent(cause, format!("add the line [{}] first", section.id)).into());
    }
    if args.write {
        write::check_writable(runner.loader())?;
    }
    // What is wrong with the section is no reason to unload anything.
    Tuner::check(&mut runner, &section.id, args.write).await?;
    if args.also.contains(&ExtraOption::UbatchSize) {
        runner.workload.prompt.get_or_insert(LARGEST_UBATCH);
    }
    let run = with_reserved_gpus(&args.measure, &mut runner, async |runner| {
        let tuner = tuner.insert(Tuner::new(runner, &section.id, args.goal, args.write).await?);
        tuner.run(runner).await?;
        tuner.record(runner).await?;
        tuner.refine(runner, &args.also).await?;
        let changes = tuner.needed_changes();
        if args.write && !changes.is_empty() {
            write::change(runner.loader(), &section.id, &changes).await?;
            remark(&format!("Wrote {} to {}.", describe(&changes), catalog.path.display()));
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

fn as_json(tuner: &Tuner) -> Value {
    let Tuner { search, axis, .. } = tuner;
    let trials = search.trials.iter().zip(&tuner.results).map(|(trial, result)| {
        let acceptance = result.as_ref().ok().and_then(|measured| measured.timed.draft_acceptance);
        let mut json =
            trial_json(tuner, trial.value, search.outcome(trial), trial.speed, acceptance);
        json["vram"] = json!(result.as_ref().ok().and_then(|measured| measured.vram));
        json["error"] = json!(result.as_ref().err().map(|failure| failure.error.summary()));
        json
    });
    let also = tuner.refinements.iter().map(|Refinement { option, best, attempts }| {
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

/// The columns that every table of trials has, which [`cells`] fills.
const COLUMNS: [&str; 5] =
    ["outcome", "prompt t/s", "generation t/s", "turn s", "drafts accepted %"];

fn cells(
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

fn as_text(tuner: &Tuner, is_interrupted: bool, writes: bool) -> String {
    let Tuner { search, axis, .. } = tuner;
    let mut trials: Vec<_> = search.trials.iter().zip(&tuner.results).collect();
    trials.sort_by_key(|(trial, _)| std::cmp::Reverse(trial.value));
    let mut rows = vec![table::heading(&[&[axis.key()], &COLUMNS[..], &["VRAM"]].concat())];
    rows.extend(trials.into_iter().map(|(trial, result)| {
        let measured = result.as_ref().ok();
        let middle = cells(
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
    for Refinement { option, best, attempts } in &tuner.refinements {
        let mut rows =
            vec![table::heading(&[&[option.key(), axis.key()], &COLUMNS[..], &[""]].concat())];
        rows.extend(attempts.iter().map(|attempt| {
            let start = vec![attempt.value.to_string(), axis.setting(attempt.offload).to_string()];
            [
                start,
                cells(attempt.outcome, attempt.speed, attempt.draft_acceptance),
                vec![mark(attempt, *best)],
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
fn mark(attempt: &Attempt, best: u64) -> String {
    match attempt.outcome {
        TrialOutcome::Ok if attempt.value == best => "◄ best".to_owned(),
        TrialOutcome::Error => attempt.error.clone().unwrap_or_default(),
        _ => String::new(),
    }
}
