//! Following the requests to an engine: which conversation each one continues, starts or overwrites.

use std::sync::Arc;

use super::ConversationIndex;
use super::conversation::Conversation;
use crate::backend::llama::warm::signature::Prompt;
use crate::backend::llama::warm::{CacheKind, MIN_KEPT_TOKENS, WarmSetup};
use crate::base::usage::TokenUsage;

/// The most conversations that are followed. The oldest is forgotten.
const MOST_CONVERSATIONS: usize = 32;
/// A cap on the counts in a reply, so that sums of them cannot overflow.
const MOST_TOKENS: u64 = 1 << 40;
/// How many of the user's latest turns a file can go back to. One of them may be a side request.
const KEPT_USER_TURNS: usize = 3;
/// The fewest tokens that a shared start must have to get a file of its own.
const MIN_START_TOKENS: u64 = 4096;

/// How a request has ended.
#[derive(Clone, Copy, Debug)]
pub enum TurnOutcome {
    /// The engine has refused it, and not touched a slot.
    Refused,
    /// It has ended without a count of its tokens, as when the client leaves.
    Interrupted,
    Answered(TokenUsage),
}

impl ConversationIndex {
    /// Notes that a request goes to the engine, and returns the number of its turn.
    pub fn begin(&mut self, prompt: Arc<Prompt>) -> u64 {
        if self.saved.iter().any(|saved| saved.signature.is_start_of(&prompt)) {
            self.unused_saves = 0;
        }
        self.last_turn += 1;
        let similar = if self.has_restored { None } else { self.most_similar_slot(&prompt) };
        self.has_restored = false;
        let WarmSetup { slots, clears_idle_slots, .. } = self.setup;
        self.occupancy.begin(self.last_turn, similar, slots, clears_idle_slots);
        self.open.insert(self.last_turn, prompt);
        self.last_turn
    }

    /// The turn whose idle slot the engine will give to `prompt` for its similarity, if any.
    fn most_similar_slot(&self, prompt: &Prompt) -> Option<u64> {
        let similar =
            self.conversations.iter().filter(|old| self.is_in_slot(old) && old.attracts(prompt));
        similar.max_by_key(|old| old.signature.length_shared_with(prompt)).map(|old| old.turn)
    }

    /// Notes that a turn has ended. It takes the place of the conversation that it continues, or
    /// else starts a new one.
    pub fn end(&mut self, turn: u64, outcome: TurnOutcome) {
        let Some(prompt) = self.open.remove(&turn) else {
            return;
        };
        let usage = match outcome {
            TurnOutcome::Refused => return self.occupancy.cancel(turn),
            TurnOutcome::Interrupted => None,
            TurnOutcome::Answered(usage) => Some(usage),
        };
        self.occupancy.end(turn);
        let (previous_turn, mut user_turns) = self.history_of(&prompt);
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
            conversation.ms_per_token = usage.prompt_ms / usage.read_tokens.max(1) as f64;
            user_turns.retain(|tokens| *tokens < conversation.prompt_tokens);
            if !prompt.is_tool_step {
                user_turns.push(conversation.prompt_tokens);
            }
            user_turns.drain(..user_turns.len().saturating_sub(KEPT_USER_TURNS));
            conversation.needs_saving = conversation.is_worth_a_file(self.setup.cache_kind);
            conversation.has_new_start = self.has_new_start(&prompt, &usage);
            if self.setup.cache_kind == CacheKind::Sliding {
                conversation.question = prompt.question_text();
            }
        } else if let Some(earlier) = earlier
            && earlier.signature.is_start_of(&prompt)
        {
            // The slot still starts with all of the earlier turn, whose counts are known.
            conversation = Conversation {
                turn,
                is_interrupted: true,
                is_lost: false,
                question: None,
                has_new_start: false,
                lacks_checkpoint: false,
                earlier_files: conversation.earlier_files,
                ..earlier
            };
        } else if !prompt.is_long() {
            return;
        }
        self.remember(Conversation { previous_turn, user_turns, ..conversation });
    }

    /// Whether `prompt` has a long shared start, and that has no file or one that was of no use.
    fn has_new_start(&self, prompt: &Prompt, usage: &TokenUsage) -> bool {
        let share = prompt.start_length() as f64 / prompt.signature.length.max(1) as f64;
        let tokens = (usage.reused_tokens.saturating_add(usage.read_tokens) as f64 * share) as u64;
        let has_file = (self.saved.iter())
            .any(|file| file.is_shared_start() && file.signature.has_shared_start_of(prompt));
        tokens >= MIN_START_TOKENS && (!has_file || usage.reused_tokens < tokens / 2)
    }

    /// The earlier turns of the conversation that shares the most text with `prompt`, in the engine
    /// or on disk: the length of its latest prompt, and of the user's latest turns.
    fn history_of(&self, prompt: &Prompt) -> (Option<u64>, Vec<u64>) {
        let on_disk =
            self.saved.iter().map(|file| (&file.signature, file.prompt_tokens, &file.user_turns));
        let served = self.conversations.iter().rev();
        let served = served.map(|old| (&old.signature, old.prompt_tokens, &old.user_turns));
        let nearest = on_disk
            .chain(served)
            .max_by_key(|(signature, ..)| signature.length_shared_with(prompt));
        match nearest {
            Some((signature, tokens, user_turns)) if signature.share_in(prompt) > 0.0 => {
                (Some(tokens), user_turns.clone())
            }
            _ => (None, Vec::new()),
        }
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
            // Otherwise it would have to be rewound, which takes the prompt's true length.
            needs_saving: self.files_can_go_back() == Some(true),
            question: None,
            has_new_start: false,
            lacks_checkpoint: false,
            user_turns: Vec::new(),
            previous_turn: None,
            ms_per_token: 0.0,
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
