//! Waiting for a stopped trial's memory to come back, by the scheduler's rule.

use tokio::time::{Instant, sleep};

use crate::base::devices::Available;
use crate::base::units::Size;
use crate::schedule::release::{RELEASE_POLL_INTERVAL, RELEASE_TIMEOUT, is_released};

/// The state of the cards when the wait has ended.
#[derive(Debug, PartialEq)]
pub struct Release {
    pub free: Available,
    /// The most that any card still lacks. `None` if the memory is back.
    pub missing: Option<Size>,
}

/// Polls `read_free` until each card has as much free as `before`, or the timeout has passed.
pub async fn wait_for_release<F: Future<Output = Available>>(
    before: &Available,
    read_free: impl Fn() -> F,
) -> Release {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    loop {
        let free = read_free().await;
        let outstanding = free.iter().filter_map(|(pool, now)| Some(*before.get(pool)? - *now));
        let missing = outstanding.max().filter(|outstanding| !is_released(*outstanding));
        if missing.is_none() || Instant::now() > deadline {
            return Release { free, missing };
        }
        sleep(RELEASE_POLL_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn card_with(free_mib: u64) -> Available {
        Available::from([("card".into(), Size::mib(free_mib))])
    }

    /// Waits for a card that had 8000 MiB free, has 2000 now, and has `later_mib` after 3 s.
    async fn wait(later_mib: u64) -> (Release, Duration) {
        let start = Instant::now();
        let read_free = || async move {
            card_with(if start.elapsed() < Duration::from_secs(3) { 2000 } else { later_mib })
        };
        (wait_for_release(&card_with(8000), read_free).await, start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_ends_as_soon_as_all_but_noise_is_back() {
        let (release, waited) = wait(7980).await;
        assert_eq!(release, Release { free: card_with(7980), missing: None });
        assert_eq!(waited.as_secs(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn memory_that_does_not_come_back_is_reported_after_the_timeout() {
        let (release, waited) = wait(7000).await;
        assert_eq!(release, Release { free: card_with(7000), missing: Some(Size::mib(1000)) });
        assert_eq!(waited.as_secs(), RELEASE_TIMEOUT.as_secs());
    }
}
