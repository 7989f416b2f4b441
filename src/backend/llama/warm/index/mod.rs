//! The heuristics that decide which conversations to save, and which to restore. They do no I/O.
//!
//! An engine holds conversations in its slots, and moves older ones to a prompt cache in RAM. It
//! does not say which is where, and only a slot can be saved. So the index follows the requests,
//! and works out what the engine has probably done with each.

pub mod conversation;
mod occupancy;
#[cfg(test)]
mod tests;
pub mod turns;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::archive::SavedConversation;
use super::checkpoints::Trimmed;
use super::signature::Prompt;
use super::{CacheKind, MIN_KEPT_TOKENS, WarmSetup};
use crate::base::units::Size;
use conversation::Conversation;
use occupancy::Occupancy;

/// After so many saves that nobody has come back to, the prompts are taken for a batch job's.
const MOST_UNUSED_SAVES: u32 = 8;
/// The share of the prompt cache that holds conversations. Checkpoints take the rest.
const USABLE_PROMPT_CACHE: f64 = 0.7;
/// A file is restored only if at least this share of it is of use. Reading a token from a file is
/// many times faster than computing it, and a system prompt is a small part of a long conversation.
pub const LEAST_USEFUL_SHARE: f64 = 1.0 / 64.0;

/// What one engine probably holds, and what is on disk for it. A *turn* is one request.
pub struct ConversationIndex {
    pub setup: WarmSetup,
    /// The files that this engine can restore.
    pub saved: Vec<Arc<SavedConversation>>,
    /// The names of those that it has failed to restore, and that are not offered to it again.
    unusable: BTreeSet<String>,
    /// The conversations that the engine has served, the most recent first.
    conversations: Vec<Conversation>,
    /// The prompts of the turns that have begun and not ended, by their numbers.
    open: BTreeMap<u64, Arc<Prompt>>,
    occupancy: Occupancy,
    /// Whether a slot holds a file that has just been restored for the next turn.
    has_restored: bool,
    /// The number of the turn that began last.
    last_turn: u64,
    /// The saves since a prompt last continued a saved conversation.
    unused_saves: u32,
    /// True until a conversation that should have been in the engine's prompt cache was not.
    trusts_prompt_cache: bool,
    /// Whether the engine's latest save had checkpoints. `None` before its first.
    last_save_had_checkpoints: Option<bool>,
}

impl ConversationIndex {
    pub fn new(setup: WarmSetup) -> Self {
        Self {
            setup,
            saved: Vec::new(),
            unusable: BTreeSet::new(),
            conversations: Vec::new(),
            open: BTreeMap::new(),
            occupancy: Occupancy::default(),
            has_restored: false,
            last_turn: 0,
            unused_saves: 0,
            trusts_prompt_cache: true,
            last_save_had_checkpoints: None,
        }
    }

    /// How many requests are being answered.
    pub fn open_turns(&self) -> usize {
        self.open.len()
    }

    /// A copy of the conversations, the most recent first.
    pub fn conversations(&self) -> Vec<Conversation> {
        self.conversations.clone()
    }

    /// About how large the state of so many tokens is.
    pub fn size_of(&self, tokens: u64) -> Size {
        Size(tokens).times(self.setup.bytes_per_token) + self.setup.fixed_bytes
    }

    /// The number of the turn that began last.
    pub fn last_turn(&self) -> u64 {
        self.last_turn
    }

    /// Whether a restored conversation can go back to an earlier token, as one that never left
    /// the engine can. `None` until a file has shown whether the engine saves checkpoints.
    pub fn files_can_go_back(&self) -> Option<bool> {
        let has_checkpoints = |saved: &Arc<SavedConversation>| !saved.checkpoints.is_empty();
        if self.setup.cache_kind == CacheKind::Full || self.saved.iter().any(has_checkpoints) {
            return Some(true);
        }
        self.last_save_had_checkpoints
    }

    /// Whether a save may have to take a slot back, and so needs the engine after its first dump.
    pub fn saves_may_rewind(&self) -> bool {
        let is_needless = match self.setup.cache_kind {
            CacheKind::Full => true,
            CacheKind::Sliding => false,
            CacheKind::Recurrent => self.files_can_go_back() == Some(true),
        };
        self.setup.can_rewind && !is_needless
    }

    /// Whether it matters which of `next` and the open requests the engine takes first. It does if
    /// one of them may be saved later, since slots are told apart by the order of their requests.
    pub fn needs_order(&self, next: &Prompt) -> bool {
        !self.open.is_empty() && (next.is_long() || self.has_long_open_turn())
    }

    /// Whether `next` must wait here for a free slot. In the engine's own queue, it would start on
    /// the first slot to come free, with no time in between to save or to restore that slot.
    pub fn must_wait(&self, next: &Prompt) -> bool {
        self.open.len() >= self.setup.slots
            && (self.has_long_open_turn() || self.to_restore(next).is_some())
    }

    fn has_long_open_turn(&self) -> bool {
        self.open.values().any(|prompt| prompt.is_long())
    }

    /// The turns of the conversations to save before the engine is stopped.
    pub fn to_save_at_stop(&self) -> Vec<u64> {
        let incomplete = self
            .conversations
            .iter()
            .filter(|conversation| conversation.lacks_checkpoint && self.is_in_slot(conversation));
        self.unsaved().chain(incomplete).map(|conversation| conversation.turn).collect()
    }

    /// The turns of the conversations to save while the engine is idle. There are none where a
    /// save needs a rewind, which would change the slot of a conversation that goes on.
    pub fn to_save_when_idle(&self) -> Vec<u64> {
        if !self.open.is_empty() || self.files_can_go_back() == Some(false) {
            return Vec::new();
        }
        let is_batch_job = self.unused_saves >= MOST_UNUSED_SAVES;
        self.unsaved()
            .filter(|conversation| conversation.has_returned || !is_batch_job)
            .map(|conversation| conversation.turn)
            .collect()
    }

    /// The turns of the conversations to save before `next` goes to the engine.
    ///
    /// Any other request may take a conversation's slot, or move it to the prompt cache, from
    /// which it cannot be saved. Two kinds are left out. One has grown only a little since its
    /// last save: so all its saves together write a few times its final size, however many turns
    /// it has. The other is a first turn in what looks like a batch job.
    ///
    /// A first turn with a new shared start is saved before its second, while its file is small.
    pub fn to_save_before(&self, next: &Prompt) -> Vec<u64> {
        let is_batch_job = self.unused_saves >= MOST_UNUSED_SAVES && next.is_long();
        let is_endangered = |conversation: &Conversation| {
            !self.survives(conversation, next)
                && conversation.has_outgrown_its_file(self.size_of(conversation.tokens()))
                && (conversation.has_returned || !is_batch_job)
        };
        let leaves_its_start = |conversation: &Conversation| {
            conversation.has_new_start
                && conversation.is_continued_by(next)
                && self.files_can_go_back() != Some(false)
        };
        self.unsaved()
            .filter(|conversation| is_endangered(conversation) || leaves_its_start(conversation))
            .map(|conversation| conversation.turn)
            .collect()
    }

    /// Whether `next` leaves all that matters of a conversation in its slot. A model that can go
    /// back only to checkpoints may lose much more than the part in which the two differ.
    fn survives(&self, conversation: &Conversation, next: &Prompt) -> bool {
        match self.setup.cache_kind {
            CacheKind::Full => conversation.is_continued_by(next),
            CacheKind::Sliding | CacheKind::Recurrent => conversation.signature.is_start_of(next),
        }
    }

    /// The conversations that need saving, and that are neither lost nor in their next turn.
    fn unsaved(&self) -> impl Iterator<Item = &Conversation> {
        self.conversations.iter().filter(|conversation| {
            conversation.needs_saving
                && !conversation.is_lost
                && !self.open.values().any(|prompt| conversation.is_continued_by(prompt))
        })
    }

    /// The file to restore before `next` goes to the engine, if that spares it clearly more tokens
    /// than the engine would reuse by itself. It is the smallest of those that share the most text.
    pub fn to_restore(&self, next: &Prompt) -> Option<Arc<SavedConversation>> {
        let usable = self.saved.iter().filter(|saved| self.usable_tokens(saved, next) > 0);
        let best = usable
            .max_by_key(|saved| (saved.signature.length_shared_with(next), Reverse(saved.bytes)))?;
        let gain = self.usable_tokens(best, next).saturating_sub(self.tokens_in_engine(next));
        // The engine's own figure holds only if it has a checkpoint there, and this file needs none.
        let is_surer = self.setup.cache_kind != CacheKind::Full
            && best.signature.is_start_of(next)
            && !self.holds_start_of(next);
        let is_worth_reading =
            gain >= MIN_KEPT_TOKENS / 2 && gain as f64 >= best.tokens as f64 * LEAST_USEFUL_SHARE;
        if is_worth_reading || (is_surer && gain > 0) { Some(best.clone()) } else { None }
    }

    /// Whether one of the idle slots probably holds a conversation that `next` continues exactly.
    fn holds_start_of(&self, next: &Prompt) -> bool {
        self.conversations.iter().any(|old| self.is_in_slot(old) && old.signature.is_start_of(next))
    }

    /// The tokens of `saved` that `next` would not have to read again. To go back to where the
    /// two part takes a full cache or checkpoints. Otherwise `next` must continue all of `saved`.
    fn usable_tokens(&self, saved: &SavedConversation, next: &Prompt) -> u64 {
        if saved.tokens >= self.setup.context || self.unusable.contains(&saved.name) {
            return 0;
        }
        if saved.signature.is_start_of(next) {
            return saved.tokens;
        }
        if self.setup.cache_kind != CacheKind::Full && saved.checkpoints.is_empty() {
            return 0;
        }
        saved.signature.tokens_shared_with(next, saved.prompt_tokens)
    }

    /// The tokens of `next` that the engine will probably find by itself, in a slot or in its
    /// prompt cache. That cache holds the most recent conversations that have left their slots.
    pub fn tokens_in_engine(&self, next: &Prompt) -> u64 {
        let takes_similar_slot = (self.conversations.iter())
            .any(|old| self.is_in_slot(old) && old.yields_its_slot_to(next));
        let looks_in_cache = self.trusts_prompt_cache && !takes_similar_slot;
        let cache_capacity = self.setup.prompt_cache.times(USABLE_PROMPT_CACHE);
        let mut cache_used = Size::ZERO;
        let mut most = 0;
        for conversation in self.conversations.iter().filter(|conversation| !conversation.is_lost) {
            let is_found = if self.is_in_slot(conversation) {
                true
            } else {
                cache_used += self.size_of(conversation.tokens());
                looks_in_cache && cache_used <= cache_capacity
            };
            if is_found {
                most = most.max(conversation.tokens_shared_with(next));
            }
        }
        most
    }

    /// Whether a conversation is probably still in an idle slot.
    pub fn is_in_slot(&self, conversation: &Conversation) -> bool {
        self.occupancy.holds(conversation.turn)
    }

    /// Notes that a restore takes an empty slot, or overwrites the least recently used idle one.
    /// Unlike a request, it leaves no copy in the prompt cache.
    pub fn note_restore(&mut self) {
        let overwritten = self.occupancy.free_one(self.setup.slots);
        self.note_lost(overwritten.as_slice());
        self.has_restored = true;
    }

    fn note_lost(&mut self, turns: &[u64]) {
        for conversation in &mut self.conversations {
            conversation.is_lost |= turns.contains(&conversation.turn);
        }
    }

    /// Notes that a restore of `saved` has failed.
    pub fn note_unusable(&mut self, saved: &SavedConversation) {
        self.unusable.insert(saved.name.clone());
    }

    /// Notes that the slots have been erased, which leaves no copies either.
    pub fn note_slots_erased(&mut self) {
        let erased = self.occupancy.clear_idle();
        self.note_lost(&erased);
    }

    /// Notes that the engine did not find what it should have held. From now on, files are
    /// restored as if it had no prompt cache.
    pub fn note_missed_prompt_cache(&mut self) {
        self.trusts_prompt_cache = false;
    }

    /// Notes that a save has been tried. Whether it worked or not, there is no second try before
    /// the conversation's next turn.
    pub fn note_tried(&mut self, turn: u64) {
        for conversation in &mut self.conversations {
            if conversation.turn == turn {
                conversation.needs_saving = false;
            }
        }
    }

    /// Notes that the `file` of a turn lacks a checkpoint, so that it is replaced before a stop.
    pub fn note_missing_checkpoint(&mut self, turn: u64, file: Arc<SavedConversation>) {
        if let Some(conversation) = self.conversations.iter_mut().find(|old| old.turn == turn) {
            conversation.lacks_checkpoint = true;
            conversation.earlier_files = vec![file];
        }
    }

    /// Learns from a file that the engine has written: whether it saves checkpoints, and how large
    /// its files are.
    pub fn note_dump(&mut self, tokens: u64, file: &Trimmed) {
        let count = file.checkpoints.len() as u64;
        self.last_save_had_checkpoints = Some(count > 0);
        // Beside the checkpoints, the file has the live state, which is as large as one of them.
        let fixed = file.checkpoint_bytes + file.checkpoint_bytes.checked_div(count).unwrap_or(0);
        self.setup.fixed_bytes = Size(fixed);
        self.setup.bytes_per_token =
            file.length.saturating_sub(fixed) as f64 / tokens.max(1) as f64;
    }

    /// Notes a save that has worked.
    pub fn note_saved(&mut self) {
        self.unused_saves += 1;
    }
}
