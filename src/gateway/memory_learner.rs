//! Learning from one run of a command what it takes of the cards.

use super::spill::NOTICEABLE;
use crate::base::devices::Available;
use crate::planner::command_memory::CommandMemory;
use crate::state::command_records::{CommandHistory, CommandRecords};

/// Keeps the peak of one run in the command's history, as long as that run grows.
pub struct MemoryLearner {
    /// What was known before this run.
    pub planned: CommandMemory,
    records: CommandRecords,
    peaks: Available,
}

impl MemoryLearner {
    pub fn new(planned: CommandMemory, records: CommandRecords) -> Self {
        Self { planned, records, peaks: Available::new() }
    }

    /// Takes in what the server holds now.
    pub fn sampled(&mut self, held: &Available) {
        let mut has_grown = false;
        for pool in self.planned.to_measure().map(|device| &device.pool) {
            if let Some(now) = held.get(pool)
                && self.peaks.get(pool).is_none_or(|peak| *now > *peak + NOTICEABLE)
            {
                self.peaks.insert(pool.clone(), *now);
                has_grown = true;
            }
        }
        if has_grown {
            self.records
                .replace(self.planned.key, self.planned.history.with_run(self.peaks.clone()));
        }
    }

    /// Forgets all runs, since they have shown too little. The next has the card alone again.
    pub fn ran_out_of_memory(&self) {
        self.records.replace(self.planned.key, CommandHistory::default());
    }
}
