//! Admitting requests to one engine's slots, each after the saves and the restore that it needs.
//!
//! No failure here fails a request.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, OnceCell, OwnedMutexGuard, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::archive::{Archive, SavedConversation};
use super::index::conversation::Conversation;
use super::index::turns::TurnOutcome;
use super::restoring::{check_file_for, restore_for};
use super::saving::{Occasion, save, save_and_release};
use super::signature::Prompt;
use super::state::WarmState;
use super::stats::WarmStats;
use super::{MIN_KEPT_TOKENS, WarmSetup};
use crate::backend::upstream::Upstream;
use crate::base::ids::ProcessKey;
use crate::base::usage::TokenUsage;

/// How long other requests wait after a restore, so that the request that it was for gets the slot.
const HEAD_START: Duration = Duration::from_secs(1);
/// How long the engine may take to tokenize a prompt and to give it a slot.
const PICKUP_TIMEOUT: Duration = Duration::from_secs(2);
const PICKUP_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// An engine is idle for at least this many times as long as its last idle save took, before the
/// next. So however large the files, such saves keep the disk busy for a twentieth of the time.
const IDLE_TIME_PER_SAVE_TIME: u32 = 20;

/// Keeps the conversations of one running engine warm.
pub struct SlotManager {
    state: WarmState,
    /// Held by whoever saves, restores or admits a request, so that these happen one at a time.
    /// It holds the time of the last admission.
    admission_lock: Arc<Mutex<Instant>>,
    /// Wakes the request that waits for a free slot.
    turn_ended: Notify,
    /// Set once the key is known to be true of the running engine.
    key_confirmed: OnceCell<()>,
    /// The task that waits for the idle time after the latest turn.
    idle_timer: parking_lot::Mutex<Option<AbortHandle>>,
    /// How long the latest idle save took.
    idle_save_time: parking_lot::Mutex<Duration>,
}

/// A guard for one request's use of a slot. Dropping it ends the turn, as an interrupted one
/// unless [`answered`](Self::answered) or [`refused`](Self::refused) was called.
pub struct SlotGuard {
    manager: Arc<SlotManager>,
    turn: u64,
    outcome: TurnOutcome,
    expected_reuse: ExpectedReuse,
    /// The tokens that the engine would have reused without a restore.
    tokens_at_hand: u64,
    /// After a restore: dropping it releases the admission lock before the head start is over.
    _head_start: Option<oneshot::Sender<()>>,
}

/// How many of a prompt's tokens the engine should reuse.
enum ExpectedReuse {
    /// From its own slots or prompt cache.
    FromMemory(u64),
    /// From a restored file. `None` if the prompt only starts like that file's.
    FromDisk(Option<u64>),
}

impl SlotManager {
    /// Starts to list the engine's files in the background. Requests wait until that is done.
    pub fn start(
        model: ProcessKey,
        upstream: Upstream,
        setup: WarmSetup,
        archive: Archive,
        stats: watch::Sender<WarmStats>,
    ) -> Arc<Self> {
        let manager = Arc::new(Self {
            state: WarmState::new(model, upstream, setup, archive, stats),
            admission_lock: Arc::new(Mutex::new(Instant::now())),
            turn_ended: Notify::new(),
            key_confirmed: OnceCell::new(),
            idle_timer: parking_lot::Mutex::default(),
            idle_save_time: parking_lot::Mutex::default(),
        });
        let admission = manager.admission_lock.clone().try_lock_owned();
        let starting = manager.clone();
        tokio::spawn(async move {
            starting.state.archive.until_saves_end().await;
            starting.state.prune_files(Vec::new()).await;
            drop(admission);
        });
        manager
    }

    /// Stops saving and restoring for this model, and logs why.
    pub fn switch_off(&self, reason: &str) {
        self.state.switch_off(reason);
    }

    /// Notes the context that the engine really has: `--fit` may have left it less than planned.
    pub fn note_context(&self, tokens: u64) {
        self.state.index().setup.context = tokens;
    }

    /// Returns when a request may go to the engine. Before that, it saves the conversations that
    /// the request endangers, and restores the request's own. `None` if warm return is off.
    pub async fn admit(self: &Arc<Self>, prompt: Arc<Prompt>) -> Option<SlotGuard> {
        if !self.state.is_on() {
            return None;
        }
        let admission = self.admission_lock.clone().lock_owned().await;
        self.key_confirmed.get_or_init(|| self.state.confirm_key()).await;
        if !self.state.is_on() {
            return None;
        }
        while self.state.index().must_wait(&prompt) {
            self.turn_ended.notified().await;
        }
        self.wait_for_pickup(&prompt, *admission).await;
        let has_to_save = !self.state.index().to_save_before(&prompt).is_empty();
        if !has_to_save && self.state.index().to_restore(&prompt).is_none() {
            return Some(self.begin(prompt, None, admission));
        }
        // A task of its own, so that a client that leaves does not break off a save.
        let manager = self.clone();
        let next = prompt.clone();
        let tokens_at_hand = self.state.index().tokens_in_engine(&prompt);
        let started = Instant::now();
        let preparing = tokio::spawn(async move { (manager.prepare(&next).await, admission) });
        let (restored, admission) = preparing.await.ok()?;
        self.note_wait_since(started);
        let mut guard = self.begin(prompt, restored, admission);
        guard.tokens_at_hand = tokens_at_hand;
        Some(guard)
    }

    /// Counts the time for which a request has been kept waiting by a save or a restore.
    fn note_wait_since(&self, started: Instant) {
        self.state.stats.send_modify(|stats| stats.spent_time += started.elapsed());
    }

    /// The key of the engine's files, and the conversations in its slots that are long enough to keep.
    pub fn holdings(&self) -> (u64, Vec<Conversation>) {
        let index = self.state.index();
        let mut held = index.conversations();
        held.retain(|each| index.is_in_slot(each) && each.tokens() >= MIN_KEPT_TOKENS);
        (index.setup.key_at_its_context(), held)
    }

    /// Saves the conversations that `next` endangers, and restores its own, which it returns.
    ///
    /// Other turns may end during each step, and `next` would displace those too.
    async fn prepare(&self, next: &Prompt) -> Option<Arc<SavedConversation>> {
        check_file_for(&self.state, next).await;
        self.save_before(next).await;
        let restored = restore_for(&self.state, next).await;
        // Otherwise a save needs a rewind, which would clear the restored slot.
        if self.state.index().files_can_go_back() == Some(true) {
            self.save_before(next).await;
        }
        restored
    }

    /// Saves until no conversation is left that `next` endangers.
    async fn save_before(&self, next: &Prompt) {
        loop {
            let to_save = self.state.index().to_save_before(next);
            if to_save.is_empty() {
                return;
            }
            save(&self.state, &to_save, Occasion::BeforeRequest).await;
        }
    }

    /// Checks the file that will be restored for `prompt` in the background, while the engine loads.
    pub fn check_file_ahead(self: &Arc<Self>, prompt: Arc<Prompt>) {
        if !self.state.is_on() || !prompt.is_long() {
            return;
        }
        let manager = self.clone();
        tokio::spawn(async move {
            let _admission = manager.admission_lock.lock().await;
            let is_first = manager.state.checked_file.lock().is_none();
            if is_first && manager.state.index().last_turn() == 0 {
                check_file_for(&manager.state, &prompt).await;
            }
        });
    }

    /// Waits until the engine has given each open request a slot. Slots are told apart by the
    /// order of their requests, which the engine would not keep for two that come together.
    async fn wait_for_pickup(&self, next: &Prompt, last_admission: Instant) {
        while self.state.index().needs_order(next) && last_admission.elapsed() < PICKUP_TIMEOUT {
            let Ok(slots) = self.state.slots.list().await else {
                return;
            };
            let busy = slots.iter().filter(|slot| slot.is_busy).count();
            if busy >= self.state.index().open_turns().min(slots.len()) {
                return;
            }
            sleep(PICKUP_POLL_INTERVAL).await;
        }
    }

    /// Begins a turn, and releases the admission lock: at once, or after a restore a little later.
    fn begin(
        self: &Arc<Self>,
        prompt: Arc<Prompt>,
        restored: Option<Arc<SavedConversation>>,
        mut admission: OwnedMutexGuard<Instant>,
    ) -> SlotGuard {
        *admission = Instant::now();
        *self.state.checked_file.lock() = None;
        let mut index = self.state.index();
        let expected_reuse = match &restored {
            Some(saved) if saved.signature.is_start_of(&prompt) => {
                ExpectedReuse::FromDisk(Some(saved.prompt_tokens))
            }
            Some(_) => ExpectedReuse::FromDisk(None),
            None => ExpectedReuse::FromMemory(index.tokens_in_engine(&prompt)),
        };
        let head_start = if restored.is_some() { Some(give_head_start(admission)) } else { None };
        SlotGuard {
            manager: self.clone(),
            turn: index.begin(prompt),
            outcome: TurnOutcome::Interrupted,
            expected_reuse,
            tokens_at_hand: 0,
            _head_start: head_start,
        }
    }

    /// Has the conversations saved once the engine has been idle for a while, so that an eviction
    /// need not wait for that, and a power cut does not lose them.
    fn save_when_idle(self: &Arc<Self>) {
        let index = self.state.index();
        let Some(delay) = index.setup.idle_delay else {
            return;
        };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        if index.to_save_when_idle().is_empty() {
            return;
        }
        let last_turn = index.last_turn();
        let delay = delay.max(*self.idle_save_time.lock() * IDLE_TIME_PER_SAVE_TIME);
        // Weak, so that nothing is asked of an engine that has gone meanwhile.
        let manager = Arc::downgrade(self);
        let timer = runtime.spawn(async move {
            sleep(delay).await;
            if let Some(manager) = manager.upgrade() {
                // A task of its own, so that a later timer does not break off a save.
                tokio::spawn(async move { manager.save_unless_used_after(last_turn).await });
            }
        });
        if let Some(earlier) = self.idle_timer.lock().replace(timer.abort_handle()) {
            earlier.abort();
        }
    }

    async fn save_unless_used_after(&self, last_turn: u64) {
        let _admission = self.admission_lock.lock().await;
        let to_save = self.state.index().to_save_when_idle();
        if self.state.index().last_turn() != last_turn || to_save.is_empty() || !self.state.is_on()
        {
            return;
        }
        let started = Instant::now();
        save(&self.state, &to_save, Occasion::Idle).await;
        *self.idle_save_time.lock() = started.elapsed();
    }

    /// Returns the work of saving what the engine would lose in a stop. `None` if there is nothing
    /// to save or to wait for, so that the engine can be stopped at once.
    ///
    /// For an eviction, the work ends once the engine has done its part. The files are then
    /// finished while the next model loads.
    pub fn save_before_stop(
        self: &Arc<Self>,
        is_eviction: bool,
    ) -> Option<impl Future<Output = ()> + use<>> {
        if !self.state.is_on() {
            return None;
        }
        let is_idle = self.admission_lock.try_lock().is_ok();
        if is_idle && self.state.index().to_save_at_stop().is_empty() {
            return None;
        }
        let manager = self.clone();
        Some(async move {
            let started = Instant::now();
            let timed = manager.clone();
            let (engine_guard, released) = oneshot::channel();
            let saving = tokio::spawn(async move {
                let state = &manager.state;
                let _admission = manager.admission_lock.lock().await;
                let _save = state.archive.begin_save().await;
                let to_save = state.index().to_save_at_stop();
                save_and_release(state, &to_save, Occasion::BeforeStop, Some(engine_guard)).await;
            });
            if is_eviction {
                let _ = released.await;
                timed.note_wait_since(started);
            } else {
                let _ = saving.await;
            }
        })
    }
}

/// Keeps the admission lock for [`HEAD_START`], or until the returned sender is dropped.
fn give_head_start(admission: OwnedMutexGuard<Instant>) -> oneshot::Sender<()> {
    let (sender, dropped) = oneshot::channel();
    tokio::spawn(async move {
        let _ = timeout(HEAD_START, dropped).await;
        drop(admission);
    });
    sender
}

impl SlotGuard {
    /// Notes that the engine has refused the request.
    pub fn refused(&mut self) {
        self.outcome = TurnOutcome::Refused;
    }

    /// Notes the reply's counts, and compares what the engine has reused with what it should have.
    pub fn answered(&mut self, usage: TokenUsage) {
        self.outcome = TurnOutcome::Answered(usage);
        let state = &self.manager.state;
        match self.expected_reuse {
            ExpectedReuse::FromDisk(expected) => {
                let spared = usage.reused_tokens.saturating_sub(self.tokens_at_hand);
                state.stats.send_modify(|stats| {
                    stats.spared_tokens = stats.spared_tokens.saturating_add(spared);
                });
                judge_restore(state, &usage, expected);
            }
            ExpectedReuse::FromMemory(0) => {
                state.stats.send_modify(|stats| stats.note_cold_prompt(usage));
            }
            ExpectedReuse::FromMemory(expected) => {
                if expected >= MIN_KEPT_TOKENS && usage.reused_tokens < MIN_KEPT_TOKENS / 2 {
                    state.index().note_missed_prompt_cache();
                }
            }
        }
    }
}

/// Counts and logs what a restore has gained. Too many that gain nothing switch warm return off.
fn judge_restore(state: &WarmState, usage: &TokenUsage, expected: Option<u64>) {
    let cache = state.index().setup.cache_kind;
    let was_on = state.is_on();
    state.stats.send_modify(|stats| stats.note_restore(usage, expected, cache));
    let reused = usage.reused_tokens;
    let whole = reused.saturating_add(usage.read_tokens);
    info!("{} reused {reused} of {whole} tokens from a saved conversation", state.model);
    if was_on {
        state.warn_if_off();
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        self.manager.state.index().end(self.turn, self.outcome);
        self.manager.turn_ended.notify_one();
        self.manager.save_when_idle();
    }
}
