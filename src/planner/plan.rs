//! The plan of one load or download, which is what the preflight finds.

use std::path::PathBuf;

use super::command_memory::CommandMemory;
use super::download_plan::SectionDownload;
use super::expectation::Expectation;
use super::load_inputs::LoadInputs;
use crate::backend::Backend;
use crate::backend::command::port;
use crate::backend::launcher::Launch;
use crate::backend::supervisor::Timeouts;
use crate::base::error::Error;
use crate::catalog::entry::Entry;
use crate::schedule::messages::{ModelProfile, TurnPolicy};

/// What the scheduler needs to admit a model, and the gateway to start it.
pub struct Plan {
    pub profile: ModelProfile,
    pub work: Work,
    /// The GGUF files on this machine that it opens.
    pub files: Vec<PathBuf>,
    pub expectation: Expectation,
    /// What to read ahead while the load waits. `None` for nothing.
    pub inputs: Option<LoadInputs>,
    /// What is known of a command's memory. `None` for llama-server.
    pub command_memory: Option<CommandMemory>,
}

impl Plan {
    /// Fails if it is a command whose fixed port another program has, so that nothing is evicted for
    /// it. `own_ports` are those of the commands that run, which would make way.
    pub async fn check_port(&self, own_ports: &[u16]) -> Result<(), Error> {
        if let Work::Server(launch) = &self.work
            && let Some(server) = launch.backend.as_command()
            && server.has_fixed_port
            && !own_ports.contains(&server.port)
        {
            port::check_free(&server.url)
                .await
                .map_err(|error| error.about_model(&launch.process))?;
        }
        Ok(())
    }
}

/// What an instance does.
pub enum Work {
    /// It runs a server.
    Server(Box<Launch>),
    /// It fetches the section's files from the hub, without any process.
    Download(Box<SectionDownload>),
}

/// The launch of `backend` under a section's name and timeouts.
pub fn launch_of(entry: &Entry, backend: Backend) -> Launch {
    let policy = &entry.section.policy;
    let timeouts = Timeouts { load: policy.load_timeout, stall: policy.stall_timeout };
    Launch { process: entry.section.id.own_process(), backend, timeouts }
}

/// A section's profile, without any claim on memory.
pub fn bare_profile(entry: &Entry, revision: u64) -> ModelProfile {
    let policy = &entry.section.policy;
    ModelProfile {
        pin: policy.pin,
        ttl: policy.ttl,
        turns: TurnPolicy { hold: policy.hold, patience: policy.patience },
        revision,
        ..ModelProfile::default()
    }
}
