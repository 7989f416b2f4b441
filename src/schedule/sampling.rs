//! When to ask for a sample of the cards, and whether to believe it.
//!
//! Only one is under way at a time. One that was asked for before a load finished or a process
//! exited may show the memory as it was before, so it is dropped and taken again.

use std::time::Duration;

/// The state of the requests for samples.
#[derive(Debug, Default)]
pub struct Sampling {
    is_wanted: bool,
    /// Whether a sample has been asked for, and has not arrived.
    is_in_flight: bool,
    /// Whether memory has changed since that sample was asked for.
    is_in_flight_stale: bool,
    /// Whether memory has changed since [`Self::take_change`].
    has_changed: bool,
    last_arrival: Duration,
}

impl Sampling {
    /// Notes that a sample is needed.
    pub fn want(&mut self) {
        self.is_wanted = true;
    }

    /// Notes that a load has finished or a process has gone.
    pub fn memory_changed(&mut self) {
        self.is_wanted = true;
        self.has_changed = true;
        self.is_in_flight_stale = self.is_in_flight;
    }

    /// Notes that the sample has arrived, and returns whether it is fresh enough to be believed.
    pub fn arrived(&mut self, now: Duration) -> bool {
        let is_stale = self.is_in_flight_stale;
        self.is_in_flight = false;
        self.is_in_flight_stale = false;
        self.is_wanted = is_stale;
        self.last_arrival = now;
        !is_stale
    }

    /// Whether to ask for a sample now.
    pub fn is_due(&self) -> bool {
        self.is_wanted && !self.is_in_flight
    }

    /// Notes that a sample has been asked for.
    pub fn asked(&mut self) {
        self.is_in_flight = true;
    }

    /// Returns whether memory has changed since the last call.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// When the next sample is due at this `interval`; `None` while one is under way.
    pub fn next(&self, interval: Duration) -> Option<Duration> {
        (!self.is_in_flight).then(|| self.last_arrival + interval)
    }
}
