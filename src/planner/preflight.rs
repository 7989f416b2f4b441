//! The checks before a load: all that can be known of a section before anything is evicted for it.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::info;

use super::expectation::Expectation;
use super::forecast::{Forecast, Forecasts};
use super::load_inputs::LoadInputs;
use super::sizing::{MemoryPlanner, SizedModel};
use super::too_large::memory_warnings;
use super::warm_setup;
use crate::backend::Backend;
use crate::backend::launcher::Launch;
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
use crate::schedule::messages::{ModelProfile, TurnPolicy};

/// After this long, an engine that listed no GPU is asked again before a load.
const EMPTY_LISTING_LIFE: Duration = Duration::from_secs(30);

/// What the scheduler needs to admit a model, and the launcher to start it.
#[derive(Debug)]
pub struct Plan {
    pub profile: ModelProfile,
    pub launch: Launch,
    pub expectation: Expectation,
    /// What to read ahead while the load waits. `None` for nothing.
    pub inputs: Option<LoadInputs>,
}

/// The launch of `backend` under a section's name and timeouts.
pub fn launch_of(entry: &Entry, backend: Backend) -> Launch {
    let policy = &entry.section.policy;
    let timeouts =
        Timeouts { load: policy.load_timeout, stall: policy.stall_timeout, download_folder: None };
    Launch { process: entry.section.id.own_process(), backend, timeouts }
}

/// A section's files, as they last passed the checks. While nothing has changed, a swap needs
/// neither the headers nor a dry run again.
#[derive(Clone, Debug)]
struct CheckedFiles {
    /// A fingerprint of the files and options.
    revision: u64,
    files: Arc<Files>,
    /// A download has run, and its files are not where they were expected.
    is_downloaded: bool,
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
    forecasts: Forecasts,
    /// What a model could have of each card at the last overview.
    available: Mutex<Arc<Available>>,
    checked_files: Mutex<HashMap<ProcessKey, CheckedFiles>>,
}

impl Preflight {
    pub fn new(planner: MemoryPlanner, archive: Archive) -> Self {
        Self {
            planner: Mutex::new(Arc::new(planner)),
            archive,
            forecasts: Forecasts::default(),
            available: Mutex::default(),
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

    /// Sets what a model could have of each card, for the forecasts.
    pub fn note_available(&self, available: Available) {
        *self.available.lock() = Arc::new(available);
    }

    /// What each section is expected to take.
    pub async fn forecasts(&self, catalog: &Catalog) -> HashMap<ModelName, Arc<Forecast>> {
        let available = self.available.lock().clone();
        self.forecasts.of(catalog, &self.planner(), available).await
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

    /// Records that a download has finished, so that the next plan is a load.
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
        let planner = self.planner();
        planner.machine.forget_unreliable_listings(EMPTY_LISTING_LIFE);
        let checked = self.check(entry, &planner, available).await?;
        if checked.passed.files.awaits_download && !checked.passed.is_downloaded {
            return Ok(checked.plan_download());
        }
        let folder = self.folder_for_conversations().await;
        let owned_planner = planner.clone();
        let plan = blocking::compute(move || checked.plan_load(&owned_planner, ram, folder)).await;
        if plan.expectation.lacks_gpu && !planner.machine.cards.is_empty() {
            planner.machine.forget_unreliable_listings(Duration::ZERO);
        }
        Ok(plan)
    }

    async fn check(
        &self,
        entry: &Arc<Entry>,
        planner: &Arc<MemoryPlanner>,
        available: &Available,
    ) -> Result<CheckedSection, Error> {
        if let Some(problem) = &entry.section.error {
            return Err(entry.error(problem));
        }
        let process = entry.section.id.own_process();
        let cached = self.checked_files.lock().get(&process).cloned();
        let cached_revision = cached.as_ref().map(|passed| passed.revision);
        let owned_entry = entry.clone();
        let opened =
            blocking::run(entry.lane(), DISK_TIMEOUT, move || open(&owned_entry, cached)).await;
        let (mut invocation, passed) = opened.ok_or_else(|| entry.files_timeout_error())??;

        let sizing = planner.size(&mut invocation, &passed.files, available).await?;
        let declared = entry.section.policy.vram;
        let owned_planner = planner.clone();
        let (claims, sizing) =
            blocking::compute(move || (sizing.claims(&owned_planner.machine, declared), sizing))
                .await;
        let claims = claims?;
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
    Ok((invocation, CheckedFiles { revision, files, is_downloaded: false }))
}

impl CheckedSection {
    /// The section's profile, without any claim on memory.
    fn bare_profile(&self) -> ModelProfile {
        let policy = &self.entry.section.policy;
        ModelProfile {
            pin: policy.pin,
            ttl: policy.ttl,
            turns: TurnPolicy { hold: policy.hold, patience: policy.patience },
            revision: self.passed.revision,
            ..ModelProfile::default()
        }
    }

    fn plan_download(&self) -> Plan {
        let server = LlamaServer::for_download(self.invocation.clone());
        let mut launch = launch_of(&self.entry, Backend::Llama(server));
        launch.timeouts.download_folder = files::download_folder(&self.invocation);
        Plan {
            profile: ModelProfile { only_downloads: true, ..self.bare_profile() },
            launch,
            expectation: Expectation::default(),
            inputs: None,
        }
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
            ..self.bare_profile()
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
        let warm_key = warm_setup.iter().flatten().next().map(|setup| setup.key);
        let inputs = if policy.reads_ahead {
            LoadInputs::of(&invocation.effective_options(), &passed.files, warm_key)
        } else {
            None
        };
        let server = LlamaServer::new(invocation).with_warm_setup(warm_setup);
        Plan {
            profile,
            launch: launch_of(&self.entry, Backend::Llama(server)),
            expectation,
            inputs,
        }
    }
}
