//! The loads of a joint search, as they are stored to resume it.
//!
//! This is a stored format, with the types that it holds. A change to any of them raises `FORMAT`.

use serde::{Deserialize, Serialize};

use crate::base::devices::{Available, NEARLY_FULL};
use crate::base::units::Size;
use crate::estimate::load_history::MeasuredLoad;
use crate::platform::clock::unix_seconds;
use crate::state::store::Stored;
use crate::tune::joint::space::Space;
use crate::tune::joint::trial::Trial;
use crate::tune::workload::Timed;

/// After this many seconds, too much else may have changed on the machine.
const LIFETIME: u64 = 7 * 24 * 3600;

/// One load, with all that is shown of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    pub trial: Trial,
    pub timed: Option<Timed>,
    pub vram: Option<Size>,
    /// The time until the engine was ready, and that of the whole trial.
    pub load_seconds: Option<f64>,
    pub seconds: f64,
    /// Why it has failed or spilled.
    pub problem: Option<String>,
    /// What goes into the load history.
    pub measured: Option<MeasuredLoad>,
}

impl Load {
    pub fn draft_acceptance(&self) -> Option<f64> {
        self.timed?.draft_acceptance
    }
}

/// One section's latest search.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// A hash of the section, its files, its engine, and the flags that bear on the search.
    pub basis: u64,
    /// What the cards had free.
    pub free: Available,
    /// When the search began.
    pub unix_time: u64,
    pub space: Space,
    /// The tokens that each request reads and writes, once the first load has settled them.
    pub request_tokens: Option<(u64, u64)>,
    pub loads: Vec<Load>,
}

impl Stored for Record {
    const FOLDER: &str = "searches";
    const FORMAT: u32 = 1;
}

impl Record {
    /// The record of a search that begins now, and has no basis to be resumed on yet.
    pub fn new(space: Space, loads: Vec<Load>) -> Self {
        let unix_time = unix_seconds() as u64;
        Self { basis: 0, free: Available::new(), unix_time, space, request_tokens: None, loads }
    }

    /// Why its loads say nothing of a search with this `basis`, now. `None` if they do.
    pub fn why_stale(&self, basis: u64, free: &Available, now: u64) -> Option<&'static str> {
        let is_as_free = |(pool, then): (_, &Size)| {
            free.get(pool).is_some_and(|now| now.0.abs_diff(then.0) < NEARLY_FULL.0)
        };
        if self.basis != basis {
            Some("the section, its files, its engine or this command's flags have changed")
        } else if self.free.len() != free.len() || !self.free.iter().all(is_as_free) {
            Some("the free memory of the card has changed")
        } else if now.abs_diff(self.unix_time) > LIFETIME {
            Some("it is more than a week old")
        } else if !self.is_whole() {
            Some("its record is damaged")
        } else {
            None
        }
    }

    /// Whether it names only offloads and choices that its space has.
    fn is_whole(&self) -> bool {
        let own = self.space.own_at(self.space.own_offload.unwrap_or(0));
        let tried = self.loads.iter().filter_map(|load| load.trial.setup());
        tried.chain([&own]).all(|setup| self.space.contains(setup))
    }

    pub fn trials(&self) -> Vec<Trial> {
        self.loads.iter().map(|load| load.trial.clone()).collect()
    }

    /// The seconds that a trial which loads usually takes. `None` before the first.
    pub fn usual_seconds(&self) -> Option<f64> {
        let timed =
            self.loads.iter().filter(|load| load.trial.speed.is_some() && load.seconds > 0.0);
        let mut seconds: Vec<f64> = timed.map(|load| load.seconds).collect();
        seconds.sort_by(f64::total_cmp);
        seconds.get(seconds.len().saturating_sub(1) / 2).copied()
    }
}
