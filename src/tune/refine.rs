//! `tune --also`: a joint search of a few further options, from the trials of the offload.

use std::time::Duration;

use tracing::warn;

use super::all::levers::Levers;
use super::all::record::Record;
use super::all::survey::Survey;
use super::all::tuner::{JointTuner, load_of};
use super::baseline::with_context;
use super::joint::space::{Setup, Subject};
use super::search::Speed;
use super::trial_runner::{Changes, TrialRunner};
use super::tuner::Tuner;
use super::workload::TURN_PROMPT;
use crate::base::error::Error;
use crate::estimate::load_history::TrialOutcome;

/// An option that can be tuned after the offload.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ExtraOption {
    UbatchSize,
    Threads,
    SpecDraftNMax,
}

impl ExtraOption {
    /// Its key in a preset.
    pub fn key(self) -> &'static str {
        match self {
            Self::UbatchSize => "ubatch-size",
            Self::Threads => "threads",
            Self::SpecDraftNMax => "spec-draft-n-max",
        }
    }
}

/// One load with one value of an [`ExtraOption`].
pub struct Attempt {
    pub value: u64,
    /// How many layers stay off the GPU, as the search counts them.
    pub offload: u64,
    pub outcome: TrialOutcome,
    pub speed: Option<Speed>,
    pub draft_acceptance: Option<f64>,
    pub error: Option<String>,
    /// Whether its whole setup is the best.
    pub is_best: bool,
}

/// The loads of one [`ExtraOption`], and its best value.
pub struct Refinement {
    pub option: ExtraOption,
    pub best: u64,
    /// The first is the best offload's trial, with the section's own value.
    pub attempts: Vec<Attempt>,
}

/// The search of the further options.
pub struct Refiner {
    joint: JointTuner,
    /// The option of each lever, with the section's own value.
    options: Vec<(ExtraOption, u64)>,
}

impl Refiner {
    /// Prepares the search, with the best offload that `tuner` has found as the one to beat.
    pub async fn new(
        runner: &mut TrialRunner,
        tuner: &Tuner,
        asked: &[ExtraOption],
    ) -> Result<Self, Error> {
        let written = runner.prepare(&tuner.model, &Changes::new()).await?;
        let assumed = with_context(tuner.baseline.assumed_context);
        let own = runner.prepare(&tuner.model, &assumed).await?;
        let mut survey = Survey::new(runner, &own, &assumed);
        let levers = Levers::of(&own);
        let settings = &own.sizing.settings;
        let mut options: Vec<(ExtraOption, u64)> = Vec::new();
        for &option in asked {
            let (own_value, values) = match option {
                _ if options.iter().any(|(added, _)| *added == option) => continue,
                ExtraOption::UbatchSize => (settings.ubatch, levers.ubatch(TURN_PROMPT)),
                ExtraOption::Threads => (levers.own_threads(), levers.threads()),
                ExtraOption::SpecDraftNMax => (settings.longest_draft, levers.draft_lengths()),
            };
            if values.len() > 1 {
                survey.add(runner, values).await?;
                options.push((option, own_value));
            } else {
                warn!("there is no other {} to try for '{}'", option.key(), tuner.model);
            }
        }
        let mut space = survey.space;
        space.own_offload = tuner.search.best(tuner.search.goal).map(|best| best as usize);
        space.compares_with_fit = false;
        space.tries_every_value = true;
        let mut loads = Vec::new();
        for (trial, result) in tuner.search.trials.iter().zip(&tuner.results) {
            let subject = Subject::Setup(space.own_at(trial.value as usize));
            let mut load = load_of(subject, result, Duration::ZERO);
            load.trial.outcome = tuner.search.outcome(trial);
            loads.push(load);
        }
        Ok(Self {
            joint: JointTuner::new(&written, tuner.search.goal, Record::new(space, loads)),
            options,
        })
    }

    /// Runs the loads. Returns the offload and the further lines that beat the offload alone.
    pub async fn run(&mut self, runner: &mut TrialRunner) -> Result<Option<(u64, Changes)>, Error> {
        if self.options.is_empty() {
            return Ok(None);
        }
        self.joint.run(runner, None).await;
        let winner = self.winner();
        let chosen = self.joint.record.space.chosen(&winner);
        let changes: Changes = chosen.flat_map(|choice| choice.changes.clone()).collect();
        if changes.is_empty() {
            return Ok(None);
        }
        self.joint.remember(runner, &Subject::Setup(winner.clone())).await?;
        Ok(Some((winner.offload as u64, changes)))
    }

    fn winner(&self) -> Setup {
        let space = &self.joint.record.space;
        match self.joint.winner() {
            Ok(Subject::Setup(setup)) if setup.choices.iter().any(|choice| *choice > 0) => setup,
            _ => space.own_at(space.own_offload.unwrap_or(0)),
        }
    }

    /// The loads so far, by option. One that moved two options is listed for both.
    pub fn refinements(&self) -> Vec<Refinement> {
        let record = &self.joint.record;
        let outcomes = self.joint.ask(|findings| findings.outcomes.clone());
        let written = record.space.written();
        let winner = self.winner();
        let mut refinements = Vec::new();
        for (lever, &(option, own)) in self.options.iter().enumerate() {
            let value_in = |setup: &Setup| {
                let changes = &record.space.levers[lever][setup.choices[lever]].changes;
                changes.first().and_then(|(_, value)| value.parse().ok()).unwrap_or(own)
            };
            let mut attempts = Vec::new();
            for (load, outcome) in record.loads.iter().zip(&outcomes) {
                let Some(setup) = load.trial.setup() else { continue };
                if setup.choices[lever] > 0 || load.trial.subject == written || *setup == winner {
                    attempts.push(Attempt {
                        value: value_in(setup),
                        offload: setup.offload as u64,
                        outcome: *outcome,
                        speed: load.trial.speed,
                        draft_acceptance: load.draft_acceptance(),
                        error: load.problem.clone().filter(|_| load.trial.speed.is_none()),
                        is_best: *setup == winner,
                    });
                }
            }
            refinements.push(Refinement { option, best: value_in(&winner), attempts });
        }
        refinements
    }
}
