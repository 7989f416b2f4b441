//! Starting a child.

use std::io;
use std::marker::PhantomData;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tracing::debug;

use super::child::{Audience, Report, Supervisor};
use super::invocation::alias_for;
use super::process::ProcessGroup;
use super::query::cannot_run;
use super::sockets::SocketFolder;
use super::upstream::{Address, Upstream};
use super::{Engine, Invocation, Transcript};
use crate::fault::Fault;
use crate::units::{InstanceId, ModelId};

#[derive(Debug)]
pub struct Launch {
    pub model: ModelId,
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

/// Not `Send`, and so never on a pool's thread: a child dies with the thread that spawned it.
pub struct Launcher {
    sockets: SocketFolder,
    pub transcript: Transcript,
    _stays_on_its_thread: PhantomData<*const ()>,
}

/// The owner's end of a running child. Dropping it kills the child.
pub struct Child {
    /// Also the id of its process group.
    pub pid: u32,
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
    pub fn new() -> Result<Self, Fault> {
        let sockets = SocketFolder::create().map_err(|error| {
            let cause = format!("cannot make a folder for the engines' sockets: {error}");
            Fault::lasting(cause, "set TMPDIR to a short path that you can write to")
        })?;
        Ok(Self { sockets, transcript: Transcript::default(), _stays_on_its_thread: PhantomData })
    }

    pub fn launch(
        &mut self,
        instance: InstanceId,
        launch: Launch,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Child, Fault> {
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
        let (process, output) = ProcessGroup::spawn(command).map_err(failed)?;

        let (ended, ending) = watch::channel(None);
        let (stop, stop_order) = oneshot::channel();
        let upstream = Upstream::new(address, ending);
        let child = Child { pid: process.id(), upstream: upstream.clone(), stop: Some(stop) };
        let token = invocation.options.text("hf-token").map(str::to_owned);
        let secret = token.or(invocation.variable("HF_TOKEN")).filter(|it| !it.is_empty());
        let audience =
            Audience { model: model.clone(), transcript: self.transcript.clone(), secret };
        let supervisor = Supervisor {
            model,
            load_timeout,
            stall_timeout,
            download,
            upstream,
            ended,
            report: Box::new(report),
        };
        tokio::spawn(supervisor.run(process, output, audience, stop_order));
        Ok(child)
    }

    fn address(&mut self, instance: InstanceId, engine: &Engine) -> io::Result<Address> {
        let host = engine.flags.find("host");
        if host.is_some_and(|host| host.flag.description.contains(".sock")) {
            return self.sockets.path_for(instance).map(Address::Socket);
        }
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        Ok(Address::Loopback(free.local_addr()?.port()))
    }
}
