//! Starting a child.

use std::io;
use std::marker::PhantomData;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tracing::debug;

use super::child::{Report, Supervisor};
use super::process::ProcessGroup;
use super::sockets::SocketFolder;
use super::upstream::{Address, Upstream};
use super::{Engine, cannot_run};
use crate::fault::Fault;
use crate::preset::Section;
use crate::units::InstanceId;

/// Not `Send`, and so never on a pool's thread: a child dies with the thread that spawned it.
pub struct Launcher {
    sockets: SocketFolder,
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
        Ok(Self { sockets, _stays_on_its_thread: PhantomData })
    }

    pub fn launch(
        &self,
        instance: InstanceId,
        engine: &Engine,
        section: &Section,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Child, Fault> {
        let failed = |error| cannot_run(&engine.path.display().to_string(), &error);
        let address = self.address(instance, engine).map_err(failed)?;
        let mut command = engine.command(&section.options);
        command.arg("--alias").arg(&*section.id).arg("--host");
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
        let supervisor = Supervisor {
            model: section.id.clone(),
            load_timeout: section.policy.load_timeout,
            upstream,
            ended,
            report: Box::new(report),
        };
        tokio::spawn(supervisor.run(process, output, stop_order));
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
