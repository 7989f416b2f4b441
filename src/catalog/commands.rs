//! A section's `gateway.command` and `gateway.stop`, with their programs found.

use super::entry::Entry;
use crate::backend::command::line::FoundCommand;
use crate::backend::command::stop::StopCommand;
use crate::base::diagnostic::Diagnostic;
use crate::config::command::{PID, PORT};
use crate::state::stamp::fingerprint;
use crate::state::started_servers::StartedServer;
use crate::state::store::Store;

impl Entry {
    /// Finds the program of its `gateway.command`, if it has one. It blocks on the disk.
    pub fn find_command(&self) -> Result<Option<FoundCommand>, Diagnostic> {
        let policy = &self.section.policy;
        let find = |template| FoundCommand::find(template, &policy.variables, &self.preset);
        let found = policy.server.command.as_ref().map(find).transpose();
        found.map_err(|problem| problem.at(self.section.command_spans.command))
    }

    /// The same for the `gateway.stop` of a command.
    fn find_stop(&self) -> Result<Option<FoundCommand>, Diagnostic> {
        let policy = &self.section.policy;
        let find = |template| FoundCommand::find(template, &policy.variables, &self.preset);
        let found = policy.server.command.as_ref().and(policy.server.stop.as_ref()).map(find);
        found.transpose().map_err(|problem| problem.at(self.section.command_spans.stop))
    }

    /// The errors for the programs of its commands that are missing. It blocks on the disk.
    pub fn missing_programs(&self) -> Vec<Diagnostic> {
        [self.find_command(), self.find_stop()].into_iter().filter_map(Result::err).collect()
    }

    /// What is written down of its server at `port`. `None` unless that has a `gateway.stop`.
    pub fn server_record(&self, port: u16) -> Option<StartedServer> {
        let policy = &self.section.policy;
        let stop = policy.server.command.as_ref().and(policy.server.stop.as_ref())?;
        let uses = |placeholder| {
            stop.uses(placeholder)
                || policy.variables.values().any(|text| text.contains(placeholder))
        };
        Some(StartedServer {
            stop: fingerprint(&(&stop.text, &policy.variables)),
            port: uses(PORT).then_some(port),
            needs_pid: uses(PID),
        })
    }

    /// The command that stops its server at `port`, if it has one. It blocks on the disk.
    pub fn stop_command(
        &self,
        port: u16,
        store: &Store,
    ) -> Result<Option<StopCommand>, Diagnostic> {
        let timeout = self.section.policy.stop_timeout;
        let stop =
            |(command, record)| StopCommand { command, timeout, record, store: store.clone() };
        Ok(self.find_stop()?.zip(self.server_record(port)).map(stop))
    }
}
