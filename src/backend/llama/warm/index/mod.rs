//! The heuristics that decide which conversations to save, and which to restore. They do no I/O.
//!
//! An engine holds conversations in its slots, and moves older ones to a prompt cache in RAM. It
//! does not say which is where, and only a slot can be saved. So the index follows the requests,
//! and works out what the engine has probably done with each.

pub mod conversation;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::archive::SavedConversation;
use super::signature::Prompt;
use super::{CacheKind, MIN_KEPT_TOKENS, WarmSetup};
use crate::base::units::Size;
use crate::base::usage::TokenUsage;
use conversation::{Conversation, NEGLIGIBLE_SHARE};

/// The most conversations that are followed. The oldest is forgotten.
const MOST_CONVERSATIONS: usize = 32;
/// After so many saves that nobody has come back to, the prompts are taken for a batch job's.
const MOST_UNUSED_SAVES: u32 = 8;
/// The share of the prompt cache that holds conversations. Checkpoints take the rest.
const USABLE_PROMPT_CACHE: f64 = 0.7;
/// A cap on the counts in a reply, so that sums of them cannot overflow.
const MOST_TOKENS: u64 = 1 << 40;

/// How a request has ended.
#[derive(Clone, Copy, Debug)]
pub enum TurnOutcome {
    /// The engine has refused it, and not touched a slot.
    Refused,
    /// It has ended without a count of its tokens, as when the client leaves.
    Interrupted,
    Answered(TokenUsage),
}

/// What one engine probably holds, and what is on disk for it. A *turn* is one request.
pub struct ConversationIndex {
    pub setup: WarmSetup,
    /// The files that this engine can restore.
    pub saved: Vec<Arc<SavedConversation>>,
    /// The conversations that the engine has served, the most recent first.
    conversations: Vec<Conversation>,
    /// The prompts of the turns that have begun and not ended, by their numbers.
    open: BTreeMap<u64, Arc<Prompt>>,
    /// The number of the turn that began last.
    last_turn: u64,
    /// The saves since a prompt last continued a saved conversation.
    unused_saves: u32,
    /// True until a conversation that should have been in the engine's prompt cache was not.
    trusts_prompt_cache: bool,
}

impl ConversationIndex {
    pub fn new(setup: WarmSetup) -> Self {
        Self {
            setup,
            saved: Vec::new(),
            conversations: Vec::new(),
            open: BTreeMap::new(),
            last_turn: 0,
            unused_saves: 0,
            trusts_prompt_cache: true,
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
        Size(tokens).times(self.setup.bytes_per_token)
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
        self.unsaved().map(|conversation| conversation.turn).collect()
    }

    /// The turns of the conversations to save before `next` goes to the engine.
    ///
    /// Any other request may take a conversation's slot, or move it to the prompt cache, from
    /// which it cannot be saved. Two kinds are left out. One has grown only a little since its
    /// last save: so all its saves together write a few times its final size, however many turns
    /// it has. The other is a first turn in what looks like a batch job.
    pub fn to_save_before(&self, next: &Prompt) -> Vec<u64> {
        let is_batch_job = self.unused_saves >= MOST_UNUSED_SAVES && next.is_long();
        self.unsaved()
            .filter(|conversation| !conversation.is_continued_by(next))
            .filter(|conversation| conversation.has_outgrown_its_file())
            .filter(|conversation| conversation.has_returned || !is_batch_job)
            .map(|conversation| conversation.turn)
            .collect()
    }

    /// The conversations that need saving, and that are neither lost nor in their next turn.
    fn unsaved(&self) -> impl Iterator<Item = &Conversation> {
        self.conversations.iter().filter(|conversation| {
            conversation.needs_saving
                && !conversation.is_lost
                && !self.open.values().any(|prompt| conversation.is_continued_by(prompt))
        })
    }

    /// The file to restore before `next` goes to the engine. It is the one that spares `next` the
    /// most tokens, if that is clearly more than the engine would reuse by itself.
    pub fn to_restore(&self, next: &Prompt) -> Option<Arc<SavedConversation>> {
        let best = self.saved.iter().max_by_key(|saved| self.usable_tokens(saved, next))?;
        let gain = self.usable_tokens(best, next).saturating_sub(self.tokens_in_engine(next));
        let is_worth_reading =
            gain >= MIN_KEPT_TOKENS / 2 && gain as f64 >= best.tokens as f64 * NEGLIGIBLE_SHARE;
        is_worth_reading.then(|| best.clone())
    }

    /// The tokens of `saved` that `next` would not have to read again. Only a full cache can go
    /// back to where the two part: the others need a prompt that continues all of the saved one.
    fn usable_tokens(&self, saved: &SavedConversation, next: &Prompt) -> u64 {
        if saved.tokens >= self.setup.context {
            return 0;
        }
        let share = saved.signature.share_in(next);
        if share == 1.0 {
            return saved.tokens;
        }
        match self.setup.cache_kind {
            CacheKind::Full => (saved.prompt_tokens as f64 * share) as u64,
            CacheKind::Sliding | CacheKind::Recurrent => 0,
        }
    }

    /// The tokens of `next` that the engine will probably find by itself, in a slot or in its
    /// prompt cache. That cache holds the most recent conversations that have left their slots.
    pub fn tokens_in_engine(&self, next: &Prompt) -> u64 {
        let takes_latest_slot = (self.conversations.first())
            .is_some_and(|latest| latest.turn == self.last_turn && latest.yields_its_slot_to(next));
        let looks_in_cache = self.trusts_prompt_cache && !takes_latest_slot;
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

    /// Whether a conversation is probably still in its slot. Each later request takes the least
    /// recently used slot, and with some settings it clears all the idle ones.
    fn is_in_slot(&self, conversation: &Conversation) -> bool {
        let later_turns = (self.last_turn - conversation.turn) as usize;
        later_turns == 0 || (!self.setup.clears_idle_slots && later_turns < self.setup.slots)
    }

    /// Notes that a restore overwrites the least recently used slot. Unlike a request, it leaves
    /// no copy in the prompt cache.
    pub fn note_restore(&mut self) {
        for conversation in &mut self.conversations {
            let later_turns = (self.last_turn - conversation.turn) as usize;
            if later_turns + 1 == self.setup.slots {
                conversation.is_lost = true;
            }
        }
    }

    /// Notes that the slots have been erased, which leaves no copies either.
    pub fn note_slots_erased(&mut self) {
        for conversation in &mut self.conversations {
            let later_turns = (self.last_turn - conversation.turn) as usize;
            if later_turns < self.setup.slots {
                conversation.is_lost = true;
            }
        }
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

    /// Notes a save that has worked, and learns the size of a token's state from it.
    pub fn note_saved(&mut self, saved: &SavedConversation) {
        self.setup.bytes_per_token = saved.bytes.0 as f64 / saved.tokens.max(1) as f64;
        self.unused_saves += 1;
    }

    /// Notes that a request goes to the engine, and returns the number of its turn.
    pub fn begin(&mut self, prompt: Arc<Prompt>) -> u64 {
        if self.saved.iter().any(|saved| saved.signature.is_start_of(&prompt)) {
            self.unused_saves = 0;
        }
        self.last_turn += 1;
        self.open.insert(self.last_turn, prompt);
        self.last_turn
    }

    /// Notes that a turn has ended. It takes the place of the conversation that it continues, or
    /// else starts a new one.
    pub fn end(&mut self, turn: u64, outcome: TurnOutcome) {
        let Some(prompt) = self.open.remove(&turn) else {
            return;
        };
        let usage = match outcome {
            TurnOutcome::Refused => return,
            TurnOutcome::Interrupted => None,
            TurnOutcome::Answered(usage) => Some(usage),
        };
        let earlier = self.take_continued_by(&prompt);
        if earlier.is_none() {
            self.note_overwritten_by(&prompt);
        }
        let mut conversation = self.uncounted_conversation(turn, &prompt, earlier.is_some());
        if let Some(usage) = usage {
            conversation.prompt_tokens =
                usage.reused_tokens.saturating_add(usage.read_tokens).min(MOST_TOKENS);
            conversation.generated_tokens = usage.generated_tokens.min(MOST_TOKENS);
            conversation.is_interrupted = false;
            conversation.needs_saving = conversation.is_worth_a_file(self.setup.cache_kind);
        } else if let Some(earlier) = earlier
            && earlier.signature.is_start_of(&prompt)
        {
            // The slot still starts with all of the earlier turn, whose counts are known.
            conversation = Conversation {
                turn,
                is_interrupted: true,
                is_lost: false,
                earlier_files: conversation.earlier_files,
                ..earlier
            };
        } else if !prompt.is_long() {
            return;
        }
        self.remember(conversation);
    }

    /// Removes and returns the conversation that `prompt` is the next turn of.
    fn take_continued_by(&mut self, prompt: &Prompt) -> Option<Conversation> {
        let place = self.conversations.iter().position(|old| old.is_continued_by(prompt))?;
        Some(self.conversations.remove(place))
    }

    /// Notes that a new conversation has taken the slot of one that starts alike, if there is one.
    fn note_overwritten_by(&mut self, prompt: &Prompt) {
        let similar = self.conversations.iter_mut().find(|old| old.yields_its_slot_to(prompt));
        if let Some(similar) = similar {
            similar.is_lost = true;
        }
    }

    /// The conversation that a turn leaves, as far as it is known without the reply's counts.
    fn uncounted_conversation(
        &self,
        turn: u64,
        prompt: &Prompt,
        has_returned: bool,
    ) -> Conversation {
        let earlier_files = self.saved.iter().filter(|saved| saved.signature.is_start_of(prompt));
        let usable = self.saved.iter().map(|saved| self.usable_tokens(saved, prompt));
        Conversation {
            turn,
            signature: prompt.signature.clone(),
            prompt_tokens: MIN_KEPT_TOKENS,
            generated_tokens: 0,
            is_interrupted: true,
            // The other kinds would have to be rewound, which takes the prompt's true length.
            needs_saving: self.setup.cache_kind == CacheKind::Full,
            earlier_files: earlier_files.cloned().collect(),
            tokens_on_disk: usable.max().unwrap_or(0),
            has_returned,
            is_lost: false,
        }
    }

    /// Adds a conversation at its turn's place, unless it is too short or has no text.
    fn remember(&mut self, conversation: Conversation) {
        if conversation.tokens() < MIN_KEPT_TOKENS || conversation.signature.length == 0 {
            return;
        }
        let place = self.conversations.partition_point(|other| other.turn > conversation.turn);
        self.conversations.insert(place, conversation);
        self.conversations.truncate(MOST_CONVERSATIONS);
    }
}
