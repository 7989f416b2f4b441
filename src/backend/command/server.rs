//! One run of a command: its answers to the methods of [`Backend`](crate::backend::Backend).

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::{Request, StatusCode};
use parking_lot::Mutex;
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::failure::{FailedCommand, is_wrong_request};
use super::line::FoundCommand;
use super::log::CommandLog;
use super::port;
use super::stop::StopCommand;
use crate::backend::failure::{Diagnosis, Symptom};
use crate::backend::report::Ready;
use crate::backend::upstream::base_url::BaseUrl;
use crate::backend::upstream::{Address, Upstream};
use crate::base::secret::Secret;
use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::config::command::CommandTemplate;
use crate::config::server::{HealthCheck, ServerSettings};
use crate::platform::{process_stats, strays};
use crate::state::running_gateways::random_key;

/// The variable by which the processes of one run are known, wherever they have gone.
const RUN_VARIABLE: &str = "WARMBUNK_RUN";
/// How long one health check may take. Some servers answer it by running their model.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);
/// For how long a health path may be unknown to the server, or closed to us, before the load fails.
const WRONG_PATH_TIMEOUT: Duration = Duration::from_secs(15);
/// The pause between two health checks is a hundredth of the load so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A command with the address of its server, and what it has shown since it was started.
#[derive(Debug)]
pub struct CommandServer {
    start: FoundCommand,
    pub stop: Option<StopCommand>,
    pub url: Arc<BaseUrl>,
    pub port: u16,
    /// Whether its section names the port, so that another may name the same.
    pub has_fixed_port: bool,
    /// The value of [`RUN_VARIABLE`]. `None` if its descendants may be meant to outlive it.
    run_id: Option<String>,
    health: HealthCheck,
    api_key: Option<Secret>,
    log: Mutex<CommandLog>,
    health_status: Mutex<Option<StatusCode>>,
}

impl CommandServer {
    /// `url` is where it will listen, with its port filled in.
    pub fn new(
        start: FoundCommand,
        stop: Option<StopCommand>,
        url: Url,
        settings: &ServerSettings,
    ) -> Self {
        let has_container =
            settings.command.as_ref().is_some_and(CommandTemplate::starts_container);
        Self {
            run_id: if stop.is_some() || has_container { None } else { random_key().ok() },
            start,
            stop,
            port: url.port_or_known_default().unwrap_or_default(),
            has_fixed_port: settings.fixed_url().is_some(),
            url: Arc::new(BaseUrl::new(url)),
            health: settings.health.clone(),
            api_key: settings.api_key.clone(),
            log: Mutex::default(),
            health_status: Mutex::default(),
        }
    }

    pub fn program(&self) -> &Path {
        &self.start.program
    }

    pub fn address(&self) -> Address {
        Address::Url(self.url.clone())
    }

    pub fn command(&self) -> Command {
        let mut command = self.start.command(self.port, None);
        command.envs(self.run_id.as_ref().map(|id| (RUN_VARIABLE, id)));
        command
    }

    /// Stops its descendants that are no longer in `group`, with a signal or by force.
    pub async fn stop_strays(&self, group: u32, is_forced: bool) {
        if let Some(id) = &self.run_id {
            let variable = format!("{RUN_VARIABLE}={id}");
            blocking::run("strays", BRIEF_TIMEOUT, move || {
                strays::stop(&variable, group, is_forced)
            })
            .await;
        }
    }

    pub fn api_key(&self) -> Option<&str> {
        self.api_key.as_ref().map(Secret::expose)
    }

    /// Many servers print their arguments when they start.
    pub fn secrets(&self) -> Vec<String> {
        let own = self.api_key().map(str::to_owned).into_iter().chain(self.url.secrets());
        let of_stop = self.stop.iter().flat_map(|stop| stop.command.secrets());
        own.chain(self.start.secrets()).chain(of_stop).collect()
    }

    pub fn health_path(&self) -> &str {
        match &self.health {
            HealthCheck::Path(path) => path,
            HealthCheck::Port => "/",
        }
    }

    /// The lines with which it logs our own health checks are left out. They would fill the log,
    /// and count as progress for ever.
    pub fn parse_output(&self, line: &str) -> Option<String> {
        if self.is_about_health_check(line) { None } else { self.log.lock().push(line) }
    }

    /// Whether a line names the health path, or the status with which that has just failed.
    fn is_about_health_check(&self, line: &str) -> bool {
        let path = self.health_path();
        let failure = self.health_status.lock().filter(|status| !status.is_success());
        line.split([' ', '"', '\'', ',', '=']).map(str::trim).any(|word| {
            let is_path = word.strip_prefix(self.url.root()).unwrap_or(word) == path;
            (is_path && (path != "/" || line.contains("GET")))
                || failure.is_some_and(|status| word == status.as_str())
        })
    }

    pub fn lines_seen(&self) -> u64 {
        self.log.lock().lines_seen
    }

    /// Polls the server until it is ready. Fails, with how long it has tried, if it never will be.
    pub async fn until_healthy(&self, upstream: &Upstream) -> Result<(), Duration> {
        let start = Instant::now();
        let mut wrong_since = None;
        while !self.is_healthy(upstream).await {
            if !self.health_status.lock().is_some_and(is_wrong_request) {
                wrong_since = None;
            } else if wrong_since.get_or_insert_with(Instant::now).elapsed() > WRONG_PATH_TIMEOUT {
                return Err(WRONG_PATH_TIMEOUT);
            }
            sleep((start.elapsed() / 100).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
        Ok(())
    }

    async fn is_healthy(&self, upstream: &Upstream) -> bool {
        let HealthCheck::Path(path) = &self.health else {
            return port::has_server(&self.url).await;
        };
        let Ok(request) = Request::get(path).body(Vec::new()) else {
            return false;
        };
        let Ok(Ok(mut response)) = timeout(HEALTH_TIMEOUT, upstream.send(request)).await else {
            return false;
        };
        // Some servers print an error for a client that leaves before the body.
        let read_body = async { while let Some(Ok(_)) = response.body_mut().chunk().await {} };
        let _ = timeout(LONGEST_PAUSE, read_body).await;
        *self.health_status.lock() = Some(response.status());
        response.status().is_success()
    }

    pub fn finish_load(&self) -> Ready {
        self.log.lock().forget_errors();
        Ready::default()
    }

    /// Whether the process `pid` or a descendant is known to be the server. One that needs a
    /// `gateway.stop` may only forward to it.
    pub async fn runs_within(&self, pid: u32) -> bool {
        let port = self.port;
        let listens = move || process_stats::listens_on(pid, port);
        self.stop.is_none()
            && self.url.is_loopback()
            && blocking::run(format!("process {pid}"), BRIEF_TIMEOUT, listens).await
                == Some(Some(true))
    }

    pub fn diagnose(&self, symptom: &Symptom) -> Diagnosis {
        let log = self.log.lock();
        let run = FailedCommand {
            log: &log,
            address: self.url.authority(),
            health_path: self.health_path(),
            health_status: *self.health_status.lock(),
        };
        Diagnosis { error: run.explain(symptom), oom: log.oom }
    }
}
