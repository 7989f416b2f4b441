//! `gateway.stop`, and seeing to it that it runs.
//!
//! | The gateway | Who runs it |
//! |---|---|
//! | lives | the server's supervisor |
//! | is killed | a guardian process that has waited for that, where the system has one |
//! | is killed with its guardian | the next gateway, by a record in the state folder |

use std::time::Duration;

use tokio::time::timeout;
use tracing::{debug, warn};

use super::line::FoundCommand;
use super::log::CommandLog;
use crate::base::secret::hide_secrets;
use crate::blocking::{self, STATE_TIMEOUT};
use crate::platform::guardian::Guardian;
use crate::platform::process;
use crate::state::started_servers::{self, HeldRecord, StartedServer};
use crate::state::store::Store;

/// What the command gets beyond `stop-timeout`. `docker stop` itself waits as long as the default.
const EXTRA_TIME: Duration = Duration::from_secs(2);

/// A section's `gateway.stop`.
#[derive(Clone, Debug)]
pub struct StopCommand {
    pub command: FoundCommand,
    /// The section's `stop-timeout`.
    pub timeout: Duration,
    /// What is written down while its server runs.
    pub record: StartedServer,
    pub store: Store,
}

impl StopCommand {
    /// How long it may run.
    pub fn time_allowed(&self) -> Duration {
        self.timeout.saturating_add(EXTRA_TIME)
    }

    /// Runs it for the server of `model`, and returns whether it has succeeded. If not, the log says
    /// why. `port` and `pid` are that server's.
    pub async fn run(&self, model: &str, port: u16, pid: Option<u32>) -> bool {
        let running = process::output(self.command.command(port, pid));
        let failure = match timeout(self.time_allowed(), running).await {
            Ok(Ok(output)) if output.status.success() => return true,
            Ok(Ok(output)) => {
                let printed = [output.stdout, output.stderr].concat();
                let secrets = self.command.secrets();
                let mut log = CommandLog::default();
                for line in String::from_utf8_lossy(&printed).lines() {
                    log.push(&hide_secrets(line, &secrets));
                }
                format!("has failed ({}){}", output.status, log.ending())
            }
            Ok(Err(error)) => format!("cannot be run: {error}"),
            Err(_) => "has not ended within the section's stop-timeout".to_owned(),
        };
        warn!("the gateway.stop of '{model}' {failure}; see whether its server still runs");
        false
    }
}

/// A guard that makes a [`StopCommand`] run if the gateway does not live to do so. Dropping it without
/// [`Self::disarm`] counts as that.
pub struct StopGuard {
    record: Option<HeldRecord>,
    guardian: Option<Guardian>,
}

impl StopGuard {
    /// Writes the record. That comes before the server's start, so that no crash falls between.
    pub async fn new(stop: &StopCommand) -> Self {
        let (store, record) = (stop.store.clone(), stop.record.clone());
        let write = move || started_servers::hold(&store, &record);
        let written = blocking::run(started_servers::LANE, STATE_TIMEOUT, write).await;
        let written = written.map(|held| held.inspect_err(|error| debug!("no record: {error}")));
        Self { record: written.and_then(Result::ok), guardian: None }
    }

    /// Starts the guardian for the server's process `pid`.
    pub async fn add_guardian(&mut self, stop: &StopCommand, port: u16, pid: u32) {
        let record = self.record.as_ref().map(|held| (&held.lock, held.path.as_path()));
        let command = stop.command.command(port, Some(pid));
        let guardian = Guardian::start(command, stop.time_allowed(), record).await;
        self.guardian = guardian.inspect_err(|error| debug!("no guardian: {error}")).ok();
    }

    /// Whether the same command would stop the server of another gateway that lives.
    pub async fn is_shared(&self, stop: &StopCommand) -> bool {
        let (store, record) = (stop.store.clone(), stop.record.clone());
        let own = usize::from(self.record.is_some());
        let count = move || started_servers::count_held(&store, &record);
        let held = blocking::run(started_servers::LANE, STATE_TIMEOUT, count).await;
        held.is_some_and(|held| held > own)
    }

    /// Disarms it, now that there is no server left to stop.
    pub async fn disarm(self) {
        if let Some(guardian) = self.guardian {
            guardian.dismiss().await;
        }
        if let Some(record) = self.record {
            blocking::run(started_servers::LANE, STATE_TIMEOUT, move || record.remove()).await;
        }
    }
}
