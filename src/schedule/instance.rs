//! One engine process, from its spawn until its memory is back.

use std::collections::BTreeMap;
use std::time::Duration;

use super::holds::Hold;
use super::messages::{KeepAlive, ModelProfile, StopReason};
use crate::base::devices::MAX_GROWTH;
use crate::base::ids::{InstanceId, PoolId, ProcessKey};
use crate::base::units::Size;

/// All instances, oldest first.
pub type Instances = BTreeMap<InstanceId, Instance>;

/// Where an instance is in its life. It goes through these in order, but may skip some.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// It has been spawned, and is loading.
    Starting,
    /// It is loaded, and takes requests.
    Serving,
    /// It gets no new leases. One that drains to make room serves again if the waiter leaves.
    Draining(StopReason),
    /// It has been told to stop.
    Stopping { was_ready: bool, since: Duration },
    /// The process is gone, but the driver may not show its memory back yet.
    Releasing { until: Duration },
}

/// An instance's memory in one pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeldMemory {
    /// What it held in the latest sample.
    pub now: Size,
    /// The most that it has held, or is known to grow to. This stays reserved, because an engine
    /// that sleeps gives memory back and takes it again without asking.
    pub peak: Size,
}

/// One run of a model's process.
#[derive(Clone, Debug)]
pub struct Instance {
    pub model: ProcessKey,
    pub profile: ModelProfile,
    pub state: State,
    /// How many requests it is answering.
    pub leases: usize,
    /// When its last request ended. Before any, when it was spawned, and then when it was ready.
    pub last_used: Duration,
    /// The latest wish of a client, which takes the place of the profile's `ttl`.
    pub keep_alive: Option<KeepAlive>,
    /// Its memory in each pool in which it has been measured.
    pub held: BTreeMap<PoolId, HeldMemory>,
    /// What it holds of RAM, apart from mapped files.
    pub resident: Size,
    pub load_time: Duration,
    pub ready_at: Duration,
    /// The clients for whose next turn it is kept.
    pub holds: Vec<Hold>,
    /// Whether a sample has been recorded since its load.
    pub is_sampled: bool,
    /// Whether a request has ended since the latest sample.
    pub was_used: bool,
}

impl Instance {
    /// An instance that has just been spawned.
    pub fn starting(model: ProcessKey, profile: ModelProfile, now: Duration) -> Self {
        Self {
            model,
            profile,
            state: State::Starting,
            leases: 0,
            last_used: now,
            keep_alive: None,
            held: BTreeMap::new(),
            resident: Size::ZERO,
            load_time: Duration::ZERO,
            ready_at: now,
            holds: Vec::new(),
            is_sampled: false,
            was_used: false,
        }
    }

    pub fn is_starting(&self) -> bool {
        self.state == State::Starting
    }

    /// Whether its process has not exited.
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::Releasing { .. })
    }

    /// Whether it is loaded and not yet told to stop, so that its memory is neither coming nor
    /// going.
    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Serving | State::Draining(_))
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.state, State::Draining(_))
    }

    /// Whether it would still be there if nobody needed its room.
    pub fn is_staying(&self) -> bool {
        matches!(
            self.state,
            State::Starting | State::Serving | State::Draining(StopReason::RoomFor(_))
        )
    }

    /// The waiting model that it drains to make room for.
    pub fn drains_for(&self) -> Option<&ProcessKey> {
        match &self.state {
            State::Draining(StopReason::RoomFor(waiter)) => Some(waiter),
            _ => None,
        }
    }

    /// Whether it has a claim on the pool.
    pub fn uses(&self, pool: &PoolId) -> bool {
        self.profile.claim.contains_key(pool)
    }

    /// Whether it claims any memory of the pool.
    pub fn takes_room_in(&self, pool: &PoolId) -> bool {
        self.profile.claim.get(pool).is_some_and(|need| need.estimate > Size::ZERO)
    }

    pub fn is_measured(&self, pool: &PoolId) -> bool {
        self.held.contains_key(pool)
    }

    /// Records a measurement. The first one also reserves what earlier loads have grown to, as far
    /// as that is believable.
    pub fn record_held(&mut self, pool: &PoolId, size: Size) {
        let known = self.profile.known_peaks.get(pool).copied().unwrap_or_default();
        let believable = if self.profile.allocates_on_demand { known } else { size + MAX_GROWTH };
        let first = HeldMemory { now: size, peak: known.min(believable) };
        let held = self.held.entry(pool.clone()).or_insert(first);
        *held = HeldMemory { now: size, peak: held.peak.max(size) };
    }

    /// The most that it has held of each pool. For one that allocates on demand it is what it holds
    /// now, since its peak includes all that earlier runs have held.
    pub fn measured(&self) -> BTreeMap<PoolId, Size> {
        let size = |held: &HeldMemory| {
            if self.profile.allocates_on_demand { held.now } else { held.peak }
        };
        self.held.iter().map(|(pool, held)| (pool.clone(), size(held))).collect()
    }

    /// Whether a request may have changed its memory on a card since the latest sample.
    pub fn may_be_allocating(&self) -> bool {
        let is_at_work = self.leases > 0 || self.was_used;
        self.profile.allocates_on_demand && is_at_work && self.is_ready() && !self.held.is_empty()
    }

    /// What it held of a pool in the latest sample, or else what it is certain to.
    pub fn holds_now(&self, pool: &PoolId) -> Size {
        self.held.get(pool).map_or(self.footprint(pool), |held| held.now)
    }

    /// What evicting it would gain in a pool. Until it has been measured, only the certain part of
    /// its claim counts.
    pub fn footprint(&self, pool: &PoolId) -> Size {
        match self.held.get(pool) {
            Some(held) => held.peak,
            None => self.profile.claim.get(pool).map_or(Size::ZERO, |need| need.certain),
        }
    }

    /// How long it may be idle. `None` for no limit.
    pub fn ttl(&self) -> Option<Duration> {
        if self.profile.pin {
            return None;
        }
        match self.keep_alive {
            Some(KeepAlive::For(ttl)) => Some(ttl),
            Some(KeepAlive::Forever) => None,
            None => self.profile.ttl,
        }
    }

    /// When its `ttl` runs out, or the wait for its memory ends.
    pub fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Serving if self.leases == 0 => self.ttl().map(|ttl| self.last_used + ttl),
            State::Releasing { until } => Some(until),
            _ => None,
        }
    }
}
