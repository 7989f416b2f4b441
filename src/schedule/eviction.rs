//! Eviction: taking the chosen victims out of service for a waiting model.
//!
//! There are three stages. The waiter is deferred while a victim has its turn, then all victims
//! drain, and then all stop. Until the last stage nothing is lost if the waiter leaves or fails.

use std::time::Duration;

use super::Scheduler;
use super::instance::State;
use super::messages::{Action, StopReason};
use crate::base::ids::{InstanceId, ProcessKey};

impl Scheduler {
    /// Evicts `victims` for the model `waiter`, or takes the next step towards that.
    pub(super) fn make_room(&mut self, now: Duration, waiter: &ProcessKey, victims: &[InstanceId]) {
        let turns = victims.iter().filter_map(|id| {
            let ends = self.turn_ends(now, self.instances.get(id)?, waiter)?;
            Some((ends, *id))
        });
        match turns.min() {
            Some((ends, instance)) => self.defer(waiter, instance, ends),
            None => self.evict(now, waiter, victims),
        }
    }

    /// Has `waiter` wait until the turn of `instance` `ends`. Meanwhile none of its victims drains.
    fn defer(&mut self, waiter: &ProcessKey, instance: InstanceId, ends: Duration) {
        if let Some(group) = self.queue.group(waiter) {
            if group.deferred_for.is_none() {
                self.actions.push(Action::Defer { instance, waiter: waiter.clone() });
            }
            group.deferred_for = Some(instance);
            group.deferred_until = Some(ends);
        }
        self.cancel_drains(waiter);
    }

    /// Drains `victims`, and stops them once all are idle and the waiter's files are known to be
    /// good.
    fn evict(&mut self, now: Duration, waiter: &ProcessKey, victims: &[InstanceId]) {
        self.drain_only(waiter, victims);
        let is_busy = |id| self.instances.get(id).is_some_and(|victim| victim.leases > 0);
        if victims.is_empty() || victims.iter().any(is_busy) {
            return;
        }
        if self.is_inspection_stale(now, waiter) {
            return self.inspect(waiter);
        }
        for id in victims {
            self.stop(*id, StopReason::RoomFor(waiter.clone()));
        }
    }

    /// Lets every instance that drains for `waiter` serve again.
    pub(super) fn cancel_drains(&mut self, waiter: &ProcessKey) {
        self.drain_only(waiter, &[]);
    }

    /// Drains exactly `victims` for `waiter`, and lets any others that drained for it serve again.
    fn drain_only(&mut self, waiter: &ProcessKey, victims: &[InstanceId]) {
        let reason = StopReason::RoomFor(waiter.clone());
        for (id, instance) in &mut self.instances {
            if !victims.contains(id) {
                if instance.drains_for() == Some(waiter) {
                    instance.state = State::Serving;
                }
                continue;
            }
            if instance.state == State::Serving {
                instance.state = State::Draining(reason.clone());
                if instance.leases > 0 {
                    self.actions.push(Action::Drain { instance: *id, waiter: waiter.clone() });
                }
            }
        }
    }
}
