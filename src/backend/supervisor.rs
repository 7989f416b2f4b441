//! The one task that owns a child: start, health, deadline, signal and reaping.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Map, Value, json};
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use walkdir::WalkDir;

use super::launcher::Download;
use super::llama::failure::Evidence;
use super::llama::progress;
use super::llama::query::cannot_run;
use super::output::OutputReader;
use super::upstream::{Address, Upstream};
use super::watchdog;
use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::blocking::{self, BRIEF_TIMEOUT, lock};
use crate::hardware;
use crate::llama::buffer_sizes::DeviceBuffers;
use crate::llama::log_parser::{EngineLog, OomKind};
use crate::platform::process::{self, ProcessGroup};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// News of a child. `Exited` always comes, and comes last.
#[derive(Debug)]
pub enum Report {
    /// With its process id, which is also that of its group.
    Started(u32),
    /// How far its load has come, in the engine's own fields.
    Progress(Value),
    Ready(Box<Ready>),
    /// It has given up its model after `sleep-idle-seconds`, or has taken it up again.
    Sleeping(bool),
    Exited(Exit),
}

#[derive(Debug)]
pub struct Ready {
    /// The fields that the model adds to its entry in `/models`.
    pub info: Map<String, Value>,
    pub context_length: Option<u64>,
    pub buffers: DeviceBuffers,
}

#[derive(Debug)]
pub struct Exit {
    pub code: i32,
    /// `None` if it was told to stop.
    pub error: Option<Error>,
    /// If it ran out of memory.
    pub oom: Option<OomKind>,
}

pub struct Supervisor {
    pub model: ProcessKey,
    pub load_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    pub download: Option<Download>,
    /// Whether it has `sleep-idle-seconds`.
    pub may_sleep: bool,
    pub upstream: Upstream,
    pub ended: watch::Sender<Option<Error>>,
    pub report: Box<dyn Fn(Report) + Send + Sync>,
}

enum Ending {
    ByItself,
    Ordered,
    Stalled(Duration),
}

impl Supervisor {
    pub async fn run(
        self,
        command: Command,
        reader: OutputReader,
        mut stop: oneshot::Receiver<Duration>,
    ) {
        let program = command.as_std().get_program().display().to_string();
        let started = tokio::select! {
            started = ProcessGroup::spawn(command) => Some(started),
            _ = &mut stop => None,
        };
        let exit = match started {
            Some(Ok((process, output))) => self.supervise(process, output, reader, stop).await,
            Some(Err(error)) => {
                Exit { code: 1, error: Some(cannot_run(&program, &error)), oom: None }
            }
            None => Exit { code: 0, error: None, oom: None },
        };
        if let Address::Socket(path) = self.upstream.address.clone() {
            let remove = move || std::fs::remove_file(path);
            tokio::spawn(blocking::run("sockets", BRIEF_TIMEOUT, remove));
        }
        let told = exit.error.clone().unwrap_or_else(|| {
            let cause = "was stopped before it had answered";
            Error::retryable(cause, "send the request again once warmbunk is back")
                .about_model(&self.model)
        });
        // In this order, so that a request that is sent again finds the exit already known.
        (self.report)(Report::Exited(exit));
        self.ended.send_replace(Some(told));
    }

    async fn supervise(
        &self,
        mut process: ProcessGroup,
        output: pipe::Receiver,
        reader: OutputReader,
        stop: oneshot::Receiver<Duration>,
    ) -> Exit {
        let log = Arc::new(Mutex::new(EngineLog::default()));
        let output_ends = tokio::spawn(reader.read(output, log.clone())).map(drop).shared();
        let pid = process.id();
        (self.report)(Report::Started(pid));
        let mut was_ready = false;
        let until_stalled = async {
            if let Err(quiet) = self.load(pid, &log).await {
                return quiet;
            }
            was_ready = true;
            self.serve(pid).await
        };
        let (ending, status) = tokio::select! {
            status = process.wait() => (Ending::ByItself, status),
            grace = stop => {
                let grace = grace.unwrap_or_default();
                let deadline = Instant::now() + grace;
                let status = process.stop(grace).await;
                // A wrapper script goes first; the engine behind it still holds the pipe.
                let _ = timeout_at(deadline, output_ends.clone()).await;
                (Ending::Ordered, status)
            }
            quiet = until_stalled => (Ending::Stalled(quiet), process.stop(Duration::ZERO).await),
        };
        drop(process);
        // Its last words may still be in the pipe.
        let _ = timeout(Duration::from_millis(500), output_ends).await;

        let log = lock(&log);
        let evidence = Evidence { is_download: self.download.is_some(), log: &log };
        let error = match ending {
            Ending::Ordered => None,
            Ending::Stalled(quiet) if was_ready => Some(evidence.hung(quiet)),
            Ending::Stalled(quiet) => Some(evidence.stalled(quiet)),
            Ending::ByItself => Some(evidence.died(&status, was_ready)),
        };
        let error = error.map(|error| error.about_model(&self.model));
        let oom = if error.is_some() { log.oom() } else { None };
        Exit { code: status.map_or(1, process::exit_code), error, oom }
    }

    /// Reports the child ready. Fails with `gateway.load-timeout` if the load makes no progress.
    async fn load(&self, pid: u32, log: &Mutex<EngineLog>) -> Result<(), Duration> {
        let follow = async {
            progress::follow_load(&self.upstream, &self.report).await;
            pending().await
        };
        tokio::select! {
            () = self.wait_until_healthy() => {}
            () = follow => {}
            quiet = self.wait_until_stalled(pid, log) => return Err(quiet),
        }
        let ready = self.describe(log).await;
        lock(log).clear();
        (self.report)(Report::Ready(Box::new(ready)));
        Ok(())
    }

    /// Returns only if the loaded child hangs, with for how long it has.
    async fn serve(&self, pid: u32) -> Duration {
        let follow = async {
            if self.may_sleep {
                progress::follow_sleep(&self.upstream, &self.report).await;
            }
            pending().await
        };
        tokio::select! {
            quiet = watchdog::until_hung(&self.upstream, pid, self.stall_timeout) => quiet,
            never = follow => never,
        }
    }

    /// Not every engine announces it. Asking adds at most a hundredth to the load, or 10 ms.
    async fn wait_until_healthy(&self) {
        let start = Instant::now();
        while self.upstream.get("/health").await.is_none() {
            sleep(
                (start.elapsed() / 100).clamp(Duration::from_micros(1), Duration::from_millis(10)),
            )
            .await;
        }
    }

    /// Returns `gateway.load-timeout` once that long has passed without output or work.
    async fn wait_until_stalled(&self, pid: u32, log: &Mutex<EngineLog>) -> Duration {
        let Some(limit) = self.load_timeout else {
            return pending().await;
        };
        let mut seen = (0, 0, 0);
        let mut since = Instant::now();
        while since.elapsed() < limit {
            sleep(PROGRESS_INTERVAL).await;
            let downloaded = self.bytes_downloaded().await;
            let work = hardware::activity(pid).await.unwrap_or_default().work_done;
            let progress = (work, downloaded, lock(log).lines_seen());
            if progress != seen {
                seen = progress;
                since = Instant::now();
            }
        }
        limit
    }

    async fn bytes_downloaded(&self) -> u64 {
        let Some(folder) = self.download.as_ref().and_then(|download| download.folder.clone())
        else {
            return 0;
        };
        let lane = format!("download {}", folder.display());
        let total_size = || {
            let files = WalkDir::new(folder).into_iter().flatten();
            files.filter_map(|entry| entry.metadata().ok()).map(|about| about.len()).sum()
        };
        blocking::run(lane, BRIEF_TIMEOUT, total_size).await.unwrap_or(0)
    }

    async fn describe(&self, log: &Mutex<EngineLog>) -> Ready {
        let (models, props) =
            tokio::join!(self.upstream.get("/v1/models"), self.upstream.get("/props"));
        let props = props.unwrap_or_default();
        let listed = |key| models.as_ref()?.pointer("/data/0")?.get(key).cloned();
        let context_length = props["default_generation_settings"]["n_ctx"].as_u64();
        let context_length = context_length.filter(|tokens| *tokens > 0);
        let fields = [
            ("meta", listed("meta")),
            ("architecture", listed("architecture").or_else(|| architecture_in(&props))),
            ("context_length", context_length.map(Value::from)),
        ];
        let info = fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        Ready { info: info.collect(), context_length, buffers: lock(log).buffers.totals() }
    }
}

/// The `architecture` of `/models`, for an engine that gives its modalities only in `/props`.
fn architecture_in(props: &Value) -> Option<Value> {
    let modalities = props.get("modalities")?;
    let mut input = vec!["text"];
    for (key, name) in [("vision", "image"), ("audio", "audio"), ("video", "video")] {
        if modalities[key] == true {
            input.push(name);
        }
    }
    Some(json!({"input_modalities": input, "output_modalities": ["text"]}))
}
