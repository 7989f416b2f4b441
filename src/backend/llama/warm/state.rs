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

/// One engine's slots, the files for them, and what is known of both.
pub struct WarmState {
    /// The process's name, for the log.
    pub model: ProcessKey,
    pub slots: SlotClient,
    pub archive: Archive,
    pub stats: watch::Sender<WarmStats>,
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
        Self { model, slots, archive, stats, index: Mutex::new(ConversationIndex::new(setup)) }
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
