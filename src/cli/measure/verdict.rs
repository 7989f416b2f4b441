//! The closing lines of `warmbunk tune`: what is best, what that rests on, and what to do.

use crate::estimate::load_history::Outcome;
use crate::tune::axis::Axis;
use crate::tune::measurement::Failure;
use crate::tune::search::{Goal, TYPICAL_TURN, Trial};
use crate::tune::text::describe;
use crate::tune::tuner::Tuner;

pub fn render(tuner: &Tuner, writes: bool) -> String {
    let mut lines = errors(tuner);
    if tuner.best().is_some() {
        lines.extend(finding(tuner));
        lines.extend(tuner.baseline.rival.iter().filter(|_| tuner.axis != Axis::None).map(|rival| {
            format!(
                "`{rival}` keeps weights in RAM whatever {} says; without it, tuning may find a faster setting.",
                tuner.axis.key()
            )
        }));
        lines.extend(advice(tuner, writes));
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// Failures that are not known to be the limit.
fn errors(Tuner { search, axis, results, .. }: &Tuner) -> Vec<String> {
    let line = |(trial, result): (&Trial, &Result<_, Failure>)| {
        let cause = &result.as_ref().err()?.error.summary();
        let doubt = if search.stray_failures().any(|value| value == trial.value) {
            "although a value with more on the GPU works, so the result is in doubt"
        } else if search.outcome(trial) == Outcome::Error && search.limit() == Some(trial.value) {
            "without naming a lack of memory, and is taken for the limit"
        } else {
            return None;
        };
        Some(format!("{} = {} failed {doubt}: {cause}", axis.key(), axis.setting(trial.value)))
    };
    let has_result = search.best(search.goal).is_some();
    search.trials.iter().zip(results).filter(|_| has_result).filter_map(line).collect()
}

fn finding(tuner: &Tuner) -> Option<String> {
    let (search, axis, key) = (&tuner.search, tuner.axis, tuner.axis.key());
    if axis == Axis::None {
        return Some("The model uses no GPU, so there is nothing to move.".to_owned());
    }
    let best = |goal| search.best(goal).map(|it| axis.setting(it));
    let is_all_on_gpu = tuner.best() == Some(0) && tuner.baseline.rival.is_none();
    let fits = if is_all_on_gpu { "Everything fits on the GPU. " } else { "" };
    let searched = match search.has_no_effect() {
        true => format!("{key} had no effect on speed."),
        false => format!(
            "{} {key}: {} for prompt, {} for generation, {} overall (a turn that reads {} tokens and writes {}).",
            if tuner.refined_changes().is_some() { "Before --also, the best" } else { "Best" },
            best(Goal::Prompt)?,
            best(Goal::Generation)?,
            best(Goal::Overall)?,
            TYPICAL_TURN.0,
            TYPICAL_TURN.1
        ),
    };
    let refined = tuner.refined_changes().map(|it| format!("\nBest of all: {}.", describe(&it)));
    Some(format!("{fits}{searched}{}", refined.unwrap_or_default()))
}

fn advice(tuner: &Tuner, writes: bool) -> Option<String> {
    let (changes, model) = (tuner.needed_changes(), &tuner.model);
    if let Some(tokens) = tuner.baseline.assumed_context {
        let context = ("ctx-size".to_owned(), tokens.to_string());
        return Some(format!(
            "[{model}] has no ctx-size, and the trials assumed {tokens}. The result holds, and is used by the gateway, only with that.\nSet {} in [{model}].",
            describe(&[vec![context], changes].concat())
        ));
    }
    match changes.is_empty() {
        true => Some(format!("[{model}] needs no change.")),
        false if writes => None,
        false => {
            Some(format!("Set {} in [{model}], or run this with --write.", describe(&changes)))
        }
    }
}
