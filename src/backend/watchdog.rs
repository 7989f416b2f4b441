//! The watchdog, which notices a ready server that stays up but has stopped answering.
//!
//! Silence alone proves nothing, since a long prompt is silent for minutes. So it counts only
//! while a request waits and the process is known to do no work.

use std::time::Duration;

use super::traffic::Traffic;
use super::upstream::Upstream;
use crate::hardware::{self, Activity};

/// How long a server that does no work may leave even its health checks unanswered.
const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_secs(10);
/// The number of health checks in that time.
const HEALTH_CHECKS: u32 = 5;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);

/// What the watchdog can find out about a server.
trait Probe {
    fn traffic(&self) -> &Traffic;
    async fn activity(&self) -> Activity;
    fn answers_while_working(&self) -> bool;
    /// Whether a health check gets any response within `timeout`, even an error.
    async fn is_responsive(&self, timeout: Duration) -> bool;
}

/// How a server that is silent shows that it works.
#[derive(Clone, Copy)]
pub struct SignsOfWork {
    /// The process that does the work, itself or through its descendants. `None` if that may be
    /// done elsewhere, as in a container.
    pub pid: Option<u32>,
    /// Whether it answers health checks meanwhile. A server with one thread does not.
    pub answers_while_working: bool,
}

/// The watchdog of one child process.
pub struct Watchdog<'a> {
    pub upstream: &'a Upstream,
    pub health_path: &'a str,
    pub signs: SignsOfWork,
}

impl Watchdog<'_> {
    /// Returns only if the child hangs, with how long it has done so.
    pub async fn until_hung(&self, stall_timeout: Option<Duration>) -> Duration {
        match stall_timeout {
            Some(stall_timeout) => until_hung(self, stall_timeout).await,
            None => std::future::pending().await,
        }
    }
}

impl Probe for Watchdog<'_> {
    fn traffic(&self) -> &Traffic {
        &self.upstream.traffic
    }

    async fn activity(&self) -> Activity {
        match self.signs.pid {
            Some(pid) => hardware::activity(pid).await,
            None => Activity::default(),
        }
    }

    fn answers_while_working(&self) -> bool {
        self.signs.answers_while_working
    }

    async fn is_responsive(&self, timeout: Duration) -> bool {
        let reply = self.upstream.call(self.health_path, None, timeout).await;
        !reply.is_err_and(|error| error.is_silence())
    }
}

/// A server's counters at one check.
#[derive(Clone, Copy, Default)]
struct Counters {
    answers: u64,
    activity: Activity,
}

/// What a server has done between two checks.
#[derive(PartialEq)]
enum Progress {
    Working,
    Idle,
    /// It has sent nothing, and its CPU time cannot be read.
    Unknown,
}

impl Counters {
    /// `idle_cpu_time` is what the server may use without that counting as work.
    fn progress_since(&self, before: &Self, idle_cpu_time: Duration) -> Progress {
        let Activity { work_done, cpu_time } = self.activity;
        let has_done_io = work_done.is_some() && work_done != before.activity.work_done;
        if self.answers != before.answers || has_done_io {
            return Progress::Working;
        }
        match cpu_time.zip(before.activity.cpu_time) {
            Some((now, before)) if now > before + idle_cpu_time => Progress::Working,
            Some(_) => Progress::Idle,
            None => Progress::Unknown,
        }
    }
}

/// Adds up intervals and reads no clock, since time also passes while the machine is suspended.
async fn until_hung(probe: &impl Probe, stall_timeout: Duration) -> Duration {
    let interval = (UNRESPONSIVE_TIMEOUT.min(stall_timeout) / HEALTH_CHECKS).max(SHORTEST_INTERVAL);
    let mut stalled_for = Duration::ZERO;
    let mut unanswered_checks = 0;
    let mut before = Counters::default();
    while stalled_for < stall_timeout && unanswered_checks < HEALTH_CHECKS {
        tokio::time::sleep(interval).await;
        let waiting = probe.traffic().waiting();
        if waiting == 0 {
            continue;
        }
        let activity = probe.activity().await;
        let now = Counters { answers: probe.traffic().answers(), activity };
        let progress = now.progress_since(&before, idle_cpu_time(interval, waiting));
        before = now;

        if progress == Progress::Working {
            stalled_for = Duration::ZERO;
            unanswered_checks = 0;
        } else if !probe.is_responsive(interval).await {
            stalled_for += interval;
            if probe.answers_while_working() {
                unanswered_checks += 1;
            }
        } else if progress == Progress::Idle {
            stalled_for += interval;
            unanswered_checks = 0;
        } else {
            // It responds, and for all that is known it is reading a long prompt.
            stalled_for = Duration::ZERO;
            unanswered_checks = 0;
        }
    }
    stalled_for
}

/// The CPU time that a server may use in `interval` without working. Its threads wake now and
/// then, and it has one for each request: 300 requests took 2% of a core.
fn idle_cpu_time(interval: Duration, waiting: u64) -> Duration {
    interval.mul_f64(0.02 + 0.0001 * waiting.min(400) as f64).max(Duration::from_millis(10))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    const STALL_TIMEOUT: Duration = Duration::from_secs(300);

    struct FakeServer {
        traffic: Arc<Traffic>,
        started: Instant,
        /// The part of a core that it uses. `None` on a platform that does not tell.
        cpu_load: Option<f64>,
        is_responsive: bool,
        answers_while_working: bool,
    }

    impl FakeServer {
        fn new(cpu_load: Option<f64>, is_responsive: bool) -> Self {
            Self {
                traffic: Arc::default(),
                started: Instant::now(),
                cpu_load,
                is_responsive,
                answers_while_working: true,
            }
        }

        /// For how long it is found to hang, if that happens within an hour.
        async fn verdict(&self) -> Option<Duration> {
            timeout(Duration::from_secs(3600), until_hung(self, STALL_TIMEOUT)).await.ok()
        }

        async fn verdict_with_a_request(&self) -> Option<Duration> {
            let _request = self.traffic.start_waiting();
            self.verdict().await
        }
    }

    impl Probe for FakeServer {
        fn traffic(&self) -> &Traffic {
            &self.traffic
        }

        async fn activity(&self) -> Activity {
            Activity {
                work_done: self.cpu_load.map(|_| 100),
                cpu_time: self.cpu_load.map(|load| self.started.elapsed().mul_f64(load)),
            }
        }

        fn answers_while_working(&self) -> bool {
            self.answers_while_working
        }

        async fn is_responsive(&self, _timeout: Duration) -> bool {
            self.is_responsive
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_and_silent_server_is_left_alone() {
        for is_responsive in [true, false] {
            let server = FakeServer::new(Some(1.0), is_responsive);
            assert_eq!(server.verdict_with_a_request().await, None);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_and_silent_server_is_hung_after_the_stall_timeout() {
        let server = FakeServer::new(Some(0.01), true);
        assert_eq!(server.verdict_with_a_request().await, Some(STALL_TIMEOUT));
        assert!(server.started.elapsed() >= STALL_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_responsive_server_whose_cpu_time_is_unknown_is_left_alone() {
        assert_eq!(FakeServer::new(None, true).verdict_with_a_request().await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unresponsive_server_that_shows_no_work_is_hung_sooner() {
        for cpu_load in [Some(0.0), None] {
            let server = FakeServer::new(cpu_load, false);
            assert_eq!(server.verdict_with_a_request().await, Some(UNRESPONSIVE_TIMEOUT));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_with_one_thread_gets_the_whole_stall_timeout() {
        let server = FakeServer { answers_while_working: false, ..FakeServer::new(None, false) };
        assert_eq!(server.verdict_with_a_request().await, Some(STALL_TIMEOUT));
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_no_request_waits_for_is_left_alone() {
        assert_eq!(FakeServer::new(Some(0.0), false).verdict().await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_answers_slowly_without_using_the_cpu_is_left_alone() {
        let server = FakeServer::new(Some(0.0), true);
        let traffic = server.traffic.clone();
        tokio::spawn(async move {
            loop {
                sleep(STALL_TIMEOUT / 2).await;
                traffic.note_answer();
            }
        });
        assert_eq!(server.verdict_with_a_request().await, None);
    }
}
