//! All that can be known of a section before anything is evicted for it.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::info;

use super::expectation::Expectation;
use super::forecast::{Forecast, Forecasts};
use super::sizing::{MemoryPlanner, SizedModel};
use super::too_large::memory_warnings;
use super::warm_setup;
use crate::backend::launcher::{Download, Launch};
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::warm::WarmSetup;
use crate::backend::llama::warm::archive::Archive;
use crate::base::devices::{Available, CardReading, Claim, RamClaim};
use crate::base::error::{Error, Subject};
use crate::base::ids::{ModelName, ProcessKey};
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT, STATE_TIMEOUT, lock};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::catalog::files::{self, Files, Headers};
use crate::schedule::messages::{Profile, Turns};

/// After this long, an engine that listed no GPU is asked again before a load.
const EMPTY_LISTING_LIFE: Duration = Duration::from_secs(30);

/// What the scheduler needs to admit a model, and the launcher to start it.
#[derive(Debug)]
pub struct Plan {
    pub profile: Profile,
    pub launch: Launch,
    pub expectation: Expectation,
    /// `Err` with the reason why conversations cannot be kept.
    pub warm_setup: Result<Option<WarmSetup>, String>,
}

/// Spares a swap the headers and the dry run while nothing has changed.
#[derive(Clone, Debug)]
struct Passed {
    revision: u64,
    files: Arc<Files>,
    /// A download has run, and its files are not where they were expected.
    is_downloaded: bool,
}

/// A section that has passed its checks, and what it needs.
struct Checked {
    entry: Arc<Entry>,
    invocation: Invocation,
    passed: Passed,
    sizing: SizedModel,
    claims: (Claim, RamClaim),
}

pub struct Preflight {
    /// Replaced when a card appears.
    planner: Mutex<Arc<MemoryPlanner>>,
    pub archive: Archive,
    forecasts: Forecasts,
    /// What a model could have of each card when the cards were last looked at.
    available: Mutex<Arc<Available>>,
    passed: Mutex<HashMap<ProcessKey, Passed>>,
}

impl Preflight {
    pub fn new(planner: MemoryPlanner, archive: Archive) -> Self {
        Self {
            planner: Mutex::new(Arc::new(planner)),
            archive,
            forecasts: Forecasts::default(),
            available: Mutex::default(),
            passed: Mutex::default(),
        }
    }

    pub fn planner(&self) -> Arc<MemoryPlanner> {
        lock(&self.planner).clone()
    }

    /// Takes on the cards that were not there at the start, as when the driver came up late.
    pub fn note_cards(&self, readings: &[CardReading]) {
        let mut planner = lock(&self.planner);
        if let Some(machine) = planner.machine.with_new_cards(readings) {
            for card in machine.cards.iter().filter(|card| !planner.machine.cards.contains(card)) {
                info!("the driver now shows the {}, with {}", card.name, card.capacity);
            }
            *planner = Arc::new(MemoryPlanner::new(machine, planner.records.clone()));
        }
    }

    pub fn note_available(&self, available: Available) {
        *lock(&self.available) = Arc::new(available);
    }

    pub async fn forecasts(&self, catalog: &Catalog) -> HashMap<ModelName, Arc<Forecast>> {
        let available = lock(&self.available).clone();
        self.forecasts.of(catalog, &self.planner(), available).await
    }

    /// `available` and `ram` are what can be had of the cards and of RAM.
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

    pub fn note_download(&self, model: &ProcessKey) {
        lock(&self.passed).entry(model.clone()).and_modify(|passed| passed.is_downloaded = true);
    }

    async fn plan(
        &self,
        entry: &Arc<Entry>,
        available: &Available,
        ram: Option<Size>,
    ) -> Result<Plan, Error> {
        let planner = self.planner();
        planner.machine.forget_doubtful_listings(EMPTY_LISTING_LIFE);
        let checked = self.check(entry, &planner, available).await?;
        if checked.passed.files.awaits_download && !checked.passed.is_downloaded {
            return Ok(checked.plan_download());
        }
        let folder = self.folder_for_conversations().await;
        let owned = planner.clone();
        let plan = blocking::compute(move || checked.plan_load(&owned, ram, folder)).await;
        if plan.expectation.lacks_gpu && !planner.machine.cards.is_empty() {
            planner.machine.forget_doubtful_listings(Duration::ZERO);
        }
        Ok(plan)
    }

    async fn check(
        &self,
        entry: &Arc<Entry>,
        planner: &Arc<MemoryPlanner>,
        available: &Available,
    ) -> Result<Checked, Error> {
        if let Some(problem) = &entry.section.error {
            return Err(entry.error(problem));
        }
        let model = &entry.section.id;
        let known = lock(&self.passed).get(&model.own_process()).cloned();
        let known_revision = known.as_ref().map(|passed| passed.revision);
        let subject = entry.clone();
        let opened = blocking::run(entry.lane(), DISK_TIMEOUT, move || open(&subject, known)).await;
        let (mut invocation, passed) = opened.ok_or_else(|| entry.files_do_not_answer())??;

        let sizing = planner.size(&mut invocation, &passed.files, available).await?;
        let declared = entry.section.policy.vram;
        let owned = planner.clone();
        let (claims, sizing) =
            blocking::compute(move || (sizing.claims(&owned.machine, declared), sizing)).await;
        let claims = claims?;
        if known_revision != Some(passed.revision) {
            if sizing.experience.accepted != Some(passed.revision) {
                invocation.dry_run().await?;
                planner.records.update(sizing.key, |it| it.accepted = Some(passed.revision));
            }
            lock(&self.passed).insert(model.own_process(), passed.clone());
        }
        Ok(Checked { entry: entry.clone(), invocation, passed, sizing, claims })
    }

    async fn folder_for_conversations(&self) -> io::Result<PathBuf> {
        let archive = self.archive.clone();
        let folder = blocking::run("warm folder", STATE_TIMEOUT, move || archive.folder()).await;
        folder.unwrap_or_else(|| Err(io::Error::other("it does not answer")))
    }
}

/// Reads the section's files, unless they are as they were when they last passed.
fn open(entry: &Entry, known: Option<Passed>) -> Result<(Invocation, Passed), Error> {
    let invocation = entry.invocation();
    let revision = files::revision(&invocation);
    if let Some(passed) = known.filter(|passed| passed.revision == revision) {
        return Ok((invocation, passed));
    }
    let files = Arc::new(Headers::default().open(&invocation));
    entry.check(&files)?;
    Ok((invocation, Passed { revision, files, is_downloaded: false }))
}

impl Checked {
    /// Without any claim on memory.
    fn bare_profile(&self) -> Profile {
        let policy = &self.entry.section.policy;
        Profile {
            pin: policy.pin,
            ttl: policy.ttl,
            turns: Turns { hold: policy.hold, patience: policy.patience },
            revision: self.passed.revision,
            ..Profile::default()
        }
    }

    fn launch(&self, invocation: Invocation, download: Option<Download>) -> Launch {
        let section = &self.entry.section;
        Launch {
            model: section.id.own_process(),
            invocation,
            load_timeout: section.policy.load_timeout,
            stall_timeout: section.policy.stall_timeout,
            download,
        }
    }

    fn plan_download(&self) -> Plan {
        let download = Download { folder: files::download_folder(&self.invocation) };
        Plan {
            profile: Profile { only_downloads: true, ..self.bare_profile() },
            launch: self.launch(self.invocation.clone().for_download(), Some(download)),
            expectation: Expectation::default(),
            warm_setup: Ok(None),
        }
    }

    /// `folder` is where conversations are saved.
    fn plan_load(
        &self,
        planner: &MemoryPlanner,
        ram: Option<Size>,
        folder: io::Result<PathBuf>,
    ) -> Plan {
        let Self { sizing, passed, .. } = self;
        let policy = &self.entry.section.policy;
        let (claim, ram_claim) = self.claims.clone();
        let profile = Profile {
            claim,
            ram: ram_claim,
            known_peaks: sizing.known_peaks(),
            free_at_last_oom: if policy.vram.is_none() { sizing.fresh_shortage() } else { None },
            ..self.bare_profile()
        };
        let warnings = sizing.estimator().map(|it| memory_warnings(&it, &it.footprint(), ram));
        let expectation = Expectation::of(sizing, &planner.machine, warnings.unwrap_or_default());
        let mut invocation = self.invocation.clone();
        let warm_setup =
            warm_setup::prepare(&mut invocation, policy, &passed.files, sizing, folder);
        if !expectation.gpus.is_empty() {
            invocation.ask_for_buffer_sizes();
        }
        Plan { profile, launch: self.launch(invocation, None), expectation, warm_setup }
    }
}
