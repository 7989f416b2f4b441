//! Holds: after a reply, a model is kept for a moment for that client's next turn.
//!
//! Without them, two agents on two models would cause a swap on every turn.

use std::time::Duration;

use super::queue::Waiter;
use crate::base::ids::ClientId;

/// A request that arrives this shortly before the end of a reply counts as having come after it. A
/// script may send its next request on a stream's last event, just before the stream ends.
const OVERLAP: Duration = Duration::from_millis(50);

/// The time for which an instance is kept for one client's next turn.
#[derive(Clone, Debug)]
pub struct Hold {
    /// `None` for requests that name no session.
    pub client: Option<ClientId>,
    /// When the reply ended.
    pub since: Duration,
    pub until: Duration,
}

impl Hold {
    /// Whether `waiter` has to wait for this hold: only if it is another client's, and was waiting
    /// already when the reply ended. So a script that alternates models never waits.
    pub fn applies_to(&self, waiter: &Waiter) -> bool {
        let is_same_client = self.client.is_some() && self.client == waiter.client;
        waiter.since + OVERLAP <= self.since && !is_same_client
    }
}
