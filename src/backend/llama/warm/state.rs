//! What admitting, saving and restoring share for one engine.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tracing::warn;

use super::archive::{Archive, SavedConversation};
use super::index::ConversationIndex;
use super::slots::SlotClient;
use super::stats::WarmStats;
use super::{WarmSetup, disk};
use crate::backend::upstream::Upstream;
use crate::base::ids::ProcessKey;
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::state::stamp::Stamp;

/// One engine's slots, the files for them, and what is known of both.
pub struct WarmState {
    /// The process's name, for the log.
    pub model: ProcessKey,
    pub slots: SlotClient,
    pub archive: Archive,
    pub stats: watch::Sender<WarmStats>,
    /// The file that has passed its check, and is about to be restored.
    pub checked_file: Mutex<Option<Stamp>>,
    /// The key as it was before the load.
    planned_key: u64,
    index: Mutex<ConversationIndex>,
}

impl WarmState {
    pub fn new(
        model: ProcessKey,
        upstream: Upstream,
        setup: WarmSetup,
        archive: Archive,
        stats: watch::Sender<WarmStats>,
    ) -> Self {
        let slots = SlotClient { upstream, own_folder: setup.own_folder.clone() };
        Self {
            model,
            slots,
            archive,
            stats,
            checked_file: Mutex::default(),
            planned_key: setup.key,
            index: Mutex::new(ConversationIndex::new(setup)),
        }
    }

    /// Locks the index. The guard must not be held across an `await`.
    pub fn index(&self) -> MutexGuard<'_, ConversationIndex> {
        self.index.lock()
    }

    /// Whether conversations are still saved and restored.
    pub fn is_on(&self) -> bool {
        self.stats.borrow().off.is_none()
    }

    /// Stops saving and restoring for this model, and logs why. The first reason stays.
    pub fn switch_off(&self, reason: &str) {
        if self.is_on() {
            self.stats.send_modify(|stats| stats.off = Some(reason.to_owned()));
            self.warn_if_off();
        }
    }

    /// Logs why saving has stopped, if it has.
    pub fn warn_if_off(&self) {
        if let Some(reason) = &self.stats.borrow().off {
            warn!("model '{}' no longer keeps conversations warm: {reason}", self.model);
        }
    }

    /// Makes the key true of the running engine. It must come after the load, and before any save
    /// or restore.
    ///
    /// The key was made before the load. If a file has been replaced since, it is unknown which
    /// version the engine has opened, so nothing is saved or restored until its next load.
    pub async fn confirm_key(&self) {
        let setup = self.index().setup.clone();
        let lane = format!("files {:?}", setup.files);
        let key = setup.key_at_its_context();
        let compare = move || setup.files.iter().all(|(path, stamp)| Stamp::of(path) == *stamp);
        if blocking::run(lane, DISK_TIMEOUT, compare).await == Some(false) {
            self.switch_off(
                "its files have changed since they were checked; its next load keeps them again",
            );
        }
        if setup.key_needs_context {
            self.index().setup.key = key;
            self.index().setup.key_needs_context = false;
            self.index().saved.clear();
        }
        if self.index().setup.key != self.planned_key {
            self.prune_files(Vec::new()).await;
        }
    }

    /// Removes the `needless` files and those beyond the budget, and tells the index what is left.
    pub async fn prune_files(&self, needless: Vec<Arc<SavedConversation>>) {
        let archive = self.archive.clone();
        let WarmSetup { key, budget, .. } = self.index().setup;
        let pruning = disk::on_folder(move || {
            for saved in &needless {
                archive.remove(saved);
            }
            archive.make_room(key, Size::ZERO, budget, &[]);
            Ok(archive.list(key))
        });
        let left = pruning.await.unwrap_or_default();
        self.index().saved = left;
    }
}
