//! How a section's load would go now, in a form that is small enough to keep for every section.

use super::fit::{Needs, Verdict};
use super::fit_changes::{FitChanges, expect_cut_to_ram};
use super::machine::Machine;
use super::remedy::{Remedy, remedies};
use super::sizing::SizedModel;
use crate::base::units::Size;
use crate::schedule::room::Room;

/// A section as it has been sized for one reading of memory.
#[derive(Debug)]
pub struct Outlook {
    /// What to hold against each later reading.
    pub needs: Needs,
    /// The verdict at that reading, to which the remedies belong.
    pub verdict: Verdict,
    pub remedies: Vec<Remedy>,
    /// The tokens that one request could use.
    pub context_length: Option<u64>,
    /// What `--fit` would change.
    pub changes: Option<FitChanges>,
}

impl Outlook {
    /// The outlook of a server of which only its needs are known.
    pub fn of_needs(needs: Needs, room: &Room) -> Self {
        let verdict = needs.fit_in(room).verdict;
        Self { needs, verdict, remedies: Vec::new(), context_length: None, changes: None }
    }

    /// `declared` is the section's `gateway.vram`. `None` without its weights.
    pub fn of(
        mut sized: SizedModel,
        machine: &Machine,
        declared: Option<Size>,
        room: &Room,
    ) -> Option<Self> {
        expect_cut_to_ram(&mut sized, machine);
        let needs = Needs::of(&sized, machine, declared)?;
        let verdict = needs.fit_in(room).verdict;
        let wants_remedy = verdict != Verdict::Fits && declared.is_none();
        Some(Self {
            needs,
            verdict,
            remedies: if wants_remedy {
                remedies(&sized, room.available_ram())
            } else {
                Vec::new()
            },
            context_length: sized.context_length(),
            changes: FitChanges::of(&sized.estimator()?),
        })
    }
}
