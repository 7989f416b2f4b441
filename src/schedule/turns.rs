//! Turns: how long a model keeps its place while another waits for it.
//!
//! Its turn lasts while it has open requests or a [`Hold`], but no longer than its patience.

use std::time::Duration;

use super::Scheduler;
use super::holds::Hold;
use super::instance::Instance;
use super::messages::RequestEnding;
use super::queue::Waiter;
use crate::base::ids::{ClientId, ProcessKey};

/// The shortest patience that `gateway.patience = auto` comes to.
const MIN_PATIENCE: Duration = Duration::from_secs(30);
/// The longest that it comes to.
const MAX_PATIENCE: Duration = Duration::from_secs(180);
/// It is this many times the cost of a swap there and back, so that at most a fifth of the time
/// goes to swapping.
const PATIENCE_FACTOR: u32 = 4;
/// A hold is this many times as long after a tool call, since the client has the tool to run first.
const TOOL_CALL_FACTOR: u32 = 5;

impl Instance {
    /// Starts a hold for a client whose request has just ended.
    pub fn hold_for(&mut self, client: Option<ClientId>, now: Duration, ending: RequestEnding) {
        let length = match ending {
            RequestEnding::Abandoned => return,
            RequestEnding::Answered => self.profile.turns.hold,
            RequestEnding::CalledTool => self.profile.turns.hold * TOOL_CALL_FACTOR,
        };
        // Drop those that have run out, and this client's that the new one outlasts.
        self.holds.retain(|hold| {
            hold.until > now && (hold.client != client || hold.until > now + length)
        });
        self.holds.push(Hold { client, since: now, until: now + length });
    }

    /// Ends a client's holds, because its next turn has come.
    pub fn end_hold(&mut self, client: Option<ClientId>) {
        self.holds.retain(|hold| hold.client != client);
    }

    /// When the last of the holds that apply to `waiter` ends.
    fn held_against(&self, waiter: &Waiter) -> Option<Duration> {
        self.holds.iter().filter(|hold| hold.applies_to(waiter)).map(|hold| hold.until).max()
    }
}

impl Scheduler {
    /// When the turn of `instance` ends at the latest, given that the model `waiting` wants its
    /// place. `None` if it is over.
    pub(super) fn turn_ends(
        &self,
        now: Duration,
        instance: &Instance,
        waiting: &ProcessKey,
    ) -> Option<Duration> {
        let waiters = self.queue.waiters(waiting);
        let first_arrival = waiters.iter().map(|waiter| waiter.since).min()?;
        let patience_ends = first_arrival.max(instance.ready_at) + self.patience(instance, waiting);
        let ends = if instance.leases > 0 {
            patience_ends
        } else {
            // An idle instance is kept only while it is held against every waiter. `None` sorts
            // first, so one waiter to whom no hold applies ends the turn.
            let holds_end =
                waiters.iter().map(|waiter| instance.held_against(waiter)).min().flatten()?;
            holds_end.min(patience_ends)
        };
        (ends > now).then_some(ends)
    }

    /// How long `instance` may keep its place from the model `waiting`. A model that has never
    /// loaded is taken to cost as much as the instance.
    fn patience(&self, instance: &Instance, waiting: &ProcessKey) -> Duration {
        if let Some(configured) = instance.profile.turns.patience {
            return configured;
        }
        let cost = |model| self.swap_costs.get(model).map(|cost| cost.load + cost.stop);
        let own_cost = cost(&instance.model).unwrap_or_default();
        let round_trip = own_cost + cost(waiting).unwrap_or(own_cost);
        (round_trip * PATIENCE_FACTOR).clamp(MIN_PATIENCE, MAX_PATIENCE)
    }
}
