//! The closing lines of `warmbunk tune`: what is best, what that rests on, and what to do.

use crate::estimate::load_history::TrialOutcome;
use crate::tune::axis::Axis;
use crate::tune::measurement::TrialFailure;
use crate::tune::search::{Goal, TYPICAL_TURN, Trial};
use crate::tune::text::describe;
use crate::tune::tuner::Tuner;

/// The closing lines. `writes` says that the result has been written to the preset.
pub fn render(tuner: &Tuner, writes: bool) -> String {
    let mut lines = errors(tuner);
    if tuner.best().is_some() {
        lines.extend(finding(tuner));
        if tuner.axis != Axis::None
            && let Some(conflict) = &tuner.baseline.conflict
        {
            lines.push(format!(
                "`{conflict}` keeps weights in RAM whatever {} says; without it, tuning may find a faster setting.",
                tuner.axis.key()
            ));
        }
        lines.extend(advice(tuner, writes));
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// A line for each failure that is not known to be a lack of memory, if there is a result at all.
fn errors(Tuner { search, axis, results, .. }: &Tuner) -> Vec<String> {
    if search.best(search.goal).is_none() {
        return Vec::new();
    }
    let line = |(trial, result): (&Trial, &Result<_, TrialFailure>)| {
        let cause = &result.as_ref().err()?.error.summary();
        let doubt = if search.stray_failures().any(|value| value == trial.value) {
            "although a value with more on the GPU works, so the result is in doubt"
        } else if search.outcome(trial) == TrialOutcome::Error
            && search.limit() == Some(trial.value)
        {
            "without naming a lack of memory, and is taken for the limit"
        } else {
            return None;
        };
        Some(format!("{} = {} failed {doubt}: {cause}", axis.key(), axis.setting(trial.value)))
    };
    search.trials.iter().zip(results).filter_map(line).collect()
}

/// What the best values are.
fn finding(tuner: &Tuner) -> Option<String> {
    let Tuner { search, axis, .. } = tuner;
    let key = axis.key();
    if *axis == Axis::None {
        return Some("The model uses no GPU, so there is nothing to move.".to_owned());
    }
    let best = |goal| search.best(goal).map(|value| axis.setting(value));
    let is_all_on_gpu = tuner.best() == Some(0) && tuner.baseline.conflict.is_none();
    let fits = if is_all_on_gpu { "Everything fits on the GPU. " } else { "" };
    let searched = if search.has_no_effect() {
        format!("{key} had no effect on speed.")
    } else {
        format!(
            "{} {key}: {} for prompt, {} for generation, {} overall (a turn that reads {} tokens and writes {}).",
            if tuner.refined_changes().is_some() { "Before --also, the best" } else { "Best" },
            best(Goal::Prompt)?,
            best(Goal::Generation)?,
            best(Goal::Overall)?,
            TYPICAL_TURN.0,
            TYPICAL_TURN.1
        )
    };
    let refined =
        tuner.refined_changes().map(|changes| format!("\nBest of all: {}.", describe(&changes)));
    Some(format!("{fits}{searched}{}", refined.unwrap_or_default()))
}

/// What to change in the preset.
fn advice(tuner: &Tuner, writes: bool) -> Option<String> {
    let changes = tuner.needed_changes();
    let model = &tuner.model;
    if let Some(tokens) = tuner.baseline.assumed_context {
        let context = ("ctx-size".to_owned(), tokens.to_string());
        return Some(format!(
            "[{model}] has no ctx-size, and the trials assumed {tokens}. The result holds, and is used by the gateway, only with that.\nSet {} in [{model}].",
            describe(&[vec![context], changes].concat())
        ));
    }
    if changes.is_empty() {
        Some(format!("[{model}] needs no change."))
    } else if writes {
        None
    } else {
        Some(format!("Set {} in [{model}], or run this with --write.", describe(&changes)))
    }
}
