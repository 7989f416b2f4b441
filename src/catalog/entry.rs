//! One section, with the engine that runs it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::files::Files;
use crate::backend::llama::binary::Engine;
use crate::backend::llama::invocation::Invocation;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::base::redact;
use crate::config::Section;
use crate::config::server::ServerKind;
use crate::llama::options::Options;
use crate::models::paths;

/// One model of the catalog: its section and its engine.
#[derive(Clone, Debug)]
pub struct Entry {
    pub section: Section,
    pub engine: Arc<Engine>,
    /// Whether its own engine has not answered in time. The section's error is then retryable.
    pub is_engine_unresponsive: bool,
    /// The preset's path, for messages and for the files beside it.
    pub preset: Arc<PathBuf>,
    /// Why the file's newer version of the section is not in use.
    pub stale: Option<Error>,
}

impl Entry {
    /// What answers its requests. Only llama-server's entry has a real engine, options and files.
    pub fn kind(&self) -> ServerKind {
        self.section.policy.kind()
    }

    /// Fails unless llama-server runs it. `purpose` says what needs that, such as "tuned".
    pub fn require_llama(&self, purpose: &str) -> Result<(), Error> {
        let (what, next_step) = match self.kind() {
            ServerKind::Llama => return Ok(()),
            ServerKind::Command => {
                ("runs its own gateway.command", "name a section that has a `model`")
            }
            ServerKind::Peer => ("is a peer", "do that on the machine that runs it"),
        };
        let cause = format!("{what}, and only llama-server's sections can be {purpose}");
        Err(Error::permanent(cause, next_step).about_model(&self.section.id))
    }

    /// A command's words, or else llama-server's options, with their secrets hidden.
    pub fn shown_args(&self) -> Vec<String> {
        match &self.section.policy.server.command {
            Some(command) => command.shown_words(),
            None if self.kind() == ServerKind::Peer => Vec::new(),
            None => redact::hide_in_arguments(&self.section.options.args()),
        }
    }

    /// The process that is started from this entry.
    pub fn process_key(&self) -> ProcessKey {
        self.section.id.own_process()
    }

    /// The command to run. It looks at the disk, for a file that has appeared beside the preset
    /// since.
    pub fn invocation(&self) -> Invocation {
        let mut options = self.section.options.clone();
        paths::resolve(&mut options, &self.preset);
        self.invocation_with(options)
    }

    /// The options as the child will see them, inherited ones included. It touches no file.
    pub fn effective_options(&self) -> Options {
        self.invocation_with(self.section.options.clone()).effective_options()
    }

    /// The name that the child puts in its replies, which is not always the section's.
    pub fn engine_alias(&self) -> String {
        self.invocation_with(Options::default()).reported_name(&self.section.id)
    }

    fn invocation_with(&self, options: Options) -> Invocation {
        let variables = self
            .section
            .policy
            .variables
            .iter()
            .map(|(name, text)| (name.clone(), paths::with_home(text)));
        Invocation { engine: self.engine.clone(), options, variables: variables.collect() }
    }

    /// The files whose arrival or completion could repair the section.
    pub fn files_to_watch(&self) -> Vec<PathBuf> {
        let engine = self.section.policy.engine.as_deref();
        let written = paths::inputs(&self.section.options).chain(engine).chain(self.programs());
        written.flat_map(|path| paths::places(path, &self.preset)).collect()
    }

    /// The programs of its commands, as they are written.
    fn programs(&self) -> impl Iterator<Item = &str> {
        let server = &self.section.policy.server;
        server.command.iter().chain(&server.stop).map(|command| command.program.as_str())
    }

    /// The files and repositories that it reads.
    fn inputs(&self) -> BTreeSet<&str> {
        let options = &self.section.options;
        let repos = ["hf-repo", "hf-repo-draft"].into_iter().filter_map(|key| options.text(key));
        paths::inputs(options).chain(repos).chain(self.programs()).collect()
    }

    /// The lane of `blocking::run` for calls to its files. Sections share it only if they would all
    /// hang together.
    pub fn lane(&self) -> String {
        format!("files {:?} {:?}", self.engine.path, self.inputs())
    }

    /// The error for a call to its files that has timed out.
    pub fn files_timeout_error(&self) -> Error {
        let inputs = Vec::from_iter(self.inputs()).join(", ");
        Error::retryable(
            format!("its files do not answer ({inputs})"),
            "check the disk or mount that holds them",
        )
    }

    /// Whether a process started for `other` would do for this too.
    pub fn runs_like(&self, other: &Self) -> bool {
        let process = |entry: &Self| {
            let mut options = entry.section.options.clone();
            options.remove("tags");
            let is_usable = entry.section.error.is_none();
            (
                entry.engine.path.clone(),
                entry.engine.config.options.args(),
                options.args(),
                entry.section.policy.variables.clone(),
                entry.section.policy.server.clone(),
                is_usable,
            )
        };
        process(self) == process(other)
    }

    /// Whether it has the same process and the same policy as `other`.
    pub fn is_like(&self, other: &Self) -> bool {
        self.runs_like(other) && self.section.policy == other.section.policy
    }

    /// Fails with the first error in the section or in its `files`.
    pub fn check(&self, files: &Files) -> Result<(), Error> {
        match self.section.error.as_ref().or(files.error()) {
            Some(problem) => Err(self.error(problem)),
            None => Ok(()),
        }
    }

    /// Turns a problem of this section into the error of a request for it.
    pub fn error(&self, problem: &Diagnostic) -> Error {
        let cause = problem.located(&self.preset.display().to_string());
        if self.is_engine_unresponsive {
            return Error::retryable(cause, &problem.hint);
        }
        Error::permanent(cause, &problem.hint)
    }
}
