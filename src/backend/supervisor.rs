//! The one task that owns a child: it starts it, waits for its health, watches it, and reaps it.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::process::Command;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Backend;
use super::failure::{Diagnosis, Symptom};
use super::output::OutputReader;
use super::recent_output::RecentOutput;
use super::report::{Exit, Report};
use super::server_process::ServerProcess;
use super::upstream::{Address, Upstream};
use super::watchdog::Watchdog;
use crate::base::devices::NOISE;
use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::base::units::Size;
use crate::blocking::BRIEF_TIMEOUT;
use crate::hardware;
use crate::platform::process::{self, OutputPipe};
use crate::platform::sockets;

/// How often a load is checked for progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// How long the last output of an ended child is waited for.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(500);
/// For how many load timeouts a command's output counts as progress, while it shows no other work.
/// One that retries for ever, with the time in each line, would otherwise keep the card.
const TIMEOUTS_OF_OUTPUT_ALONE: u32 = 10;

/// How long a child may make no progress before it is killed. `None` is no limit.
#[derive(Debug)]
pub struct Timeouts {
    /// While it loads.
    pub load: Option<Duration>,
    /// Once it is ready, while a request waits for it.
    pub stall: Option<Duration>,
}

/// The state of one child's task.
pub struct Supervisor {
    pub process: ProcessKey,
    pub backend: Arc<Backend>,
    pub timeouts: Timeouts,
    pub upstream: Upstream,
    pub recent_output: RecentOutput,
    pub wants_progress: WantsProgress,
    pub vram_in_use: watch::Receiver<Size>,
    /// Set once the child has ended, to what its open requests should be told.
    pub ended: watch::Sender<Option<Error>>,
    pub report: Box<dyn Fn(Report) + Send + Sync>,
}

/// Says whether anybody follows the progress of loads at this moment.
pub type WantsProgress = Arc<dyn Fn() -> bool + Send + Sync>;

/// What has ended a child.
enum StopCause {
    Itself,
    Owner,
    /// A timeout, after this long without progress.
    Stall(Duration),
}

/// The counters that grow while a load makes progress.
#[derive(Default, PartialEq)]
struct LoadProgress {
    /// `None` where the platform does not tell, so that only output counts.
    work_done: Option<u64>,
    lines_seen: u64,
    /// The most that has been in use of the cards. It alone shows the work of a silent container.
    most_vram: Size,
}

impl Supervisor {
    /// Runs the child to its end. `stop` brings the grace period; dropping its sender gives none.
    pub async fn run(self, command: Command, mut stop: oneshot::Receiver<Duration>) {
        let started = self.start(command, &mut stop).await;
        let exit = match started {
            Some(Ok((server, output))) => self.supervise(server, output, stop).await,
            Some(Err(error)) => Exit::failed_to_start(error),
            None => Exit::on_request(0),
        };
        if let Address::Socket(path) = &self.upstream.address {
            tokio::spawn(sockets::remove(path.clone()));
        }
        let for_open_requests = exit.error.clone().unwrap_or_else(|| {
            let cause = "was stopped before it had answered";
            Error::retryable(cause, "send the request again once warmbunk is back")
                .about_model(&self.process)
        });
        // In this order, so that a request that is sent again finds the exit already known.
        (self.report)(Report::Exited(exit));
        self.ended.send_replace(Some(for_open_requests));
    }

    /// Starts the child. `None` if `stop` comes first.
    async fn start(
        &self,
        command: Command,
        stop: &mut oneshot::Receiver<Duration>,
    ) -> Option<Result<(ServerProcess<'_>, OutputPipe), Error>> {
        let mut starting = pin!(ServerProcess::start(&self.process, &self.backend, command));
        tokio::select! {
            started = &mut starting => Some(started),
            // A start that is given up half-way could not be followed by its stop command.
            _ = stop, if self.backend.as_command().is_none() => {
                // It must be gone before its exit is reported, or it could still make its socket.
                if let Ok(Ok((mut server, _))) = timeout(BRIEF_TIMEOUT, starting).await {
                    let _ = server.stop(Duration::ZERO, false).await;
                }
                None
            }
        }
    }

    async fn supervise(
        &self,
        mut server: ServerProcess<'_>,
        output: OutputPipe,
        stop: oneshot::Receiver<Duration>,
    ) -> Exit {
        let reader = OutputReader {
            process: self.process.clone(),
            backend: self.backend.clone(),
            recent_output: self.recent_output.clone(),
        };
        let output_ends = tokio::spawn(reader.read(output)).map(drop).shared();
        let pid = server.id();
        (self.report)(Report::Started(pid));
        let is_ready = AtomicBool::new(false);
        let was_ready = || is_ready.load(Ordering::Relaxed);
        let until_stalled = async {
            if let Err(stalled_for) = self.load(pid).await {
                return stalled_for;
            }
            is_ready.store(true, Ordering::Relaxed);
            self.serve(pid).await
        };
        let (cause, status) = tokio::select! {
            status = server.until_ended(&is_ready) => {
                // A container may outlive the command that has started it.
                let _ = server.stop(Duration::ZERO, was_ready()).await;
                (StopCause::Itself, status)
            }
            grace = stop => {
                let grace = grace.unwrap_or_default();
                let deadline = Instant::now() + grace;
                let status = server.stop(grace, was_ready()).await;
                self.stop_strays(pid, false).await;
                // A wrapper script ends first, while the server behind it still holds the pipe.
                let _ = timeout_at(deadline, output_ends.clone()).await;
                (StopCause::Owner, status)
            }
            stalled_for = until_stalled => {
                (StopCause::Stall(stalled_for), server.stop(Duration::ZERO, was_ready()).await)
            }
        };
        self.stop_strays(pid, true).await;
        drop(server);
        let _ = timeout(LAST_OUTPUT_TIMEOUT, output_ends).await;

        let code = status.as_ref().map_or(1, |status| process::exit_code(*status));
        let symptom = match cause {
            StopCause::Owner => return Exit::on_request(code),
            StopCause::Stall(stalled_for) if was_ready() => Symptom::Hung(stalled_for),
            StopCause::Stall(stalled_for) => Symptom::LoadStalled(stalled_for),
            StopCause::Itself => Symptom::Died { status, was_ready: was_ready() },
        };
        let Diagnosis { error, oom } = self.backend.diagnose(&symptom);
        Exit { code, error: Some(error.about_model(&self.process)), oom }
    }

    async fn stop_strays(&self, group: u32, is_forced: bool) {
        if let Some(server) = self.backend.as_command() {
            server.stop_strays(group, is_forced).await;
        }
    }

    /// Waits for the load, and reports the child ready. Fails with the load's timeout if it stalls.
    async fn load(&self, pid: u32) -> Result<(), Duration> {
        let follow = async {
            // llama-server takes a second to notice that its follower has left, and does not exit
            // before. So a load is followed only for somebody.
            while !(self.wants_progress)() {
                sleep(PROGRESS_INTERVAL).await;
            }
            self.backend.follow_load(&self.upstream, &self.report).await;
            pending().await
        };
        tokio::select! {
            healthy = self.backend.until_healthy(&self.upstream) => healthy?,
            () = follow => {}
            stalled_for = self.until_load_stalls(pid) => return Err(stalled_for),
        }
        let ready = self.backend.finish_load(&self.upstream).await;
        (self.report)(Report::Ready(Box::new(ready)));
        Ok(())
    }

    /// Watches the ready child. Returns only if it hangs, with how long it has done so.
    async fn serve(&self, pid: u32) -> Duration {
        let follow = async {
            self.backend.follow_sleep(&self.upstream, &self.report).await;
            pending().await
        };
        let signs = self.backend.signs_of_work(pid).await;
        let watchdog =
            Watchdog { upstream: &self.upstream, health_path: self.backend.health_path(), signs };
        tokio::select! {
            stalled_for = watchdog.until_hung(self.timeouts.stall) => stalled_for,
            never = follow => never,
        }
    }

    /// Returns once the load has stalled, with how long it has made no progress.
    async fn until_load_stalls(&self, pid: u32) -> Duration {
        let Some(load_timeout) = self.timeouts.load else {
            return pending().await;
        };
        let mut last_progress = LoadProgress::default();
        let mut since = Instant::now();
        // The work of a script rises and falls with each program that it runs, so only a new high counts.
        let mut most_work = None;
        let mut last_work = Instant::now();
        let is_command = self.backend.as_command().is_some();
        let work_timeout = load_timeout.saturating_mul(TIMEOUTS_OF_OUTPUT_ALONE);
        while since.elapsed() < load_timeout {
            sleep(PROGRESS_INTERVAL).await;
            let vram = *self.vram_in_use.borrow();
            let has_allocated = is_command && vram > last_progress.most_vram + NOISE;
            let progress = LoadProgress {
                most_vram: if has_allocated { vram } else { last_progress.most_vram },
                work_done: hardware::activity(pid).await.work_done,
                lines_seen: self.backend.lines_seen(),
            };
            if has_allocated || progress.work_done > most_work {
                most_work = most_work.max(progress.work_done);
                last_work = Instant::now();
            } else if is_command && last_work.elapsed() > work_timeout {
                return work_timeout;
            }
            if progress != last_progress {
                last_progress = progress;
                since = Instant::now();
            }
        }
        load_timeout
    }
}
