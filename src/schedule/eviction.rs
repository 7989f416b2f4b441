//! Making room.

use std::time::Duration;

use super::Scheduler;
use super::instance::State;
use super::messages::{Action, Reason};
use crate::base::ids::{InstanceId, ProcessKey};

impl Scheduler {
    /// Says whether any of `victims` is still having its turn. Until then none of them drains.
    pub(super) fn defer(
        &mut self,
        now: Duration,
        waiter: &ProcessKey,
        victims: &[InstanceId],
    ) -> bool {
        let kept = victims
            .iter()
            .filter_map(|id| Some((self.kept_until(now, self.instances.get(id)?, waiter)?, *id)));
        let (Some((until, instance)), Some(group)) = (kept.min(), self.queue.group(waiter)) else {
            return false;
        };
        group.deferred_until = Some(until);
        if group.deferred_for.replace(instance).is_none() {
            self.actions.push(Action::Defer { instance, waiter: waiter.clone() });
        }
        true
    }

    /// Stops none of `victims` until all are idle and the waiter's files are known to be good. If
    /// the waiter leaves or fails before then, nothing has been lost.
    pub(super) fn evict(&mut self, now: Duration, waiter: &ProcessKey, victims: &[InstanceId]) {
        self.make_room(waiter, victims);
        let is_busy = |id| self.instances.get(id).is_some_and(|victim| victim.leases > 0);
        if victims.is_empty() || victims.iter().any(is_busy) {
            return;
        }
        if self.is_inspection_old(now, waiter) {
            return self.inspect(waiter);
        }
        for id in victims {
            self.stop(*id, Reason::RoomFor(waiter.clone()));
        }
    }

    /// Drains exactly `victims` for `waiter`, and lets any others that drained for it serve again.
    pub(super) fn make_room(&mut self, waiter: &ProcessKey, victims: &[InstanceId]) {
        let reason = Reason::RoomFor(waiter.clone());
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
