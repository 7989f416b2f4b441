//! Which turns' conversations the engine's slots probably hold, by the engine's own rules.

use std::collections::BTreeMap;

/// The slots of one engine. A slot is named by the number of the turn that used it last.
#[derive(Default)]
pub struct Occupancy {
    /// The idle slots that are not empty, the least recently used first.
    idle: Vec<u64>,
    /// The busy slots, each with the idle ones that its turn has emptied or overwritten.
    busy: BTreeMap<u64, Vec<u64>>,
}

impl Occupancy {
    /// Whether what `turn` has left is still in an idle slot.
    pub fn holds(&self, turn: u64) -> bool {
        self.idle.contains(&turn)
    }

    /// Makes sure that one of `slots` is empty, and returns the turn that it has overwritten.
    pub fn free_one(&mut self, slots: usize) -> Option<u64> {
        let is_full = self.idle.len() + self.busy.len() >= slots;
        if is_full && !self.idle.is_empty() { Some(self.idle.remove(0)) } else { None }
    }

    /// Empties all idle slots, and returns their turns.
    pub fn clear_idle(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.idle)
    }

    /// Gives `turn` a slot: that of the `similar` turn, or else an empty or the least recently used
    /// one. With `clears_others`, every other idle slot is emptied.
    pub fn begin(&mut self, turn: u64, similar: Option<u64>, slots: usize, clears_others: bool) {
        let displaced = if clears_others {
            self.clear_idle()
        } else if let Some(similar) = similar {
            self.idle.retain(|other| *other != similar);
            vec![similar]
        } else {
            Vec::from_iter(self.free_one(slots))
        };
        self.busy.insert(turn, displaced);
    }

    /// Makes the slot of `turn` the most recently used idle one.
    pub fn end(&mut self, turn: u64) {
        self.busy.remove(&turn);
        self.idle.push(turn);
    }

    /// Undoes [`Self::begin`] for a request that never got a slot.
    pub fn cancel(&mut self, turn: u64) {
        let displaced = self.busy.remove(&turn).unwrap_or_default();
        self.idle.splice(..0, displaced);
    }
}
