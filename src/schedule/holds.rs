//! Holds.

use std::time::Duration;

use super::queue::Waiter;
use crate::base::ids::ClientId;

/// A script may send its next request on a stream's last event, just before the stream ends.
const OVERLAP: Duration = Duration::from_millis(50);

/// A model is kept for one client's next turn.
#[derive(Debug)]
pub struct Hold {
    pub client: Option<ClientId>,
    pub since: Duration,
    pub until: Duration,
}

impl Hold {
    pub fn applies_to(&self, waiter: &Waiter) -> bool {
        let is_own = self.client.is_some() && self.client == waiter.client;
        waiter.since + OVERLAP <= self.since && !is_own
    }
}
