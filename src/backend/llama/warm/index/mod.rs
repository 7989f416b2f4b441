//! What one engine probably holds, what is on disk for it, and so what to save and to restore.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::archive::Saved;
use super::signature::{Prompt, Signature};
use super::slots::Slot;
use super::{CacheKind, SHORTEST_KEPT, WarmSetup};
use crate::base::units::Size;
use crate::base::usage::TokenUsage;

const MOST_CONVERSATIONS: usize = 32;
/// Losing less than this share of a conversation is not worth writing or reading all of it.
const NEGLIGIBLE: f64 = 1.0 / 16.0;
/// After so many saves that nobody came back to, the prompts are taken for a batch job's.
const MOST_UNCLAIMED: u32 = 8;

/// A conversation as its latest turn left it.
#[derive(Clone, Debug)]
pub struct Conversation {
    /// Its latest turn's place among all requests to the engine.
    pub turn: u64,
    pub signature: Arc<Signature>,
    pub prompt_tokens: u64,
    pub generated: u64,
    /// A turn that was broken off has left an unknown number of tokens after these.
    pub is_overrun: bool,
    pub is_unsaved: bool,
    /// Its earlier turns' files.
    pub outgrows: Vec<Arc<Saved>>,
    /// The tokens that a file would give back.
    on_disk: u64,
    has_returned: bool,
    /// The engine has overwritten it without keeping a copy.
    is_lost: bool,
}

impl Conversation {
    pub fn tokens(&self) -> u64 {
        self.prompt_tokens + self.generated
    }

    /// Drafting leaves a few tokens more or fewer.
    pub fn may_have(&self, tokens: u64) -> bool {
        tokens >= self.prompt_tokens && (self.is_overrun || tokens.abs_diff(self.tokens()) <= 64)
    }

    pub fn may_be_in(&self, slot: &Slot) -> bool {
        let is_like = self.is_overrun || slot.generated.is_none_or(|count| count == self.generated);
        !slot.is_busy && slot.task.is_some() && slot.tokens.map_or(is_like, |it| self.may_have(it))
    }

    /// The same prompt again adds nothing, and rewinding it a second time would abort the engine.
    fn is_worth_a_file(&self, memory: CacheKind) -> bool {
        let is_repeat = self
            .outgrows
            .iter()
            .any(|it| it.signature == self.signature && it.tokens + 16 >= self.prompt_tokens);
        !is_repeat && (memory == CacheKind::Full || self.prompt_tokens >= SHORTEST_KEPT)
    }

    fn is_continued_by(&self, next: &Prompt) -> bool {
        self.signature.share_in(next) >= 1.0 - NEGLIGIBLE
    }

    /// The engine reuses a slot that is mostly like a new prompt, and then looks no further.
    fn yields_its_slot_to(&self, next: &Prompt) -> bool {
        let share = self.signature.share_in(next);
        share >= 0.4 && share * self.signature.length as f64 >= 0.08 * next.signature.length as f64
    }
}

/// How a request has ended.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// The engine has not touched a slot for it.
    Refused,
    BrokenOff,
    Answered(TokenUsage),
}

pub struct ConversationIndex {
    pub setup: WarmSetup,
    pub saved: Vec<Arc<Saved>>,
    /// The most recent first.
    conversations: Vec<Conversation>,
    open: BTreeMap<u64, Arc<Prompt>>,
    turns: u64,
    unclaimed_saves: u32,
    /// Until a conversation that should have been in the engine's prompt cache was not.
    trusts_prompt_cache: bool,
}

impl ConversationIndex {
    pub fn new(setup: WarmSetup) -> Self {
        Self {
            setup,
            saved: Vec::new(),
            conversations: Vec::new(),
            open: BTreeMap::new(),
            turns: 0,
            unclaimed_saves: 0,
            trusts_prompt_cache: true,
        }
    }

    pub fn open_turns(&self) -> usize {
        self.open.len()
    }

    /// Whether it matters which of `next` and the open requests the engine takes first.
    pub fn needs_order(&self, next: &Prompt) -> bool {
        !self.open.is_empty() && (next.is_long() || self.open.values().any(|open| open.is_long()))
    }

    pub fn conversations(&self) -> Vec<Conversation> {
        self.conversations.clone()
    }

    pub fn size_of(&self, tokens: u64) -> Size {
        Size(tokens).times(self.setup.bytes_per_token)
    }

    /// The engine would queue it, and then start it on a slot that nobody has had the time to save.
    pub fn must_wait(&self, next: &Prompt) -> bool {
        self.open.len() >= self.setup.slots
            && (self.open.values().any(|open| open.is_long()) || self.to_restore(next).is_some())
    }

    /// The tokens of `saved` that a prompt would not have to read again.
    fn usable(&self, saved: &Saved, next: &Prompt) -> u64 {
        let share = saved.signature.share_in(next);
        match self.setup.memory {
            _ if saved.tokens >= self.setup.context => 0,
            _ if share == 1.0 => saved.tokens,
            CacheKind::Full => (saved.prompt_tokens as f64 * share) as u64,
            CacheKind::Sliding | CacheKind::Recurrent => 0,
        }
    }

    fn unsaved(&self) -> impl Iterator<Item = &Conversation> {
        let is_in_use = |it: &Conversation| self.open.values().any(|open| it.is_continued_by(open));
        self.conversations.iter().filter(move |it| it.is_unsaved && !it.is_lost && !is_in_use(it))
    }

    pub fn to_save_at_stop(&self) -> Vec<u64> {
        self.unsaved().map(|conversation| conversation.turn).collect()
    }

    /// Any other request may take a conversation's slot, or move it where it cannot be saved from.
    /// One that has grown only a little is left, so that all saves together write a few times its
    /// final size, however many turns it has.
    pub fn to_save_before(&self, next: &Prompt) -> Vec<u64> {
        let is_worth_it = |it: &&Conversation| {
            let is_batch =
                self.unclaimed_saves >= MOST_UNCLAIMED && !it.has_returned && next.is_long();
            !is_batch && (it.on_disk as f64) < it.tokens() as f64 * (1.0 - NEGLIGIBLE)
        };
        self.unsaved()
            .filter(|it| !it.is_continued_by(next))
            .filter(is_worth_it)
            .map(|it| it.turn)
            .collect()
    }

    /// The tokens of `next` that the engine will probably find by itself.
    pub fn held_of(&self, next: &Prompt) -> u64 {
        let latest = self.conversations.first().filter(|it| it.turn == self.turns);
        let mut in_prompt_cache = Size::ZERO;
        let held = self.conversations.iter().filter(|it| !it.is_lost).filter(|it| {
            let since = (self.turns - it.turn) as usize;
            let is_in_slot =
                since == 0 || (!self.setup.clears_idle_slots && since < self.setup.slots);
            in_prompt_cache += if is_in_slot { Size::ZERO } else { self.size_of(it.tokens()) };
            // Checkpoints take their share of the cache too.
            let is_cached =
                self.trusts_prompt_cache && in_prompt_cache <= self.setup.prompt_cache.times(0.7);
            is_in_slot
                || (is_cached && !latest.is_some_and(|latest| latest.yields_its_slot_to(next)))
        });
        let shared = |it: &Conversation| (it.tokens() as f64 * it.signature.share_in(next)) as u64;
        held.map(shared).max().unwrap_or(0)
    }

    pub fn to_restore(&self, next: &Prompt) -> Option<Arc<Saved>> {
        let best = self.saved.iter().max_by_key(|saved| self.usable(saved, next))?;
        let gain = self.usable(best, next).saturating_sub(self.held_of(next));
        (gain >= SHORTEST_KEPT / 2 && gain as f64 >= best.tokens as f64 * NEGLIGIBLE)
            .then(|| best.clone())
    }

    /// A restore overwrites a slot without the copy that a request would have made.
    pub fn note_restore(&mut self, has_erased_all: bool) {
        let (turns, slots) = (self.turns, self.setup.slots);
        for conversation in &mut self.conversations {
            let since = (turns - conversation.turn) as usize;
            conversation.is_lost |= since + 1 == slots || (has_erased_all && since < slots);
        }
    }

    pub fn note_missed_prompt_cache(&mut self) {
        self.trusts_prompt_cache = false;
    }

    pub fn begin(&mut self, prompt: Arc<Prompt>) -> u64 {
        if self.saved.iter().any(|saved| saved.signature.share_in(&prompt) == 1.0) {
            self.unclaimed_saves = 0;
        }
        self.turns += 1;
        self.open.insert(self.turns, prompt);
        self.turns
    }

    pub fn end(&mut self, turn: u64, outcome: Outcome) {
        let Some(prompt) = self.open.remove(&turn).filter(|_| !matches!(outcome, Outcome::Refused))
        else {
            return;
        };
        let earlier = self.conversations.iter().position(|it| it.is_continued_by(&prompt));
        let earlier = earlier.map(|at| self.conversations.remove(at));
        if earlier.is_none()
            && let Some(taken) =
                self.conversations.iter_mut().find(|it| it.yields_its_slot_to(&prompt))
        {
            taken.is_lost = true;
        }
        let shares = || self.saved.iter().map(|saved| (saved, saved.signature.share_in(&prompt)));
        let mut conversation = Conversation {
            turn,
            signature: prompt.signature.clone(),
            prompt_tokens: SHORTEST_KEPT,
            generated: 0,
            is_overrun: true,
            // Without the prompt's length it could not be rewound.
            is_unsaved: self.setup.memory == CacheKind::Full,
            outgrows: shares()
                .filter(|(_, share)| *share == 1.0)
                .map(|(it, _)| it.clone())
                .collect(),
            on_disk: self.saved.iter().map(|saved| self.usable(saved, &prompt)).max().unwrap_or(0),
            has_returned: earlier.is_some(),
            is_lost: false,
        };
        match (outcome, earlier) {
            (Outcome::Answered(timings), _) => {
                conversation.prompt_tokens =
                    timings.reused_tokens.saturating_add(timings.read_tokens).min(1 << 40);
                (conversation.generated, conversation.is_overrun) =
                    (timings.generated_tokens.min(1 << 40), false);
                conversation.is_unsaved = conversation.is_worth_a_file(self.setup.memory);
            }
            (_, Some(earlier)) if earlier.signature.share_in(&prompt) == 1.0 => {
                conversation = Conversation {
                    turn,
                    is_overrun: true,
                    is_lost: false,
                    outgrows: conversation.outgrows,
                    ..earlier
                };
            }
            _ if prompt.is_long() => {}
            _ => return,
        }
        if conversation.tokens() >= SHORTEST_KEPT && conversation.signature.length > 0 {
            let place = self.conversations.partition_point(|other| other.turn > turn);
            self.conversations.insert(place, conversation);
            self.conversations.truncate(MOST_CONVERSATIONS);
        }
    }

    /// Whether it has been saved or not, there is no second try before its next turn.
    pub fn note_tried(&mut self, turn: u64) {
        self.conversations
            .iter_mut()
            .filter(|it| it.turn == turn)
            .for_each(|it| it.is_unsaved = false);
    }

    pub fn note_saved(&mut self, saved: &Saved) {
        self.setup.bytes_per_token = saved.bytes.0 as f64 / saved.tokens.max(1) as f64;
        self.unclaimed_saves += 1;
    }
}
