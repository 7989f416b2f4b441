//! The checks before a load: all that can be known of a section before anything is evicted for it.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::info;

use super::command_launch::CheckedCommand;
use super::command_memory::CommandMemory;
use super::download_plan::{HubLookup, MissingFiles, SectionDownload};
use super::expectation::Expectation;
use super::forecast::{Forecast, Forecasts};
use super::load_inputs::LoadInputs;
use super::sizing::{MemoryPlanner, SizedModel};
use super::too_large::memory_warnings;
use super::warm_setup;
use crate::backend::Backend;
use crate::backend::command::port;
use crate::backend::launcher::Launch;
use crate::backend::llama::binary;
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::server::LlamaServer;
use crate::backend::llama::warm::archive::Archive;
use crate::backend::supervisor::Timeouts;
use crate::base::devices::{Available, CardReading, Claim, Device, RamClaim};
use crate::base::error::{Error, Subject};
use crate::base::ids::{ModelName, ProcessKey};
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT, STATE_TIMEOUT};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::{self, Files, HeaderCache};
use crate::config::server::ServerKind;
use crate::schedule::messages::{ModelProfile, TurnPolicy};
use crate::state::store::Store;

/// After this long, an engine that listed no GPU is asked again before a load.
const EMPTY_LISTING_LIFE: Duration = Duration::from_secs(30);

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

/// A section's files, as they last passed the checks. While nothing has changed, a swap needs
/// neither the headers nor a dry run again.
#[derive(Clone, Debug)]
struct CheckedFiles {
    /// A fingerprint of the files and options.
    revision: u64,
    files: Arc<Files>,
    missing: MissingFiles,
    /// The engine has run its own download, whose files only it can find.
    is_downloaded: bool,
}

impl CheckedFiles {
    fn paths(&self) -> Vec<PathBuf> {
        self.files.stamps.iter().map(|(path, _)| path.clone()).collect()
    }
}

/// A section that has passed its checks, and what it needs.
struct CheckedSection {
    entry: Arc<Entry>,
    invocation: Invocation,
    passed: CheckedFiles,
    sizing: SizedModel,
    claims: (Claim, RamClaim),
}

/// Checks and sizes sections, and caches what it has found.
pub struct Preflight {
    /// The planner, which is replaced when a card appears.
    planner: Mutex<Arc<MemoryPlanner>>,
    /// Where conversations are saved.
    pub archive: Archive,
    pub store: Store,
    hub: HubLookup,
    pub forecasts: Forecasts,
    checked_files: Mutex<HashMap<ProcessKey, CheckedFiles>>,
}

impl Preflight {
    pub fn new(planner: MemoryPlanner, archive: Archive, store: Store) -> Self {
        Self {
            planner: Mutex::new(Arc::new(planner)),
            archive,
            hub: HubLookup::new(store.clone()),
            store,
            forecasts: Forecasts::default(),
            checked_files: Mutex::default(),
        }
    }

    pub fn planner(&self) -> Arc<MemoryPlanner> {
        self.planner.lock().clone()
    }

    /// Takes on the cards that were not there at the start, as when the driver came up late.
    pub fn note_cards(&self, readings: &[CardReading]) {
        let mut planner = self.planner.lock();
        if let Some(machine) = planner.machine.with_new_cards(readings) {
            for card in machine.cards.iter().filter(|card| !planner.machine.cards.contains(card)) {
                info!("the driver now shows the {}, with {}", card.name, card.capacity);
            }
            *planner = Arc::new(MemoryPlanner::new(machine, planner.records.clone()));
        }
    }

    /// The GPUs of this machine, as the catalog's default engine lists them.
    pub async fn local_devices(&self, catalog: &Catalog) -> Vec<Device> {
        self.planner().machine.local_devices(&Invocation::bare(catalog.engine.clone())).await
    }

    /// What each section is expected to take.
    pub async fn forecasts(&self, catalog: &Catalog) -> HashMap<ModelName, Arc<Forecast>> {
        self.forecasts.of(catalog, &self.planner()).await
    }

    /// Checks a section, and plans its load or its download. `available` and `ram` are what can be
    /// had of the cards and of RAM.
    pub async fn inspect(
        &self,
        entry: &Arc<Entry>,
        available: &Available,
        ram: Option<Size>,
    ) -> Result<Plan, Error> {
        self.plan(entry, available, ram).await.map_err(|error| Error {
            subject: Some(Subject::Model(entry.section.id.to_string())),
            cause: format!("cannot load: {}", error.summary()),
            ..error
        })
    }

    /// Records that an engine has finished its own download, so that the next plan is a load.
    pub fn note_download(&self, process: &ProcessKey) {
        if let Some(files) = self.checked_files.lock().get_mut(process) {
            files.is_downloaded = true;
        }
    }

    async fn plan(
        &self,
        entry: &Arc<Entry>,
        available: &Available,
        ram: Option<Size>,
    ) -> Result<Plan, Error> {
        if entry.kind() != ServerKind::Llama {
            return self.plan_command(entry, available).await;
        }
        if entry.engine.is_assumed {
            // The section's own fault comes first: it may be the engine that it names.
            let fault = entry.section.error.as_ref().map(|problem| entry.error(problem));
            return Err(fault.unwrap_or_else(|| binary::not_found(&entry.engine.path)));
        }
        let planner = self.planner();
        planner.machine.forget_unreliable_listings(EMPTY_LISTING_LIFE);
        let opened = self.open_files(entry).await;
        self.forecasts.note_files(entry.process_key(), opened.is_ok());
        let (invocation, passed) = opened?;
        if let Some(found) = self.hub.find(&invocation, &passed.missing, passed.revision).await? {
            entry.check(&found.files)?;
            let mut sized = invocation.clone();
            size(entry, &mut sized, &found.files, &planner, available).await?;
            sized.dry_run().await?;
            let download = SectionDownload::new(found, invocation).await?;
            return Ok(plan_download(entry, &passed, Work::Download(Box::new(download))));
        }
        let checked = self.check(entry, invocation, passed, &planner, available).await?;
        if checked.passed.files.awaits_download && !checked.passed.is_downloaded {
            return Ok(checked.plan_engine_download());
        }
        let folder = self.folder_for_conversations().await;
        let owned_planner = planner.clone();
        let plan = blocking::compute(move || checked.plan_load(&owned_planner, ram, folder)).await;
        if plan.expectation.lacks_gpu && !planner.machine.cards.is_empty() {
            planner.machine.forget_unreliable_listings(Duration::ZERO);
        }
        Ok(plan)
    }

    async fn plan_command(&self, entry: &Arc<Entry>, available: &Available) -> Result<Plan, Error> {
        let checked = CheckedCommand::of(entry, &self.store).await;
        self.forecasts.note_files(entry.process_key(), checked.is_ok());
        let checked = checked?;
        let memory = CommandMemory::of(entry, &self.planner(), available).await;
        let profile = ModelProfile {
            claim: memory.claim()?.into_iter().chain(checked.exclusive_claims()).collect(),
            known_peaks: memory.peaks(),
            allocates_on_demand: true,
            ..bare_profile(entry, checked.revision)
        };
        let launch = launch_of(entry, Backend::Command(checked.server));
        Ok(Plan {
            profile,
            work: Work::Server(Box::new(launch)),
            files: Vec::new(),
            expectation: Expectation { gpus: memory.usage(), ..Expectation::default() },
            inputs: None,
            command_memory: Some(memory),
        })
    }

    /// Reads a section's files on another thread.
    async fn open_files(&self, entry: &Arc<Entry>) -> Result<(Invocation, CheckedFiles), Error> {
        if let Some(problem) = &entry.section.error {
            return Err(entry.error(problem));
        }
        let cached = self.checked_files.lock().get(&entry.process_key()).cloned();
        let owned_entry = entry.clone();
        let opened =
            blocking::run(entry.lane(), DISK_TIMEOUT, move || open(&owned_entry, cached)).await;
        opened.ok_or_else(|| entry.files_timeout_error())?
    }

    /// Sizes a section, and has the engine check its options unless it has done so before.
    async fn check(
        &self,
        entry: &Arc<Entry>,
        mut invocation: Invocation,
        passed: CheckedFiles,
        planner: &Arc<MemoryPlanner>,
        available: &Available,
    ) -> Result<CheckedSection, Error> {
        let (sizing, claims) =
            size(entry, &mut invocation, &passed.files, planner, available).await?;
        let process = entry.process_key();
        let cached_revision = self.checked_files.lock().get(&process).map(|cached| cached.revision);
        if cached_revision != Some(passed.revision) {
            if sizing.history.accepted != Some(passed.revision) {
                invocation.dry_run().await?;
                planner
                    .records
                    .update(sizing.key, |history| history.accepted = Some(passed.revision));
            }
            self.checked_files.lock().insert(process, passed.clone());
        }
        Ok(CheckedSection { entry: entry.clone(), invocation, passed, sizing, claims })
    }

    async fn folder_for_conversations(&self) -> io::Result<PathBuf> {
        let archive = self.archive.clone();
        let folder = blocking::run("warm folder", STATE_TIMEOUT, move || archive.folder()).await;
        folder.unwrap_or_else(|| Err(io::Error::other("it does not answer")))
    }
}

/// Reads the section's files, unless they are as they were when they last passed.
fn open(entry: &Entry, cached: Option<CheckedFiles>) -> Result<(Invocation, CheckedFiles), Error> {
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
async fn size(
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

/// A section's profile, without any claim on memory.
fn bare_profile(entry: &Entry, revision: u64) -> ModelProfile {
    let policy = &entry.section.policy;
    ModelProfile {
        pin: policy.pin,
        ttl: policy.ttl,
        turns: TurnPolicy { hold: policy.hold, patience: policy.patience },
        revision,
        ..ModelProfile::default()
    }
}

/// The plan of `work` that only downloads, and so claims nothing.
fn plan_download(entry: &Entry, passed: &CheckedFiles, work: Work) -> Plan {
    Plan {
        profile: ModelProfile { only_downloads: true, ..bare_profile(entry, passed.revision) },
        work,
        files: passed.paths(),
        expectation: Expectation::default(),
        inputs: None,
        command_memory: None,
    }
}

impl CheckedSection {
    /// Plans a run of the engine that only fetches what is not on the hub, such as a `model-url`.
    fn plan_engine_download(&self) -> Plan {
        let server = LlamaServer::for_download(self.invocation.clone());
        let launch = launch_of(&self.entry, Backend::Llama(server));
        plan_download(&self.entry, &self.passed, Work::Server(Box::new(launch)))
    }

    /// Plans the load. `folder` is where conversations are saved.
    fn plan_load(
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
