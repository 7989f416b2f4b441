//! What `warmbunk tune --all` has found, as text and as JSON.

use serde_json::{Map, Value, json};

use super::{RunEnd, RunResult, SPEED_COLUMNS, speed_cells};
use crate::cli::table::{self, decimal};
use crate::estimate::load_history::TrialOutcome;
use crate::tune::all::record::Load;
use crate::tune::all::tuner::JointTuner;
use crate::tune::axis::Axis;
use crate::tune::baseline::with_context;
use crate::tune::joint::space::Subject;
use crate::tune::search::{Goal, TYPICAL_TURN};
use crate::tune::text::describe;
use crate::tune::trial_runner::Changes;

/// What a search has found.
pub struct Report<'a> {
    tuner: &'a JointTuner,
    /// Each load, with its outcome in the light of the others.
    pub loads: Vec<Load>,
    written: Option<Load>,
    plain_fit: Option<Load>,
    tuned: Option<Load>,
    changes: Changes,
}

impl<'a> Report<'a> {
    pub fn of(tuner: &'a JointTuner) -> Self {
        let space = &tuner.record.space;
        let mut loads = tuner.record.loads.clone();
        for (load, outcome) in loads.iter_mut().zip(tuner.ask(|found| found.outcomes.clone())) {
            load.trial.outcome = outcome;
        }
        // A subject's last load that was timed, with the mean speeds of all of them.
        let summed_up = |subject: &Subject| {
            let own = loads.iter().filter(|load| load.trial.subject == *subject);
            let mut load = own.max_by_key(|load| load.trial.speed.is_some())?.clone();
            load.trial.speed = tuner.ask(|findings| findings.speed_of(subject));
            Some(load)
        };
        let winner = tuner.winner().ok();
        let fit = if space.compares_with_fit { Subject::PlainFit } else { space.written() };
        Self {
            tuner,
            written: summed_up(&space.written()),
            plain_fit: summed_up(&fit).filter(|_| tuner.baseline.has_fit),
            tuned: winner.as_ref().and_then(summed_up),
            changes: winner.map(|winner| tuner.changes_for(&winner)).unwrap_or_default(),
            loads,
        }
    }

    /// How many times as fast as `other` the tuned section is.
    fn speedup(&self, other: Option<&Load>) -> Option<f64> {
        let score = |load: &Load| Some(load.trial.speed?.score(self.tuner.goal));
        Some(score(self.tuned.as_ref()?)? / score(other?)?)
    }

    /// The value of the offload's option in a load. `None` where `--fit` chose, or without a GPU.
    fn offload_in(&self, load: &Load) -> Option<u64> {
        let setup = load.trial.setup().filter(|_| self.tuner.axis != Axis::None)?;
        Some(self.tuner.axis.setting(setup.offload as u64))
    }

    fn load_json(&self, load: &Load) -> Value {
        let speed = load.trial.speed;
        let mut json = json!({
            "name": self.tuner.name_of(&load.trial.subject),
            "changes": as_map(&self.tuner.changes_for(&load.trial.subject)),
            "outcome": load.trial.outcome,
            "prompt_tps": speed.map(|speed| speed.prompt),
            "generation_tps": speed.map(|speed| speed.generation),
            "turn_seconds": speed.map(|speed| 1.0 / speed.score(Goal::Overall)),
            "noise": speed.map(|speed| speed.noise),
            "draft_acceptance": load.draft_acceptance(),
            "vram": load.vram,
            "load_seconds": load.load_seconds,
            "error": load.problem,
            "n_cpu_moe": null,
        });
        json[self.tuner.axis.key().replace('-', "_")] = json!(self.offload_in(load));
        json
    }

    pub fn as_json(&self) -> Value {
        let row = |load: &Option<Load>| load.as_ref().map(|load| self.load_json(load));
        json!({
            "option": self.tuner.axis.key(),
            "best": self.tuned.as_ref().and_then(|load| self.offload_in(load)),
            "changes": as_map(&self.changes),
            "as_written": row(&self.written),
            "plain_fit": row(&self.plain_fit),
            "tuned": row(&self.tuned),
            "assumed_ctx_size": self.tuner.baseline.assumed_context,
            "finished": self.tuner.is_finished(),
            "resumed": self.tuner.resumed,
            "trials": self.loads.iter().map(|load| self.load_json(load)).collect::<Vec<_>>(),
        })
    }

    /// The tables and the closing lines. `writes` says that the result has been written.
    pub(super) fn as_text(&self, run: &RunResult, writes: bool) -> String {
        let mut paragraphs = vec![self.table_of_loads()];
        if self.tuned.is_some() {
            paragraphs.push(self.comparison());
        }
        let closing = match run {
            Ok(RunEnd::Interrupted) => vec![
                "Interrupted: the preset is unchanged. The same command resumes from here.".into(),
            ],
            Ok(RunEnd::Finished) => self.closing_lines(writes),
            Err(_) => Vec::new(),
        };
        paragraphs.push(closing.iter().map(|line| format!("{line}\n")).collect());
        paragraphs.join("\n")
    }

    /// Every load, with a column for each key that any of them changes.
    fn table_of_loads(&self) -> String {
        let changes_in = |load: &Load| self.tuner.changes_for(&load.trial.subject);
        let mut keys = vec![self.tuner.axis.key().to_owned()];
        for (key, _) in self.loads.iter().flat_map(changes_in) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        let mut rows =
            vec![[keys.clone(), table::heading(&SPEED_COLUMNS), vec![String::new()]].concat()];
        for load in &self.loads {
            let changes = as_map(&changes_in(load));
            let mut cells = vec![decimal(self.offload_in(load).map(|value| value as f64), 0)];
            cells.extend(keys[1..].iter().map(
                |key| match changes.get(key).and_then(Value::as_str) {
                    Some("") => "none".to_owned(),
                    value => value.unwrap_or_default().to_owned(),
                },
            ));
            cells.extend(speed_cells(
                load.trial.outcome,
                load.trial.speed,
                load.draft_acceptance(),
            ));
            cells.push(self.mark(load));
            rows.push(cells);
        }
        let workload = self.loads.iter().find_map(|load| load.timed).map(|timed| {
            format!(" Each request read {} tokens and wrote {}.", timed.prompt, timed.generation)
        });
        let note = format!("An empty cell is as written.{}\n", workload.unwrap_or_default());
        table::aligned(&rows) + &note
    }

    /// The last cell of a load's row.
    fn mark(&self, load: &Load) -> String {
        let subject = &load.trial.subject;
        let mut marks = Vec::new();
        if self.tuner.changes_for(subject).is_empty() {
            marks.push(self.tuner.name_of(subject));
        }
        if self.tuned.as_ref().is_some_and(|tuned| tuned.trial.subject == *subject) {
            marks.push("◄ best".to_owned());
        }
        marks.join(" ")
    }

    /// The table of before and after.
    fn comparison(&self) -> String {
        let columns = [&[""], &SPEED_COLUMNS[..], &["VRAM", "load s", "tuned gains"]].concat();
        let mut rows = vec![table::heading(&columns)];
        let named = [
            ("as written", &self.written),
            ("plain --fit", &self.plain_fit),
            ("tuned", &self.tuned),
        ];
        for (name, load) in named {
            let Some(load) = load else { continue };
            let speedup = self.speedup(Some(load)).filter(|_| name != "tuned");
            let mut cells = vec![name.to_owned()];
            cells.extend(speed_cells(
                load.trial.outcome,
                load.trial.speed,
                load.draft_acceptance(),
            ));
            cells.push(load.vram.map(|size| size.to_string()).unwrap_or_default());
            cells.push(decimal(load.load_seconds, 1));
            cells.extend(speedup.map(|ratio| format!("{:+.0}%", 100.0 * (ratio - 1.0))));
            rows.push(cells);
        }
        let (read, written) = TYPICAL_TURN;
        let by = match self.tuner.goal {
            Goal::Overall => "turns",
            Goal::Prompt => "prompts",
            Goal::Generation => "generation",
        };
        let note =
            format!("A turn reads {read} tokens and writes {written}. The gain is in {by}.\n");
        table::aligned(&rows) + &note
    }

    /// What the result rests on, and what to do.
    fn closing_lines(&self, writes: bool) -> Vec<String> {
        let JointTuner { model, baseline, .. } = self.tuner;
        let mut lines = Vec::new();
        for load in self.loads.iter().filter(|load| load.trial.outcome == TrialOutcome::Error) {
            let problem = load.problem.as_deref().unwrap_or_default();
            lines.push(format!(
                "Failed with {}: {problem}",
                self.tuner.name_of(&load.trial.subject)
            ));
        }
        if let Some(conflict) = baseline.conflict.as_ref().filter(|_| self.tuner.axis != Axis::None)
        {
            lines.push(format!("`{conflict}` keeps weights in RAM in every trial."));
        }
        if let Some(tuned) = &self.tuned
            && self
                .tuner
                .ask(|found| found.is_surely_faster(&Subject::PlainFit, &tuned.trial.subject))
        {
            lines.push(format!(
                "Plain --fit was faster still. To use it, remove from [{model}] the lines that place weights, batch, draft or set threads."
            ));
        }
        let is_much_faster =
            |load: &Load| self.speedup(Some(load)).is_some_and(|ratio| ratio < 0.9);
        if self.loads.iter().any(|load| {
            load.trial.outcome == TrialOutcome::Ok
                && load.trial.setup().is_some()
                && is_much_faster(load)
        }) {
            lines.push("Another load seemed faster, but too few have been run to tell that from noise, or to tell which of its changes gain.".to_owned());
        }
        let is_written = writes && !self.changes.is_empty();
        if !self.tuner.is_finished() {
            let next = if is_written { "searches on from the new section" } else { "resumes" };
            lines.push(format!(
                "The budget ran out before the search ended. The same command {next}."
            ));
        }
        if let Some(tokens) = baseline.assumed_context {
            let all = [with_context(Some(tokens)), self.changes.clone()].concat();
            lines.push(format!(
                "[{model}] has no ctx-size, and the result holds only for {tokens}."
            ));
            lines.push(format!("Set {} in [{model}].", describe(&all)));
        } else if self.changes.is_empty() {
            lines.push(format!("Nothing is known to be faster, so [{model}] needs no change."));
        } else if !writes {
            let changes = describe(&self.changes);
            lines.push(format!(
                "Set {changes} in [{model}], or add --write, which reuses these loads."
            ));
        }
        lines
    }
}

fn as_map(changes: &Changes) -> Map<String, Value> {
    changes.iter().map(|(key, value)| (key.clone(), json!(value))).collect()
}
