//! Starting a child.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tracing::debug;

use super::llama::binary::Engine;
use super::llama::invocation::{Invocation, alias_for};
use super::llama::query::cannot_run;
use super::output::OutputReader;
use super::recent_output::RecentOutput;
use super::supervisor::{Report, Supervisor};
use super::upstream::{Address, Upstream};
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ProcessKey};
use crate::platform::sockets::Sockets;

#[derive(Debug)]
pub struct Launch {
    pub model: ProcessKey,
    pub invocation: Invocation,
    pub load_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    /// `Some` for a child that only downloads.
    pub download: Option<Download>,
}

#[derive(Debug)]
pub struct Download {
    /// While this grows, the download is making progress.
    pub folder: Option<PathBuf>,
}

/// Starts children, and holds what they all share.
pub struct Launcher {
    pub sockets: Sockets,
    pub recent_output: RecentOutput,
}

/// The owner's end of a running child. Dropping it kills the child.
pub struct Child {
    pub upstream: Upstream,
    stop: Option<oneshot::Sender<Duration>>,
}

impl Child {
    /// SIGTERM, and SIGKILL after `grace`.
    pub fn stop(&mut self, grace: Duration) {
        if let Some(stop) = self.stop.take() {
            let _ = stop.send(grace);
        }
    }
}

impl Launcher {
    pub fn new() -> Result<Self, Error> {
        let sockets = Sockets::create().map_err(|error| {
            let cause = format!("cannot make a folder for the engines' sockets: {error}");
            Error::permanent(cause, "set TMPDIR to a short path that you can write to")
        })?;
        Ok(Self { sockets, recent_output: RecentOutput::default() })
    }

    /// Returns at once. Whether the program could be started comes as a report.
    pub fn launch(
        &mut self,
        instance: InstanceId,
        launch: Launch,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Child, Error> {
        let Launch { model, invocation, load_timeout, stall_timeout, download } = launch;
        let engine = &invocation.engine;
        let failed = |error| cannot_run(&engine.path.display().to_string(), &error);
        let address = self.address(instance, engine).map_err(failed)?;
        let mut command = invocation.command();
        command.arg("--alias").arg(alias_for(&model)).arg("--host");
        match &address {
            Address::Socket(path) => command.arg(path),
            Address::Loopback(port) => command.args(["127.0.0.1", "--port", &port.to_string()]),
        };
        debug!("running {:?}", command.as_std().get_args().collect::<Vec<_>>());

        let (ended, ending) = watch::channel(None);
        let (stop, stop_order) = oneshot::channel();
        let api_key = engine.config.api_keys.first().map(String::as_str);
        let upstream = Upstream::new(address, api_key, ending);
        let child = Child { upstream: upstream.clone(), stop: Some(stop) };
        let options = invocation.effective_options();
        let token = options.text("hf-token").map(str::to_owned);
        let secret = token.or(invocation.variable("HF_TOKEN")).filter(|it| !it.is_empty());
        let reader = OutputReader {
            model: model.clone(),
            recent_output: self.recent_output.clone(),
            secret,
        };
        let supervisor = Supervisor {
            model,
            load_timeout,
            stall_timeout,
            download,
            may_sleep: options.integer("sleep-idle-seconds").is_some_and(|seconds| seconds > 0),
            upstream,
            ended,
            report: Box::new(report),
        };
        tokio::spawn(supervisor.run(command, reader, stop_order));
        Ok(child)
    }

    fn address(&self, instance: InstanceId, engine: &Engine) -> io::Result<Address> {
        let host = engine.flags.find("host");
        if host.is_some_and(|host| host.flag.description.contains(".sock")) {
            return Ok(Address::Socket(self.sockets.path_for(instance)));
        }
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        Ok(Address::Loopback(free.local_addr()?.port()))
    }
}
