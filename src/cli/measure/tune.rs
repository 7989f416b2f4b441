//! `warmbunk tune`: running it, and showing what it has found.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::args::TuneArgs;
use super::{End, Ending, alone, chart, exit_code, open, outcome_cell, print_json, verdict};
use crate::base::error::Error;
use crate::cli::failure::Failure;
use crate::cli::output::{print, remark};
use crate::cli::table::{self, decimal};
use crate::cli::write;
use crate::estimate::load_history::Outcome;
use crate::tune::axis::Axis;
use crate::tune::refine::{Attempt, Knob, LARGEST_UBATCH, Refinement};
use crate::tune::search::{Goal, Speed};
use crate::tune::text::describe;
use crate::tune::tuner::Tuner;

pub async fn tune(args: &TuneArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    let mut tuner = None;
    let ending = measure(args, engine_args, &mut tuner).await;
    match &tuner {
        Some(tuner) if args.measure.json => print_json(as_json(tuner), &ending),
        None if args.measure.json => print_json(
            json!({"option": null, "best": null, "best_for": null, "assumed_ctx_size": null, "trials": [], "also": {}}),
            &ending,
        ),
        Some(tuner) if !tuner.results.is_empty() => print(&as_text(
            tuner,
            matches!(ending, Ok(End::Interrupted)),
            args.write && ending.is_ok(),
        )),
        _ => {}
    }
    exit_code(ending, false)
}

async fn measure(args: &TuneArgs, engine_args: &[String], tuner: &mut Option<Tuner>) -> Ending {
    let (mut runner, catalog) = open(&args.measure, engine_args).await?;
    let section = &catalog.find(&args.model)?.section;
    if args.write && section.source != crate::config::Source::Preset {
        let cause = format!("'{}' has no section in the preset to write to", section.id);
        return Err(Error::permanent(cause, format!("add the line [{}] first", section.id)).into());
    }
    if args.write {
        write::check_writable(runner.loader())?;
    }
    // What is wrong with the section is no reason to unload anything.
    Tuner::check(&mut runner, &section.id, args.write).await?;
    if args.also.contains(&Knob::UbatchSize) {
        runner.workload.prompt.get_or_insert(LARGEST_UBATCH);
    }
    let ending = alone(&args.measure, &mut runner, async |runner| {
        let tuner = tuner.insert(Tuner::new(runner, &section.id, args.goal, args.write).await?);
        tuner.run(runner).await?;
        tuner.remember(runner).await?;
        tuner.refine(runner, &args.also).await?;
        let changes = tuner.needed_changes();
        if args.write && !changes.is_empty() {
            write::change(runner.loader(), &section.id, &changes).await?;
            remark(&format!("Wrote {} to {}.", describe(&changes), catalog.path.display()));
        }
        Ok(())
    });
    ending.await
}

fn trial_json(
    tuner: &Tuner,
    value: u64,
    outcome: Outcome,
    speed: Option<Speed>,
    draft_acceptance: Option<f64>,
) -> Value {
    let mut trial = json!({
        "n_cpu_moe": null,
        "outcome": outcome,
        "prompt_tps": speed.map(|it| it.prompt),
        "generation_tps": speed.map(|it| it.generation),
        "draft_acceptance": draft_acceptance,
    });
    trial[tuner.axis.key().replace('-', "_")] = json!(tuner.axis.setting(value));
    trial
}

fn as_json(tuner: &Tuner) -> Value {
    let (search, axis) = (&tuner.search, tuner.axis);
    let trials = search.trials.iter().zip(&tuner.results).map(|(trial, result)| {
        let acceptance = result.as_ref().ok().and_then(|it| it.timed.draft_acceptance);
        let mut json =
            trial_json(tuner, trial.value, search.outcome(trial), trial.speed, acceptance);
        json["vram"] = json!(result.as_ref().ok().and_then(|it| it.vram));
        json["error"] = json!(result.as_ref().err().map(|it| it.error.summary()));
        json
    });
    let also = tuner.refinements.iter().map(|Refinement { knob, best, attempts }| {
        let trials = attempts.iter().map(|it| {
            let mut json = trial_json(tuner, it.offload, it.outcome, it.speed, it.draft_acceptance);
            json["value"] = json!(it.value);
            json["error"] = json!(it.error);
            json
        });
        (knob.key().to_owned(), json!({"best": best, "trials": trials.collect::<Vec<_>>()}))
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

const COLUMNS: [&str; 5] =
    ["outcome", "prompt t/s", "generation t/s", "turn s", "drafts accepted %"];

fn cells(outcome: Outcome, speed: Option<Speed>, draft_acceptance: Option<f64>) -> Vec<String> {
    vec![
        outcome_cell(outcome),
        decimal(speed.map(|it| it.prompt), 1),
        decimal(speed.map(|it| it.generation), 1),
        decimal(speed.map(|it| 1.0 / it.score(Goal::Overall)), 1),
        decimal(draft_acceptance.map(|share| 100.0 * share), 0),
    ]
}

fn as_text(tuner: &Tuner, is_interrupted: bool, writes: bool) -> String {
    let (search, axis) = (&tuner.search, tuner.axis);
    let mut trials: Vec<_> = search.trials.iter().zip(&tuner.results).collect();
    trials.sort_by_key(|(trial, _)| std::cmp::Reverse(trial.value));
    let mut rows = vec![table::heading(&[&[axis.key()], &COLUMNS[..], &["VRAM"]].concat())];
    rows.extend(trials.into_iter().map(|(trial, result)| {
        let measured = result.as_ref().ok();
        let middle = cells(
            search.outcome(trial),
            trial.speed,
            measured.and_then(|it| it.timed.draft_acceptance),
        );
        let vram = measured.and_then(|it| it.vram).map(|size| size.to_string()).unwrap_or_default();
        [vec![axis.setting(trial.value).to_string()], middle, vec![vram]].concat()
    }));
    let workload = tuner.results.iter().flatten().next().map(|it| {
        format!("Each request read {} tokens and wrote {}.\n", it.timed.prompt, it.timed.generation)
    });
    let mut paragraphs = vec![table::aligned(&rows) + &workload.unwrap_or_default()];
    paragraphs.extend((axis != Axis::None).then(|| chart::render(tuner)));
    for Refinement { knob, best, attempts } in &tuner.refinements {
        let mut rows =
            vec![table::heading(&[&[knob.key(), axis.key()], &COLUMNS[..], &[""]].concat())];
        rows.extend(attempts.iter().map(|it| {
            let start = vec![it.value.to_string(), axis.setting(it.offload).to_string()];
            [start, cells(it.outcome, it.speed, it.draft_acceptance), vec![mark(it, *best)]]
                .concat()
        }));
        paragraphs.push(table::aligned(&rows));
    }
    paragraphs.push(match is_interrupted {
        true => {
            "Interrupted: these are the trials so far, and the preset is unchanged.\n".to_owned()
        }
        false => verdict::render(tuner, writes),
    });
    paragraphs.join("\n")
}

fn mark(attempt: &Attempt, best: u64) -> String {
    match attempt.outcome {
        Outcome::Ok if attempt.value == best => "◄ best".to_owned(),
        Outcome::Error => attempt.error.clone().unwrap_or_default(),
        _ => String::new(),
    }
}
