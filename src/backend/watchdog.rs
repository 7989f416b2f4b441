//! Noticing a loaded engine that stays up but has stopped answering.
//!
//! Silence alone proves nothing, since a long prompt is silent for minutes. So it counts only
//! while somebody waits and the process does no work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::upstream::Upstream;
use crate::hardware;

/// For an engine that does not even answer `/health`.
const DEAF_LIMIT: Duration = Duration::from_secs(10);
const LOOKS: u32 = 5;

#[derive(Debug, Default)]
pub struct Traffic {
    waiting: AtomicU64,
    heard: AtomicU64,
}

/// Somebody waits for the engine for as long as this lives.
pub struct Waiting(Arc<Traffic>);

impl Traffic {
    pub fn wait(self: &Arc<Self>) -> Waiting {
        self.waiting.fetch_add(1, Relaxed);
        Waiting(self.clone())
    }

    pub fn note_answer(&self) {
        self.heard.fetch_add(1, Relaxed);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

/// Returns for how long it has been. Looks are counted, not time, which also passes in a suspend.
pub async fn until_hung(upstream: &Upstream, pid: u32, limit: Option<Duration>) -> Duration {
    let Some(limit) = limit else {
        return std::future::pending().await;
    };
    let interval = (DEAF_LIMIT.min(limit) / LOOKS).max(Duration::from_millis(20));
    let (traffic, mut still, mut deaf_looks) = (&upstream.traffic, Duration::ZERO, 0);
    let (mut signs, mut used) = ((0, 0), Duration::ZERO);
    while still < limit && deaf_looks < LOOKS {
        tokio::time::sleep(interval).await;
        let waiting = traffic.waiting.load(Relaxed);
        if waiting == 0 {
            continue;
        }
        let before = (signs, used);
        let activity = hardware::activity(pid).await.unwrap_or_default();
        signs = (traffic.heard.load(Relaxed), activity.work_done);
        used = activity.cpu_time;
        if signs != before.0 || used > before.1 + idling(interval, waiting) {
            (still, deaf_looks) = (Duration::ZERO, 0);
            continue;
        }
        let is_refused =
            upstream.call("/health", None, interval).await.is_err_and(|it| it.is_silence());
        (still, deaf_looks) = (still + interval, if is_refused { deaf_looks + 1 } else { 0 });
    }
    still
}

/// The CPU time that an engine may use in `interval` without working: its threads wake now and
/// then, and it has one for each request, which took 2% of a core for 300.
fn idling(interval: Duration, waiting: u64) -> Duration {
    interval.mul_f64(0.02 + 0.0001 * waiting.min(400) as f64).max(Duration::from_millis(10))
}
