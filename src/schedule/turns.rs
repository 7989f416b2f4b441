//! How long a model keeps its place while another waits for it.

use std::time::Duration;

use super::Scheduler;
use super::holds::Hold;
use super::instance::Instance;
use super::messages::Ending;
use crate::base::ids::{ClientId, ProcessKey};

const LEAST_PATIENCE: Duration = Duration::from_secs(30);
pub const MOST_PATIENCE: Duration = Duration::from_secs(180);
/// The client has a tool to run before its next turn.
const TOOL_CALL_FACTOR: u32 = 5;

impl Instance {
    pub fn hold_for(&mut self, client: Option<ClientId>, now: Duration, ending: Ending) {
        let length = match ending {
            Ending::Abandoned => return,
            Ending::Answered => self.profile.turns.hold,
            Ending::CalledTool => self.profile.turns.hold * TOOL_CALL_FACTOR,
        };
        self.holds.retain(|hold| {
            hold.until > now && (hold.client != client || hold.until > now + length)
        });
        self.holds.push(Hold { client, since: now, until: now + length });
    }

    /// The turn that it was held for has come.
    pub fn end_hold(&mut self, client: Option<ClientId>) {
        self.holds.retain(|hold| hold.client != client);
    }
}

impl Scheduler {
    /// Until when, at the latest, `instance` goes on serving although `waiter` wants its place.
    pub(super) fn kept_until(
        &self,
        now: Duration,
        instance: &Instance,
        waiter: &ProcessKey,
    ) -> Option<Duration> {
        let waiters = self.queue.waiters(waiter);
        let first_arrival = waiters.iter().map(|waiter| waiter.since).min()?;
        let limit = first_arrival.max(instance.ready_at) + self.patience(instance, waiter);
        let held_against = |waiter| {
            instance
                .holds
                .iter()
                .filter(|hold| hold.applies_to(waiter))
                .map(|hold| hold.until)
                .max()
        };
        let until = match instance.leases {
            0 => waiters.iter().map(held_against).min()??.min(limit),
            _ => limit,
        };
        (until > now).then_some(until)
    }

    /// So that at most a fifth of the time goes to swapping.
    fn patience(&self, instance: &Instance, waiter: &ProcessKey) -> Duration {
        let cost = |model| self.swap_costs.get(model).map(|cost| cost.load + cost.stop);
        let own = cost(&instance.model).unwrap_or_default();
        let measured = (own + cost(waiter).unwrap_or(own)) * 4;
        instance.profile.turns.patience.unwrap_or(measured.clamp(LEAST_PATIENCE, MOST_PATIENCE))
    }
}
