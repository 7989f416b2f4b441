//! The door to one engine's slots. Each request passes it, after whatever saving and restoring
//! that takes. No failure here fails a request.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, OwnedMutexGuard, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::archive::{Archive, Saved};
use super::index::{ConversationIndex, Outcome};
use super::signature::Prompt;
use super::slots::Slots;
use super::stats::WarmStats;
use super::{SHORTEST_KEPT, WarmSetup, disk};
use crate::backend::upstream::{CallError, Upstream};
use crate::base::ids::ProcessKey;
use crate::base::units::Size;
use crate::base::usage::TokenUsage;

/// For the engine to take up the request that a slot was restored for.
const HEAD_START: Duration = Duration::from_secs(1);
/// After so long, the engine has tokenized any prompt and begun on it.
const UPTAKE: Duration = Duration::from_secs(2);

pub struct SlotManager {
    pub model: ProcessKey,
    pub slots: Slots,
    pub archive: Archive,
    pub tally: watch::Sender<WarmStats>,
    book: Mutex<ConversationIndex>,
    /// Holds when the last request passed it.
    door: Arc<tokio::sync::Mutex<Instant>>,
    turn_ended: Notify,
}

/// One request's stay in a slot. Dropping it counts as breaking it off.
pub struct SlotGuard {
    slot_manager: Arc<SlotManager>,
    turn: u64,
    outcome: Outcome,
    expectation: Expectation,
    _head_start: Option<oneshot::Sender<()>>,
}

/// How many tokens the engine should reuse.
enum Expectation {
    FromItself(u64),
    /// `None` if the prompt does not continue what was restored.
    FromDisk(Option<u64>),
}

impl SlotManager {
    pub fn start(
        model: ProcessKey,
        upstream: Upstream,
        setup: WarmSetup,
        archive: Archive,
        tally: watch::Sender<WarmStats>,
    ) -> Arc<Self> {
        let slot_manager = Arc::new(Self {
            model,
            slots: Slots { upstream, own_folder: setup.own_folder.clone() },
            archive,
            tally,
            book: Mutex::new(ConversationIndex::new(setup)),
            door: Arc::new(Instant::now().into()),
            turn_ended: Notify::new(),
        });
        let (starting, door) = (slot_manager.clone(), slot_manager.door.clone().try_lock_owned());
        tokio::spawn(async move {
            starting.tidy(Vec::new()).await;
            drop(door);
        });
        slot_manager
    }

    pub fn book(&self) -> MutexGuard<'_, ConversationIndex> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_on(&self) -> bool {
        self.tally.borrow().off.is_none()
    }

    pub fn switch_off(&self, reason: &str) {
        if self.is_on() {
            self.tally.send_modify(|tally| tally.off = Some(reason.to_owned()));
            self.report_off();
        }
    }

    fn report_off(&self) {
        if let Some(reason) = &self.tally.borrow().off {
            warn!("model '{}' no longer keeps conversations warm: {reason}", self.model);
        }
    }

    /// `--fit` may have left it less than was planned.
    pub fn note_context(&self, tokens: u64) {
        self.book().setup.context = tokens;
    }

    pub async fn admit(self: &Arc<Self>, prompt: Arc<Prompt>) -> Option<SlotGuard> {
        self.is_on().then_some(())?;
        let door = self.door.clone().lock_owned().await;
        while self.book().must_wait(&prompt) {
            self.turn_ended.notified().await;
        }
        self.keep_order(&prompt, *door).await;
        let endangered = self.book().to_save_before(&prompt);
        let wanted = self.book().to_restore(&prompt);
        if endangered.is_empty() && wanted.is_none() {
            return Some(self.begin(prompt, None, door));
        }
        // A task of its own, so that a client that leaves does not break off a save.
        let (slot_manager, next) = (self.clone(), prompt.clone());
        let prepared = tokio::spawn(async move {
            // First, so that it is not what makes room for the others.
            if let Some(saved) = wanted {
                let archive = slot_manager.archive.clone();
                let _ = disk::on_folder(move || archive.note_use(&saved)).await;
            }
            slot_manager.save(&endangered).await;
            (slot_manager.restore_for(&next).await, door)
        });
        let (restored, door) = prepared.await.ok()?;
        Some(self.begin(prompt, restored, door))
    }

    /// Slots are told apart by the order of their requests, which the engine would not keep for two
    /// that come together. So this waits until it has begun on those that are open.
    async fn keep_order(&self, next: &Prompt, last_admitted: Instant) {
        while self.book().needs_order(next) && last_admitted.elapsed() < UPTAKE {
            let Ok(slots) = self.slots.list().await else {
                return;
            };
            let busy = slots.iter().filter(|slot| slot.is_busy).count();
            if busy >= self.book().open_turns().min(slots.len()) {
                return;
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    fn begin(
        self: &Arc<Self>,
        prompt: Arc<Prompt>,
        restored: Option<Arc<Saved>>,
        mut door: OwnedMutexGuard<Instant>,
    ) -> SlotGuard {
        *door = Instant::now();
        let mut book = self.book();
        let expectation = match &restored {
            Some(saved) => Expectation::FromDisk(
                (saved.signature.share_in(&prompt) == 1.0).then_some(saved.prompt_tokens),
            ),
            None => Expectation::FromItself(book.held_of(&prompt)),
        };
        let _head_start = restored.map(|_| {
            let (visit, ended) = oneshot::channel();
            tokio::spawn(async move { (timeout(HEAD_START, ended).await, drop(door)) });
            visit
        });
        let turn = book.begin(prompt);
        SlotGuard {
            slot_manager: self.clone(),
            turn,
            outcome: Outcome::BrokenOff,
            expectation,
            _head_start,
        }
    }

    /// `None` if there is nothing to save, so that the engine can be stopped at once.
    pub fn save_before_stop(self: &Arc<Self>) -> Option<impl Future<Output = ()> + use<>> {
        let is_busy = self.door.try_lock().is_err();
        let slot_manager = self.clone();
        (self.is_on() && (is_busy || !self.book().to_save_at_stop().is_empty())).then_some(
            async move {
                let _door = slot_manager.door.lock().await;
                let unsaved = slot_manager.book().to_save_at_stop();
                slot_manager.save(&unsaved).await;
            },
        )
    }

    /// Removes `needless` and what exceeds the budget, and reads what is left.
    pub async fn tidy(&self, needless: Vec<Arc<Saved>>) {
        let (archive, WarmSetup { key, budget, .. }) =
            (self.archive.clone(), self.book().setup.clone());
        let left = disk::on_folder(move || {
            needless.iter().for_each(|saved| archive.remove(saved));
            archive.make_room(key, Size::ZERO, budget, &[]);
            Ok(archive.list(key))
        });
        let left = left.await.unwrap_or_default();
        self.book().saved = left;
    }

    async fn restore_for(&self, prompt: &Prompt) -> Option<Arc<Saved>> {
        let saved = self.book().to_restore(prompt)?;
        let Err(error) = self.restore(&saved).await else {
            return Some(saved);
        };
        warn!(
            "a conversation of model '{}' is not restored, and is read again: {error}",
            self.model
        );
        // Beside other requests it may only have lacked the room.
        if self.book().open_turns() == 0 || !matches!(error, CallError::Refused(_)) {
            self.tidy(vec![saved]).await;
        }
        None
    }

    async fn restore(&self, saved: &Arc<Saved>) -> Result<(), CallError> {
        let (archive, subject) = (self.archive.clone(), saved.clone());
        let file = disk::on_file(saved.name.clone(), move || archive.verify(&subject)).await?;
        let mut slots = self.slots.list().await?;
        slots.sort_by_key(|slot| (slot.is_busy, slot.task));
        let target = slots.first().map_or(0, |slot| slot.id);
        self.book().note_restore(false);
        match self.slots.restore(target, &file).await {
            // The slots may share their cells, and the idle ones have just been saved.
            Err(CallError::Refused(_))
                if slots.iter().skip(1).any(|it| it.task.is_some() && !it.is_busy) =>
            {
                for slot in slots.iter().filter(|slot| !slot.is_busy) {
                    self.slots.erase(slot.id).await;
                }
                self.book().note_restore(true);
                self.slots.restore(target, &file).await
            }
            outcome => outcome,
        }
    }
}

impl SlotGuard {
    pub fn refused(&mut self) {
        self.outcome = Outcome::Refused;
    }

    /// A restore counts only for what the engine says that it has reused.
    pub fn answered(&mut self, timings: TokenUsage) {
        self.outcome = Outcome::Answered(timings);
        let slot_manager = &self.slot_manager;
        match self.expectation {
            Expectation::FromDisk(expected) => {
                let (memory, was_on) = (slot_manager.book().setup.memory, slot_manager.is_on());
                slot_manager
                    .tally
                    .send_modify(|tally| tally.note_restore(&timings, expected, memory));
                let whole = timings.reused_tokens.saturating_add(timings.read_tokens);
                info!(
                    "{} reused {} of {whole} tokens from a saved conversation",
                    slot_manager.model, timings.reused_tokens
                );
                if was_on {
                    slot_manager.report_off();
                }
            }
            Expectation::FromItself(held)
                if held >= SHORTEST_KEPT && timings.reused_tokens < SHORTEST_KEPT / 2 =>
            {
                slot_manager.book().note_missed_prompt_cache();
            }
            Expectation::FromItself(0) => {
                slot_manager.tally.send_modify(|tally| tally.note_cold(timings))
            }
            Expectation::FromItself(_) => {}
        }
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        self.slot_manager.book().end(self.turn, self.outcome);
        self.slot_manager.turn_ended.notify_one();
    }
}
