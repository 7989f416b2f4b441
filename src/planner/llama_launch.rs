//! The checks before a llama-server's load, and its plan.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::download_plan::MissingFiles;
use super::expectation::Expectation;
use super::load_inputs::LoadInputs;
use super::plan::{Plan, Work, bare_profile, launch_of};
use super::sizing::{MemoryPlanner, SizedModel};
use super::too_large::memory_warnings;
use super::warm_setup;
use crate::backend::Backend;
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::server::LlamaServer;
use crate::base::devices::{Available, Claim, RamClaim};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::blocking;
use crate::catalog::entry::Entry;
use crate::catalog::files::{self, Files, HeaderCache};
use crate::schedule::messages::ModelProfile;

/// A section's files, as they last passed the checks. While nothing has changed, a swap needs
/// neither the headers nor a dry run again.
#[derive(Clone, Debug)]
pub struct CheckedFiles {
    /// A fingerprint of the files and options.
    pub revision: u64,
    pub files: Arc<Files>,
    pub missing: MissingFiles,
    /// The engine has run its own download, whose files only it can find.
    pub is_downloaded: bool,
}

impl CheckedFiles {
    fn paths(&self) -> Vec<PathBuf> {
        self.files.stamps.iter().map(|(path, _)| path.clone()).collect()
    }
}

/// Reads the section's files, unless they are as they were when they last passed.
pub fn open(
    entry: &Entry,
    cached: Option<CheckedFiles>,
) -> Result<(Invocation, CheckedFiles), Error> {
    let invocation = entry.invocation();
    let revision = files::revision(&invocation);
    if let Some(passed) = cached.filter(|passed| passed.revision == revision) {
        return Ok((invocation, passed));
    }
    let files = Arc::new(HeaderCache::default().open(&invocation));
    entry.check(&files)?;
    let missing = MissingFiles::of(&invocation);
    Ok((invocation, CheckedFiles { revision, files, missing, is_downloaded: false }))
}

/// Sizes a section by its `files`, and gives its claims. Fails if it can never fit.
pub async fn size(
    entry: &Entry,
    invocation: &mut Invocation,
    files: &Files,
    planner: &Arc<MemoryPlanner>,
    available: &Available,
) -> Result<(SizedModel, (Claim, RamClaim)), Error> {
    let sizing = planner.size(invocation, files, available).await?;
    let declared = entry.section.policy.vram;
    let planner = planner.clone();
    let (claims, sizing) =
        blocking::compute(move || (sizing.claims(&planner.machine, declared), sizing)).await;
    Ok((sizing, claims?))
}

/// The plan of `work` that only downloads, and so claims nothing.
pub fn plan_download(entry: &Entry, passed: &CheckedFiles, work: Work) -> Plan {
    Plan {
        profile: ModelProfile { only_downloads: true, ..bare_profile(entry, passed.revision) },
        work,
        files: passed.paths(),
        expectation: Expectation::default(),
        inputs: None,
        command_memory: None,
    }
}

/// A section that has passed its checks, and what it needs.
pub struct CheckedSection {
    pub entry: Arc<Entry>,
    pub invocation: Invocation,
    pub passed: CheckedFiles,
    pub sizing: SizedModel,
    pub claims: (Claim, RamClaim),
}

impl CheckedSection {
    /// Plans a run of the engine that only fetches what is not on the hub, such as a `model-url`.
    pub fn plan_engine_download(&self) -> Plan {
        let server = LlamaServer::for_download(self.invocation.clone());
        let launch = launch_of(&self.entry, Backend::Llama(server));
        plan_download(&self.entry, &self.passed, Work::Server(Box::new(launch)))
    }

    /// Plans the load. `folder` is where conversations are saved.
    pub fn plan_load(
        &self,
        planner: &MemoryPlanner,
        ram: Option<Size>,
        folder: io::Result<PathBuf>,
    ) -> Plan {
        let Self { sizing, passed, .. } = self;
        let policy = &self.entry.section.policy;
        let (claim, ram_claim) = self.claims.clone();
        let profile = ModelProfile {
            claim,
            ram: ram_claim,
            known_peaks: sizing.known_peaks(),
            free_at_last_oom: if policy.vram.is_none() {
                sizing.free_at_recent_oom()
            } else {
                None
            },
            ..bare_profile(&self.entry, passed.revision)
        };
        let warnings = sizing
            .estimator()
            .map(|estimator| memory_warnings(&estimator, &estimator.footprint(), ram));
        let expectation = Expectation::of(sizing, &planner.machine, warnings.unwrap_or_default());
        let mut invocation = self.invocation.clone();
        let warm_setup =
            warm_setup::prepare(&mut invocation, policy, &passed.files, sizing, folder);
        if !expectation.gpus.is_empty() {
            invocation.ask_for_buffer_sizes();
        }
        invocation.keep_off_the_hub();
        let warm_key = warm_setup.iter().flatten().next().map(|setup| setup.key);
        let inputs = if policy.reads_ahead {
            LoadInputs::of(&invocation.effective_options(), &passed.files, warm_key)
        } else {
            None
        };
        let server = LlamaServer::new(invocation).with_warm_setup(warm_setup);
        Plan {
            profile,
            work: Work::Server(Box::new(launch_of(&self.entry, Backend::Llama(server)))),
            files: passed.paths(),
            expectation,
            inputs,
            command_memory: None,
        }
    }
}
