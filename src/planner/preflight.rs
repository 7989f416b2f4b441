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
use super::download_plan::{HubLookup, SectionDownload};
use super::forecast::{Forecast, Forecasts};
use super::llama_launch::{CheckedFiles, CheckedSection, open, plan_download, size};
use super::plan::{Plan, Work};
use super::sizing::MemoryPlanner;
use crate::backend::llama::binary;
use crate::backend::llama::invocation::Invocation;
use crate::backend::llama::warm::archive::Archive;
use crate::base::devices::{Available, CardReading, Device};
use crate::base::error::{Error, Subject};
use crate::base::ids::{ModelName, ProcessKey};
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT, STATE_TIMEOUT};
use crate::catalog::Catalog;
use crate::catalog::entry::Entry;
use crate::config::server::ServerKind;
use crate::state::store::Store;

/// After this long, an engine that listed no GPU is asked again before a load.
const EMPTY_LISTING_LIFE: Duration = Duration::from_secs(30);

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
        checked.plan(entry, CommandMemory::of(entry, &self.planner(), available).await)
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
