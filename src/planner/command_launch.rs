//! The checks before a command's load, and its plan.

use std::sync::Arc;

use url::Url;

use super::command_memory::CommandMemory;
use super::expectation::Expectation;
use super::plan::{Plan, Work, bare_profile, launch_of};
use crate::backend::Backend;
use crate::backend::command::server::CommandServer;
use crate::base::devices::{Claim, Need};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::catalog::entry::Entry;
use crate::config::server::ServerSettings;
use crate::platform::sockets;
use crate::schedule::messages::ModelProfile;
use crate::state::stamp::{Stamp, fingerprint};
use crate::state::store::Store;

/// A command that is ready to be run.
pub struct CheckedCommand {
    server: CommandServer,
    /// A fingerprint of its settings and its program's file.
    revision: u64,
}

impl CheckedCommand {
    /// Finds the programs of a section that has a `gateway.command`, and chooses its port.
    pub async fn of(entry: &Arc<Entry>, store: &Store) -> Result<Self, Error> {
        if let Some(problem) = &entry.section.error {
            return Err(entry.error(problem));
        }
        let (owned, store) = (entry.clone(), store.clone());
        let checked = blocking::run(entry.lane(), DISK_TIMEOUT, move || Self::find(&owned, &store));
        checked.await.ok_or_else(|| entry.files_timeout_error())?
    }

    fn find(entry: &Entry, store: &Store) -> Result<Self, Error> {
        let policy = &entry.section.policy;
        let Some(start) = entry.find_command().map_err(|problem| entry.error(&problem))? else {
            return Err(Error::permanent("it is a peer", "load it where it runs"));
        };
        let url = choose_url(&policy.server)?;
        let port = url.port_or_known_default().unwrap_or_default();
        let stop = entry.stop_command(port, store).map_err(|problem| entry.error(&problem))?;
        let written = (format!("{:?}", policy.server), &policy.variables);
        let revision = fingerprint(&(Stamp::of(&start.program), written));
        Ok(Self { server: CommandServer::new(start, stop, url, &policy.server), revision })
    }

    /// Plans the load, with what is known of its `memory`.
    pub fn plan(self, entry: &Entry, memory: CommandMemory) -> Result<Plan, Error> {
        let profile = ModelProfile {
            claim: memory.claim()?.into_iter().chain(self.exclusive_claims()).collect(),
            known_peaks: memory.peaks(),
            allocates_on_demand: true,
            ..bare_profile(entry, self.revision)
        };
        let launch = launch_of(entry, Backend::Command(self.server));
        Ok(Plan {
            profile,
            work: Work::Server(Box::new(launch)),
            files: Vec::new(),
            expectation: Expectation { gpus: memory.usage(), ..Expectation::default() },
            inputs: None,
            command_memory: Some(memory),
        })
    }

    /// Its claims on what only one server can have at a time: a fixed port, and a `gateway.stop`
    /// that cannot tell two servers apart. To the scheduler each is a pool of unknown size, so
    /// sections that have one in common take turns.
    fn exclusive_claims(&self) -> Claim {
        let server = &self.server;
        let host = if server.url.is_loopback() { "localhost" } else { server.url.host() };
        let port = server.has_fixed_port.then(|| format!("port {host}:{}", server.port));
        let record = server.stop.as_ref().map(|stop| &stop.record);
        let record = record.filter(|record| record.port.is_none() && !record.needs_pid);
        let pools = port.into_iter().chain(record.map(|record| format!("stop {:x}", record.stop)));
        pools.map(|pool| (pool.into(), Need::estimated(Size(1)))).collect()
    }
}

/// Where the server is to listen: at its fixed URL, or else on a port that is free now.
fn choose_url(settings: &ServerSettings) -> Result<Url, Error> {
    if let Some(url) = settings.fixed_url() {
        return Ok(url.clone());
    }
    let no_port = |reason: String| {
        let next_step = "try again, or give it a fixed port in gateway.url";
        Error::retryable(format!("there is no port for it: {reason}"), next_step)
    };
    let port = sockets::free_port().map_err(|error| no_port(error.to_string()))?;
    match &settings.url {
        Some(url) => Ok(url.with_port(port)),
        None => Url::parse(&format!("http://127.0.0.1:{port}"))
            .map_err(|error| no_port(error.to_string())),
    }
}
