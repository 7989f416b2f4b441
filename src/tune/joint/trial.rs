//! One load of the search, and what it measured.

use serde::{Deserialize, Serialize};

use super::space::{Setup, Subject};
use crate::base::devices::NEARLY_FULL;
use crate::estimate::load_history::TrialOutcome;
use crate::tune::search::Speed;

/// One load, as far as the search needs to know it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub subject: Subject,
    /// How it went, judged by itself. Other trials may yet show that it has spilled.
    pub outcome: TrialOutcome,
    /// `None` if it did not load, or crashed while it was timed.
    pub speed: Option<Speed>,
    /// What it left of the fullest card. `None` if the card's memory is unknown.
    pub left_mib: Option<f64>,
}

impl Trial {
    /// Whether it left a card nearly full. `false` where the card's memory is not known.
    pub fn fills_card(&self) -> bool {
        self.left_mib.is_some_and(|left| left < NEARLY_FULL.in_mib())
    }

    pub fn setup(&self) -> Option<&Setup> {
        match &self.subject {
            Subject::Setup(setup) => Some(setup),
            _ => None,
        }
    }
}
