//! Starting a child: giving it an address, and a task that supervises it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::{oneshot, watch};
use tracing::debug;

use super::Backend;
use super::failure::cannot_run;
use super::recent_output::RecentOutput;
use super::report::Report;
use super::supervisor::{Supervisor, Timeouts, WantsProgress};
use super::upstream::{Address, Upstream};
use crate::base::error::Error;
use crate::base::ids::{InstanceId, ProcessKey};
use crate::base::redact;
use crate::base::units::Size;
use crate::platform::sockets::{self, Sockets};
use crate::state::running_gateways::random_key;

/// All that is needed to start one child.
#[derive(Debug)]
pub struct Launch {
    pub process: ProcessKey,
    pub backend: Backend,
    pub timeouts: Timeouts,
}

/// Starts children, and holds what they all share.
pub struct Launcher {
    pub sockets: Sockets,
    pub recent_output: RecentOutput,
    /// Says whether anybody wants the progress of loads. At first nobody does.
    pub wants_progress: WantsProgress,
    /// What was in use of all cards at their latest reading.
    pub vram_in_use: watch::Sender<Size>,
}

/// The owner's handle on a running child. Dropping it kills the child.
pub struct Child {
    pub upstream: Upstream,
    pub backend: Arc<Backend>,
    stop: Option<oneshot::Sender<Duration>>,
}

impl Child {
    /// Asks the child to end, and kills it after `grace`.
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
        Ok(Self {
            sockets,
            recent_output: RecentOutput::default(),
            wants_progress: Arc::new(|| false),
            vram_in_use: watch::Sender::default(),
        })
    }

    /// Starts a child, and returns at once. Whether its program could be run comes as a report.
    pub fn launch(
        &self,
        instance: InstanceId,
        launch: Launch,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Child, Error> {
        let Launch { process, backend, timeouts } = launch;
        let cannot_start = |error| cannot_run(&backend.program().display().to_string(), &error);
        let address = self.address(instance, &backend).map_err(cannot_start)?;
        let needs_key = sockets::NEEDS_KEYS && backend.as_command().is_none();
        let own_key = needs_key.then(random_key).transpose().map_err(cannot_start)?;
        let command = backend.command(&process, &address, own_key.as_deref());
        debug!("running {:?}", shown_args(&command));

        let (ended, ending) = watch::channel(None);
        let key = own_key.as_deref().or(backend.api_key());
        let upstream = Upstream::new(address, key, ending).with_quiet_time(backend.quiet_time());
        let backend = Arc::new(backend);
        let supervisor = Supervisor {
            process,
            backend: backend.clone(),
            timeouts,
            upstream: upstream.clone(),
            recent_output: self.recent_output.clone(),
            wants_progress: self.wants_progress.clone(),
            vram_in_use: self.vram_in_use.subscribe(),
            ended,
            report: Box::new(report),
        };
        let (stop, stop_order) = oneshot::channel();
        tokio::spawn(supervisor.run(command, stop_order));
        Ok(Child { upstream, backend, stop: Some(stop) })
    }

    fn address(&self, instance: InstanceId, backend: &Backend) -> io::Result<Address> {
        if let Some(server) = backend.as_command() {
            return Ok(server.address());
        }
        if backend.supports_unix_socket()
            && let Some(path) = self.sockets.path_for(instance)
        {
            return Ok(Address::Socket(path));
        }
        sockets::free_port().map(Address::Loopback)
    }
}

fn shown_args(command: &Command) -> Vec<String> {
    let args = command.as_std().get_args().map(|word| word.to_string_lossy().into_owned());
    redact::hide_in_arguments(&Vec::from_iter(args))
}
