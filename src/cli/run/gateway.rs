//! The gateway that `run` talks to: the one that is running, or one of its own.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::model::RunSection;
use crate::api::client::GatewayClient;
use crate::base::error::Error;
use crate::cli::args::SourceArgs;
use crate::cli::failure::cannot_start;
use crate::cli::output::remark;
use crate::cli::sources::{completed, running_gateway};
use crate::llama::options::Options;
use crate::platform::process::{OutputPipe, ProcessGroup};
use crate::platform::signals::StopSignals;
use crate::state::running_gateways;
use crate::state::store::Store;

const USUAL_PORT: u16 = 8080;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long its own gateway may take to finish other clients' answers and save conversations.
const STOP_TIMEOUT: Duration = Duration::from_secs(75);
/// How many of the last lines of its own gateway's log are kept, to say why that has not started.
const KEPT_LINES: usize = 4;

/// A gateway that serves the model of this run.
pub struct RunGateway {
    pub client: GatewayClient,
    /// The `warmbunk serve` of this run, which cannot outlive it. `None` if one was running already.
    own: Option<ProcessGroup>,
}

impl RunGateway {
    /// Finds the gateway that serves the section's preset, or starts one. `options` are those of this
    /// run that a request cannot carry, and so call for a gateway of its own.
    pub async fn open(
        source: &SourceArgs,
        port: Option<u16>,
        section: &RunSection,
        options: &Options,
    ) -> Result<Self, Error> {
        let source = SourceArgs { models_preset: section.preset.clone(), ..completed(source) };
        let engine_args = options.args();
        if let Some(record) = running_gateway(&source).filter(|_| engine_args.is_empty()) {
            let client = record.control.client();
            client.reload().await?;
            if client.status().await?.model(&section.name).is_some() {
                return Ok(Self { client, own: None });
            }
        }

        let store = Store::at(source.state_dir.clone());
        // Its own gateway can only be found through the state folder.
        store.root().map_err(|error| {
            Error::permanent(
                format!("cannot use the state folder: {error}"),
                "pass --state-dir DIR",
            )
        })?;
        let others = running_gateways::running(&store);
        if let Some(other) = others.first() {
            remark(&format!(
                "The gateway at {} has other settings, so this run starts its own. \
                 If memory is short, `warmbunk unload` frees it.",
                other.address
            ));
        }
        let is_theirs = |port: &u16| others.iter().any(|other| other.address.port() == *port);
        let port = choose_port(port.filter(|port| !is_theirs(port))).map_err(cannot_start)?;
        let (mut process, output) =
            ProcessGroup::spawn(serve_command(&source, port, &engine_args)?)
                .await
                .map_err(cannot_start)?;
        let log = tokio::spawn(last_lines(output));
        let client = tokio::select! {
            client = wait_until_it_serves(&store, port) => client,
            _ = process.wait() => return Err(failed_start(log).await),
        };
        Ok(Self { client, own: Some(process) })
    }

    /// Whether the gateway ends with this run.
    pub fn is_own(&self) -> bool {
        self.own.is_some()
    }

    /// Shuts its own gateway down. A signal cuts that short.
    pub async fn close(&mut self, signals: &mut StopSignals) {
        if let Some(own) = &mut self.own {
            tokio::select! {
                _ = own.stop(STOP_TIMEOUT) => {}
                _ = signals.next() => {}
            }
        }
    }
}

/// The port that is asked for, or else the usual one if that is free, or else any free one.
fn choose_port(asked: Option<u16>) -> std::io::Result<u16> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = match asked {
        Some(0) => bind(0)?,
        Some(port) => return Ok(port),
        None => bind(USUAL_PORT).or_else(|_| bind(0))?,
    };
    Ok(listener.local_addr()?.port())
}

fn serve_command(source: &SourceArgs, port: u16, engine_args: &[String]) -> Result<Command, Error> {
    let mut command = Command::new(std::env::current_exe().map_err(cannot_start)?);
    command.args(["serve", "--host", "127.0.0.1", "--port", &port.to_string()]);
    command.arg("--engine").arg(&source.engine).arg("--models-autoload");
    for (flag, path) in [
        ("--models-preset", &source.models_preset),
        ("--config", &source.config),
        ("--config-dir", &source.config_dir),
        ("--models-dir", &source.models_dir),
        ("--state-dir", &source.state_dir),
    ] {
        if let Some(path) = path {
            command.arg(flag).arg(path);
        }
    }
    command.args(engine_args);
    Ok(command)
}

async fn wait_until_it_serves(store: &Store, port: u16) -> GatewayClient {
    loop {
        let mut records = running_gateways::records(store).into_iter();
        if let Some(record) = records.find(|record| record.listens_on(None, Some(port))) {
            return record.control.client();
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Reads a log to its end, and returns its last lines.
async fn last_lines(output: OutputPipe) -> VecDeque<String> {
    let mut lines = BufReader::new(output).split(b'\n');
    let mut last = VecDeque::new();
    while let Ok(Some(line)) = lines.next_segment().await {
        if last.len() == KEPT_LINES {
            last.pop_front();
        }
        last.push_back(String::from_utf8_lossy(&line).into_owned());
    }
    last
}

/// Shows the end of the log of a gateway that has ended before it served.
async fn failed_start(log: JoinHandle<VecDeque<String>>) -> Error {
    for line in log.await.unwrap_or_default() {
        remark(&format!("  {line}"));
    }
    Error::permanent("the gateway does not start", "the lines above say why")
}
