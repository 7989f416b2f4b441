//! Work that may block, kept off the thread that carries the streams.
//!
//! A call into a dead mount or a wedged driver cannot be cancelled: its thread stays until the
//! kernel lets it go. So each call names a *lane*, and a lane runs one call at a time. However
//! often a stuck call is tried again, it costs one thread.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};

/// For files of models and engines. A disk that has to spin up needs about half of it.
pub const DISK_TIMEOUT: Duration = Duration::from_secs(20);
/// For the state folder, without which a model still runs, but not as well.
pub const STATE_TIMEOUT: Duration = Duration::from_secs(10);
/// For what can be done without, such as a cache or a reading from `/proc`.
pub const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);

/// When the call in each busy lane began. The sender is dropped when that call ends.
static BUSY_LANES: Mutex<BTreeMap<String, watch::Receiver<Instant>>> = Mutex::new(BTreeMap::new());

/// Keeps a lane busy until it is dropped.
struct LaneGuard {
    lane: String,
    _started: watch::Sender<Instant>,
}

impl Drop for LaneGuard {
    fn drop(&mut self) {
        BUSY_LANES.lock().remove(&self.lane);
    }
}

/// Waits for the lane. `None` once the call that holds it has taken longer than `limit`.
async fn enter(lane: String, limit: Duration) -> Option<LaneGuard> {
    loop {
        let mut earlier = {
            let mut busy = BUSY_LANES.lock();
            let Some(earlier) = busy.get(&lane) else {
                let (started, receiver) = watch::channel(Instant::now());
                busy.insert(lane.clone(), receiver);
                return Some(LaneGuard { lane, _started: started });
            };
            earlier.clone()
        };
        let deadline = *earlier.borrow() + limit;
        let _ended = timeout_at(deadline, earlier.changed()).await.ok()?;
    }
}

/// Runs `work` on another thread. `None` if it takes longer than `limit`, and at once if an
/// earlier call in the same lane already has.
pub async fn run<T: Send + 'static>(
    lane: impl Into<String>,
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let guard = enter(lane.into(), limit).await?;
    let guarded = move || {
        let _guard = guard;
        work()
    };
    timeout(limit, spawn_blocking(guarded)).await.ok()?.ok()
}

/// Runs a long computation on another thread. It touches no file, and so needs no timeout.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Lets the jobs of a large batch start a few at a time. A slow job gives up its place and runs
/// on, so that stuck ones cannot hold up the rest.
#[derive(Debug)]
pub struct Pacer(Semaphore);

impl Default for Pacer {
    fn default() -> Self {
        Self(Semaphore::new(8))
    }
}

impl Pacer {
    pub async fn run<T>(&self, job: impl Future<Output = T>) -> T {
        const SLOW: Duration = Duration::from_millis(100);
        let place = self.0.acquire().await;
        let mut job = pin!(job);
        if let Ok(result) = timeout(SLOW, &mut job).await {
            return result;
        }
        drop(place);
        job.await
    }
}

/// Runs all `jobs` under one [`Pacer`], and returns their results in order.
pub async fn all<T>(jobs: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    let pacer = Pacer::default();
    futures_util::future::join_all(jobs.into_iter().map(|job| pacer.run(job))).await
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc::channel;

    use super::*;

    #[tokio::test]
    async fn a_stuck_call_holds_one_thread_and_only_its_own_lane() {
        let (release, stuck) = channel::<()>();
        let limit = Duration::from_millis(20);
        assert!(run("stuck", limit, move || stuck.recv()).await.is_none());

        let has_run = Arc::new(AtomicBool::new(false));
        let flag = has_run.clone();
        assert_eq!(run("stuck", limit, move || flag.store(true, Ordering::SeqCst)).await, None);
        assert_eq!(run("other", DISK_TIMEOUT, || 1).await, Some(1));

        drop(release);
        assert_eq!(run("stuck", DISK_TIMEOUT, || 2).await, Some(2));
        assert!(!has_run.load(Ordering::SeqCst));
    }

    #[tokio::test]
    async fn jobs_that_wait_for_a_later_one_do_not_keep_it_from_starting() {
        let last_has_run = watch::Sender::new(false);
        let jobs = (0..20).map(|number| {
            let last_has_run = &last_has_run;
            async move {
                if number == 19 {
                    last_has_run.send_replace(true);
                }
                last_has_run.subscribe().wait_for(|has_run| *has_run).await.unwrap();
                number
            }
        });
        let results = timeout(DISK_TIMEOUT, all(jobs)).await.unwrap();
        assert_eq!(results, Vec::from_iter(0..20));
    }
}
