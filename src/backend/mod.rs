//! The servers that run models: starting one, watching it, and sending it requests.
//!
//! [`Backend`] is all that the launcher, the supervisor and the watchdog know of a kind of server.
//! A new kind is a case of it, and a file that answers each of its methods, as
//! [`llama::server`] does for llama-server, and [`command::server`] for any other.

pub mod command;
pub mod exchange;
pub mod failure;
pub mod launcher;
pub mod llama;
pub mod output;
pub mod recent_output;
pub mod report;
pub mod server_process;
pub mod supervisor;
pub mod traffic;
pub mod upstream;
pub mod watchdog;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;

use crate::base::ids::ProcessKey;
use command::server::CommandServer;
use failure::{Diagnosis, Symptom};
use llama::server::LlamaServer;
use llama::warm::archive::Archive;
use llama::warm::slot_manager::SlotManager;
use llama::warm::stats::WarmStatsByProcess;
use report::{Ready, Report};
use upstream::{Address, Upstream};
use watchdog::SignsOfWork;

/// One run of a server, by its kind: how it is started, and what its output has shown so far.
#[derive(Debug)]
pub enum Backend {
    Llama(LlamaServer),
    Command(CommandServer),
}

impl Backend {
    /// The program that is run, for messages.
    pub fn program(&self) -> &Path {
        match self {
            Self::Llama(server) => server.program(),
            Self::Command(server) => server.program(),
        }
    }

    /// Whether the server can listen on a Unix socket. If not, it gets a loopback port.
    pub fn supports_unix_socket(&self) -> bool {
        match self {
            Self::Llama(server) => server.supports_unix_socket(),
            Self::Command(_) => false,
        }
    }

    /// The command that serves `process` at `address`. With a `key`, it answers no request without it.
    pub fn command(&self, process: &ProcessKey, address: &Address, key: Option<&str>) -> Command {
        match self {
            Self::Llama(server) => server.command(process, address, key),
            Self::Command(server) => server.command(),
        }
    }

    /// The key that the server demands of each request.
    pub fn api_key(&self) -> Option<&str> {
        match self {
            Self::Llama(server) => server.api_key(),
            Self::Command(server) => server.api_key(),
        }
    }

    /// The keys and tokens that must be hidden wherever the server prints them.
    pub fn secrets(&self) -> Vec<String> {
        match self {
            Self::Llama(server) => Vec::from_iter(server.secret()),
            Self::Command(server) => server.secrets(),
        }
    }

    /// The path that answers a GET with success once the server is ready.
    pub fn health_path(&self) -> &str {
        match self {
            Self::Llama(_) => LlamaServer::HEALTH_PATH,
            Self::Command(server) => server.health_path(),
        }
    }

    /// Waits until the server is ready. Fails, with how long it has tried, if it never will be.
    pub async fn until_healthy(&self, upstream: &Upstream) -> Result<(), Duration> {
        match self {
            Self::Llama(_) => LlamaServer::until_healthy(upstream).await,
            Self::Command(server) => return server.until_healthy(upstream).await,
        }
        Ok(())
    }

    /// What the watchdog may conclude from a silence of the ready server, whose process is `pid`.
    pub async fn signs_of_work(&self, pid: u32) -> SignsOfWork {
        match self {
            Self::Llama(_) => SignsOfWork { pid: Some(pid), answers_while_working: true },
            Self::Command(server) => {
                let pid = server.runs_within(pid).await.then_some(pid);
                SignsOfWork { pid, answers_while_working: false }
            }
        }
    }

    /// Its server, if that is a command's.
    pub fn as_command(&self) -> Option<&CommandServer> {
        match self {
            Self::Llama(_) => None,
            Self::Command(server) => Some(server),
        }
    }

    /// How long the server must be spared status requests to notice that a client has left.
    pub fn quiet_time(&self) -> Duration {
        match self {
            Self::Llama(_) => LlamaServer::QUIET_TIME,
            Self::Command(_) => Duration::ZERO,
        }
    }

    /// Takes in one line of the server's output, and returns what users may see of it.
    pub fn parse_output(&self, line: &str) -> Option<String> {
        match self {
            Self::Llama(server) => server.parse_output(line),
            Self::Command(server) => server.parse_output(line),
        }
    }

    /// How many lines of output count as progress of the load.
    pub fn lines_seen(&self) -> u64 {
        match self {
            Self::Llama(server) => server.lines_seen(),
            Self::Command(server) => server.lines_seen(),
        }
    }

    /// Reports the progress of the load, for as long as the server tells of it.
    pub async fn follow_load(&self, upstream: &Upstream, report: &impl Fn(Report)) {
        match self {
            Self::Llama(_) => llama::progress::follow_load(upstream, report).await,
            Self::Command(_) => {}
        }
    }

    /// Describes a server that has just become healthy. Called once, at the end of the load.
    pub async fn finish_load(&self, upstream: &Upstream) -> Ready {
        match self {
            Self::Llama(server) => server.finish_load(upstream).await,
            Self::Command(server) => server.finish_load(),
        }
    }

    /// Reports each time that the ready server sleeps or wakes. Returns at once if it never does.
    pub async fn follow_sleep(&self, upstream: &Upstream, report: &impl Fn(Report)) {
        match self {
            Self::Llama(server) => server.follow_sleep(upstream, report).await,
            Self::Command(_) => {}
        }
    }

    /// Explains a failure by what the server has printed.
    pub fn diagnose(&self, symptom: &Symptom) -> Diagnosis {
        match self {
            Self::Llama(server) => server.diagnose(symptom),
            Self::Command(server) => server.diagnose(symptom),
        }
    }

    /// Starts to save and restore the server's conversations. `None` if they are not kept.
    pub fn start_warm_return(
        &self,
        process: &ProcessKey,
        upstream: &Upstream,
        archive: &Archive,
        stats: &WarmStatsByProcess,
    ) -> Option<Arc<SlotManager>> {
        match self {
            Self::Llama(server) => server.start_warm_return(process, upstream, archive, stats),
            Self::Command(_) => None,
        }
    }
}
