//! Other systems have no such counters.

use super::figures::Figures;

pub struct Counters;

impl Counters {
    pub fn open() -> Option<Self> {
        None
    }

    pub fn read(&self) -> Option<Figures> {
        None
    }
}
