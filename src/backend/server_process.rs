//! The processes of one server, and the way to end them: signals, after any `gateway.stop`.

use std::io;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::Backend;
use super::command::port;
use super::command::server::CommandServer;
use super::command::stop::{StopCommand, StopGuard};
use super::failure::cannot_run;
use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::platform::process::{OutputPipe, ProcessGroup};

/// How often the port is tried of a server whose launcher has exited.
const DETACHED_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a process gets to follow its stop command, before it is sent a signal too.
const FOLLOWING_TIME: Duration = Duration::from_secs(1);

/// A running server. Dropping it kills its processes.
pub struct ServerProcess<'a> {
    name: &'a ProcessKey,
    group: ProcessGroup,
    /// `None` without a `gateway.stop`.
    stopping: Option<Stopping<'a>>,
}

/// What a server with a `gateway.stop` has besides its processes.
struct Stopping<'a> {
    server: &'a CommandServer,
    stop: &'a StopCommand,
    guard: StopGuard,
}

impl<'a> ServerProcess<'a> {
    /// Runs `command`, which is that of `backend`.
    pub async fn start(
        name: &'a ProcessKey,
        backend: &'a Backend,
        command: Command,
    ) -> Result<(Self, OutputPipe), Error> {
        let mut stopping = None;
        if let Some(server) = backend.as_command() {
            if server.has_fixed_port {
                port::check_free(&server.url).await.map_err(|error| error.about_model(name))?;
            }
            if let Some(stop) = &server.stop {
                let guard = StopGuard::new(stop).await;
                stopping = Some(Stopping { server, stop, guard });
            }
        }
        let (group, output) = match ProcessGroup::spawn(command).await {
            Ok(started) => started,
            Err(error) => {
                if let Some(stopping) = stopping {
                    stopping.guard.disarm().await;
                }
                return Err(cannot_run(&backend.program().display().to_string(), &error));
            }
        };
        if let Some(Stopping { server, stop, guard }) = &mut stopping {
            guard.add_guardian(stop, server.port, group.id()).await;
        }
        Ok((Self { name, group, stopping }, output))
    }

    /// The id of the process that was started, which is also that of its group.
    pub fn id(&self) -> u32 {
        self.group.id()
    }

    /// Waits for the server to end by itself. With a `gateway.stop`, a command that exits with
    /// success may have been only its launcher. The server then lasts as long as its port.
    pub async fn until_ended(&mut self, is_ready: &AtomicBool) -> io::Result<ExitStatus> {
        let status = self.group.wait().await?;
        let Some(stopping) = self.stopping.as_ref().filter(|_| status.success()) else {
            return Ok(status);
        };
        if !is_ready.load(Ordering::Relaxed) {
            info!("the command of {} has exited, and its server is waited for", self.name);
        }
        while !is_ready.load(Ordering::Relaxed) || !port::is_closed(&stopping.server.url).await {
            sleep(DETACHED_POLL_INTERVAL).await;
        }
        Ok(status)
    }

    /// Ends whatever is left of the server, and returns how its process has exited. What is asked
    /// to end by a signal is killed after `grace`.
    pub async fn stop(&mut self, grace: Duration, was_ready: bool) -> io::Result<ExitStatus> {
        let Some(Stopping { server, stop, guard }) = self.stopping.take() else {
            return self.group.stop(grace).await;
        };
        // The load may have failed just because another gateway has the container.
        if !was_ready && guard.is_shared(stop).await {
            guard.disarm().await;
            return self.group.stop(grace).await;
        }
        let start = Instant::now();
        if stop.run(self.name, server.port, Some(self.id())).await {
            let _ = timeout(FOLLOWING_TIME, self.group.wait()).await;
        }
        let left = grace.saturating_sub(start.elapsed()).max(FOLLOWING_TIME);
        let status = self.group.stop(left.min(grace)).await;
        let time_left = stop.time_allowed().saturating_sub(start.elapsed());
        if !self.has_freed_port(server, time_left.max(FOLLOWING_TIME)).await {
            let (name, address) = (self.name, server.url.authority());
            warn!("'{name}' still listens on {address} after its gateway.stop; stop it yourself");
        }
        guard.disarm().await;
        status
    }

    /// Waits for the port to close. After `limit`, what a launcher has left in its group is killed.
    async fn has_freed_port(&mut self, server: &CommandServer, limit: Duration) -> bool {
        if timeout(limit, port::until_free(&server.url)).await.is_ok() {
            return true;
        }
        let _ = self.group.stop(Duration::ZERO).await;
        timeout(FOLLOWING_TIME, port::until_free(&server.url)).await.is_ok()
    }
}
