//! The further options that `tune --also` tries, and the record of what each has shown.

use super::measurement::TrialFailure;
use super::search::Speed;
use super::trial_runner::PreparedTrial;
use super::workload::Timed;
use crate::estimate::load_history::TrialOutcome;
use crate::hardware;

/// The largest `ubatch-size` that is tried.
pub const LARGEST_UBATCH: u64 = 2048;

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

    /// The value that the section has now, and the others that are worth a load.
    pub fn values(self, trial: &PreparedTrial) -> (u64, Vec<u64>) {
        let options = trial.invocation.effective_options();
        let settings = &trial.sizing.settings;
        let positive = |key| options.integer(key).filter(|value| *value > 0).map(i64::unsigned_abs);
        let (own, mut others) = match self {
            Self::UbatchSize => {
                let mut sizes = vec![256, 512, 1024, LARGEST_UBATCH];
                sizes.retain(|size| *size <= positive("batch-size").unwrap_or(2048));
                (settings.ubatch, sizes)
            }
            Self::Threads => {
                let (cores, threads) = hardware::processors();
                let counts = vec![cores / 2, cores * 3 / 4, cores - 1, cores, threads];
                (positive("threads").unwrap_or(cores), counts)
            }
            Self::SpecDraftNMax
                if settings.drafters.is_empty() && options.get("model-draft").is_none() =>
            {
                (0, Vec::new())
            }
            Self::SpecDraftNMax => (settings.longest_draft, vec![2, 3, 4, 6, 8]),
        };
        others.dedup();
        others.retain(|value| *value != own && *value > 0);
        (own, others)
    }
}

/// One trial of one value of an [`ExtraOption`].
#[derive(Debug)]
pub struct Attempt {
    pub value: u64,
    /// How many layers stay off the GPU, as the search counts them.
    pub offload: u64,
    pub outcome: TrialOutcome,
    pub speed: Option<Speed>,
    pub draft_acceptance: Option<f64>,
    pub error: Option<String>,
}

impl Attempt {
    pub fn new(
        value: u64,
        offload: u64,
        outcome: TrialOutcome,
        result: Result<&Timed, &TrialFailure>,
    ) -> Self {
        Self {
            value,
            offload,
            outcome,
            speed: result.ok().map(|timed| timed.speed),
            draft_acceptance: result.ok().and_then(|timed| timed.draft_acceptance),
            error: result.err().map(|failure| failure.error.summary()),
        }
    }
}

/// All trials of one [`ExtraOption`], and its best value.
#[derive(Debug)]
pub struct Refinement {
    pub option: ExtraOption,
    pub best: u64,
    /// The trials, of which the first is the section's own value.
    pub attempts: Vec<Attempt>,
}
