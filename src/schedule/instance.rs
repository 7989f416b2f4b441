//! One engine process, from its spawn until its memory is back.

use std::collections::BTreeMap;
use std::time::Duration;

use super::holds::Hold;
use super::messages::{Profile, Reason};
use crate::base::devices::GROWTH;
use crate::base::ids::{InstanceId, PoolId, ProcessKey};
use crate::base::units::Size;

pub type Instances = BTreeMap<InstanceId, Instance>;

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Starting,
    Serving,
    /// Gets no new leases. One that drains to make room serves again if the waiter leaves.
    Draining(Reason),
    Stopping {
        was_ready: bool,
        since: Duration,
    },
    /// The process is gone, but the driver may not show its memory back yet.
    Releasing {
        until: Duration,
    },
}

/// An instance's memory in one pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    pub now: Size,
    /// An engine that sleeps gives memory back, and takes it again without asking.
    pub peak: Size,
}

#[derive(Debug)]
pub struct Instance {
    pub model: ProcessKey,
    pub profile: Profile,
    pub state: State,
    pub leases: usize,
    pub last_used: Duration,
    pub held: BTreeMap<PoolId, Held>,
    pub resident: Size,
    pub load_time: Duration,
    pub ready_at: Duration,
    pub holds: Vec<Hold>,
    /// Whether a sample has been believed since its load.
    pub is_sampled: bool,
}

impl Instance {
    pub fn starting(model: ProcessKey, profile: Profile, now: Duration) -> Self {
        Self {
            model,
            profile,
            state: State::Starting,
            leases: 0,
            last_used: now,
            held: BTreeMap::new(),
            resident: Size::ZERO,
            load_time: Duration::ZERO,
            ready_at: now,
            holds: Vec::new(),
            is_sampled: false,
        }
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::Releasing { .. })
    }

    /// Loaded, and not yet told to stop: its memory is neither coming nor going.
    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Serving | State::Draining(_))
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.state, State::Draining(_))
    }

    /// Whether it would still be there if nobody needed its room.
    pub fn stays(&self) -> bool {
        matches!(self.state, State::Starting | State::Serving | State::Draining(Reason::RoomFor(_)))
    }

    pub fn drains_for(&self) -> Option<&ProcessKey> {
        match &self.state {
            State::Draining(Reason::RoomFor(waiter)) => Some(waiter),
            _ => None,
        }
    }

    pub fn uses(&self, pool: &PoolId) -> bool {
        self.profile.claim.contains_key(pool)
    }

    pub fn is_measured(&self, pool: &PoolId) -> bool {
        self.held.contains_key(pool)
    }

    pub fn record_held(&mut self, pool: &PoolId, size: Size) {
        let known = self.profile.known_peaks.get(pool).copied().unwrap_or_default();
        let first = Held { now: size, peak: known.min(size + GROWTH) };
        let held = self.held.entry(pool.clone()).or_insert(first);
        *held = Held { now: size, peak: held.peak.max(size) };
    }

    /// What evicting it would gain. Until it has been measured, only the certain part counts.
    pub fn footprint(&self, pool: &PoolId) -> Size {
        let claimed = self.profile.claim.get(pool).map(|need| need.certain);
        (self.held.get(pool).map(|held| held.peak).or(claimed)).unwrap_or_default()
    }

    pub fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Serving if self.leases == 0 && !self.profile.pin => {
                self.profile.ttl.map(|ttl| self.last_used + ttl)
            }
            State::Releasing { until } => Some(until),
            _ => None,
        }
    }
}
