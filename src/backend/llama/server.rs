//! One run of llama-server: its answers to the methods of [`Backend`](crate::backend::Backend).

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::failure::FailedRun;
use super::invocation::{Invocation, alias_for};
use super::progress;
use super::warm::WarmSetup;
use super::warm::archive::Archive;
use super::warm::slot_manager::SlotManager;
use super::warm::stats::WarmStatsByProcess;
use crate::backend::failure::{Diagnosis, Symptom};
use crate::backend::report::{Ready, Report};
use crate::backend::upstream::{Address, Upstream};
use crate::base::ids::ProcessKey;
use crate::llama::log_parser::EngineLog;

/// A llama-server with its options, and what it has logged since it was started.
#[derive(Debug)]
pub struct LlamaServer {
    invocation: Invocation,
    /// Whether it is run only to fetch the model's files.
    is_download: bool,
    /// How its conversations are kept, or why they cannot be. `Ok(None)` if none are to be.
    warm_setup: Result<Option<WarmSetup>, String>,
    log: Mutex<EngineLog>,
    /// A moment before the process started, by the clock that its log uses.
    created: SystemTime,
}

impl LlamaServer {
    pub const HEALTH_PATH: &str = "/health";

    /// Before its first token, or without streaming, b9222 notices that a client has left only
    /// after a second in which it has answered nobody else. This is a little more than that.
    pub const QUIET_TIME: Duration = Duration::from_millis(1200);

    /// A server that keeps no conversations warm.
    pub fn new(invocation: Invocation) -> Self {
        Self {
            invocation,
            is_download: false,
            warm_setup: Ok(None),
            log: Mutex::default(),
            created: SystemTime::now(),
        }
    }

    /// A server that only downloads the files of `invocation`.
    pub fn for_download(invocation: Invocation) -> Self {
        Self { is_download: true, ..Self::new(invocation.for_download()) }
    }

    pub fn with_warm_setup(self, warm_setup: Result<Option<WarmSetup>, String>) -> Self {
        Self { warm_setup, ..self }
    }

    pub fn program(&self) -> &Path {
        &self.invocation.engine.path
    }

    /// Only builds whose help for `--host` mentions `.sock` do.
    pub fn supports_unix_socket(&self) -> bool {
        let host = self.invocation.engine.flags.find("host");
        host.is_some_and(|host| host.flag.description.contains(".sock"))
    }

    pub fn command(&self, process: &ProcessKey, address: &Address, key: Option<&str>) -> Command {
        let mut command = self.invocation.command();
        // In a variable, since other users may be able to read a command line.
        command.envs(key.map(|key| ("LLAMA_API_KEY", key)));
        command.arg("--alias").arg(alias_for(process)).arg("--host");
        match address {
            Address::Socket(path) => command.arg(path),
            Address::Loopback(port) => command.args(["127.0.0.1", "--port", &port.to_string()]),
            // Only commands and peers have one.
            Address::Url(_) => &mut command,
        };
        command
    }

    /// The first key in llama.cpp's own `config.ini`.
    pub fn api_key(&self) -> Option<&str> {
        self.invocation.engine.config.api_keys.first().map(String::as_str)
    }

    /// Its token for Hugging Face.
    pub fn secret(&self) -> Option<String> {
        let option = self.invocation.effective_options().text("hf-token").map(str::to_owned);
        option.or_else(|| self.invocation.variable("HF_TOKEN")).filter(|token| !token.is_empty())
    }

    pub fn parse_output(&self, line: &str) -> Option<String> {
        self.log.lock().push(line, self.created.elapsed().unwrap_or_default())
    }

    pub fn lines_seen(&self) -> u64 {
        self.log.lock().lines_seen()
    }

    /// Polls the server until it is healthy. That adds at most a hundredth to the load, or 10 ms.
    pub async fn until_healthy(upstream: &Upstream) {
        let start = Instant::now();
        while upstream.get(Self::HEALTH_PATH).await.is_none() {
            let pause = start.elapsed() / 100;
            sleep(pause.clamp(Duration::from_micros(1), Duration::from_millis(10))).await;
        }
    }

    /// Also clears the log, since the errors of a load that succeeded explain no later crash.
    pub async fn finish_load(&self, upstream: &Upstream) -> Ready {
        let (models, props) = tokio::join!(upstream.get("/v1/models"), upstream.get("/props"));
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

        let mut log = self.log.lock();
        let buffers = log.buffers.totals();
        log.clear();
        Ready { info: info.collect(), context_length, buffers }
    }

    pub async fn follow_sleep(&self, upstream: &Upstream, report: &impl Fn(Report)) {
        let idle_seconds = self.invocation.effective_options().integer("sleep-idle-seconds");
        if idle_seconds.is_some_and(|seconds| seconds > 0) {
            progress::follow_sleep(upstream, report).await;
        }
    }

    pub fn diagnose(&self, symptom: &Symptom) -> Diagnosis {
        let log = self.log.lock();
        let run = FailedRun { is_download: self.is_download, log: &log };
        Diagnosis { error: run.explain(symptom), oom: log.oom() }
    }

    /// Where conversations cannot be kept, the reason goes into `stats`, and once into the log.
    pub fn start_warm_return(
        &self,
        process: &ProcessKey,
        upstream: &Upstream,
        archive: &Archive,
        stats: &WarmStatsByProcess,
    ) -> Option<Arc<SlotManager>> {
        let setup = match &self.warm_setup {
            Ok(setup) => setup.clone()?,
            Err(reason) => {
                let stats = stats.open(process, 0);
                if stats.borrow().off.is_none() {
                    warn!("model '{process}' keeps no conversations warm: {reason}");
                }
                stats.send_modify(|stats| stats.off = Some(reason.clone()));
                return None;
            }
        };
        let own_stats = stats.open(process, setup.key);
        Some(SlotManager::start(
            process.clone(),
            upstream.clone(),
            setup,
            archive.clone(),
            own_stats,
        ))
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
