//! One conversation that an engine has served, and how to recognise it again.

use std::sync::Arc;

use crate::backend::llama::warm::archive::SavedConversation;
use crate::backend::llama::warm::signature::{Prompt, Signature};
use crate::backend::llama::warm::slots::Slot;
use crate::backend::llama::warm::{CacheKind, MIN_KEPT_TOKENS};
use crate::base::units::Size;

/// Losing less than this share of a conversation is not worth writing or reading all of it.
pub const NEGLIGIBLE_SHARE: f64 = 1.0 / 16.0;
/// How far a slot's count of tokens may be from the reply's. Speculative decoding leaves a few
/// more or fewer.
const COUNT_TOLERANCE: u64 = 64;
/// How many tokens a file may be shorter than its prompt, since a rewind drops the last few.
const REWIND_TOLERANCE: u64 = 16;
/// The engine puts a new prompt into an old conversation's slot if their common start is about
/// this share of the conversation, and [`SIMILAR_SHARE_OF_PROMPT`] of the prompt.
const SIMILAR_SHARE_OF_CONVERSATION: f64 = 0.4;
const SIMILAR_SHARE_OF_PROMPT: f64 = 0.08;

/// The speed at which a save is taken to write: a slow SSD's, 500 MB a second.
const BYTES_SAVED_PER_MS: f64 = 500_000.0;

/// A save that takes less than this is not noticed beside a load.
const UNNOTICED_MS: f64 = 100.0;

/// A conversation as its latest turn left it.
#[derive(Clone, Debug)]
pub struct Conversation {
    /// The number of its latest turn, counted over all requests to the engine.
    pub turn: u64,
    /// The signature of that turn's prompt.
    pub signature: Arc<Signature>,
    pub prompt_tokens: u64,
    pub generated_tokens: u64,
    /// Whether the turn was broken off. Its slot then holds an unknown number of further tokens.
    pub is_interrupted: bool,
    /// Whether the turn is worth a file, and no save of it has been tried.
    pub needs_saving: bool,
    /// The question with which its prompt ends. Only a sliding window has a use for it.
    pub question: Option<String>,
    /// Whether it is a session's first turn, with a long shared start that has no file yet.
    pub has_new_start: bool,
    /// Whether its file lacks a checkpoint that only a save before a stop can add.
    pub(super) lacks_checkpoint: bool,
    /// The files of its earlier turns.
    pub(super) earlier_files: Vec<Arc<SavedConversation>>,
    /// The lengths, in tokens, of its latest prompts that ended with a message of the user's.
    pub user_turns: Vec<u64>,
    /// The length of the prompt before its latest, in tokens.
    pub(super) previous_turn: Option<u64>,
    /// The time that the engine took for each token that it read of the latest prompt.
    pub(super) ms_per_token: f64,
    /// How many of its tokens the best file would give back.
    pub(super) tokens_on_disk: u64,
    /// Whether this engine has served an earlier turn of it.
    pub(super) has_returned: bool,
    /// Whether the engine has overwritten it without keeping a copy.
    pub(super) is_lost: bool,
}

impl Conversation {
    /// The tokens of its prompt and of the reply.
    pub fn tokens(&self) -> u64 {
        self.prompt_tokens + self.generated_tokens
    }

    /// Whether a slot with this many tokens could be the one that holds it.
    pub fn may_have(&self, tokens: u64) -> bool {
        let is_near = tokens.abs_diff(self.tokens()) <= COUNT_TOLERANCE;
        tokens >= self.prompt_tokens && (self.is_interrupted || is_near)
    }

    /// Whether `slot` could hold it, by whichever count this build of the engine reports.
    pub fn may_be_in(&self, slot: &Slot) -> bool {
        if slot.is_busy || slot.task.is_none() {
            return false;
        }
        match (slot.tokens, slot.generated_tokens) {
            (Some(tokens), _) => self.may_have(tokens),
            (None, Some(generated)) => self.is_interrupted || generated == self.generated_tokens,
            (None, None) => true,
        }
    }

    /// Whether a file of this turn would be of use.
    ///
    /// The same prompt again adds nothing, and rewinding it a second time would abort the engine.
    /// Only a full cache keeps the reply too, so for the others the prompt alone must be long.
    pub(super) fn is_worth_a_file(&self, cache: CacheKind) -> bool {
        let is_repeat = self.earlier_files.iter().any(|file| {
            file.signature == self.signature && file.tokens + REWIND_TOLERANCE >= self.prompt_tokens
        });
        !is_repeat && (cache == CacheKind::Full || self.prompt_tokens >= MIN_KEPT_TOKENS)
    }

    /// Whether it has grown enough to be written again, as a file of `size`: by more than a
    /// negligible share, or by more tokens than the engine reads in the time of that save.
    pub(super) fn has_outgrown_its_file(&self, size: Size) -> bool {
        let unsaved = self.tokens().saturating_sub(self.tokens_on_disk) as f64;
        unsaved > self.tokens() as f64 * NEGLIGIBLE_SHARE
            || unsaved * self.ms_per_token > size.0 as f64 / BYTES_SAVED_PER_MS
    }

    /// Whether a second file of `size` is written unnoticed, or sooner than `tokens` are read.
    pub fn is_worth_another_dump(&self, tokens: u64, size: Size) -> bool {
        size.0 as f64 / BYTES_SAVED_PER_MS < UNNOTICED_MS.max(tokens as f64 * self.ms_per_token)
    }

    /// The files that a new save makes needless. A shared start stays, for the next session.
    pub fn outgrown_files(&self) -> Vec<Arc<SavedConversation>> {
        let is_outgrown = |file: &&Arc<SavedConversation>| {
            !file.is_shared_start() || (self.has_new_start && file.signature == self.signature)
        };
        self.earlier_files.iter().filter(is_outgrown).cloned().collect()
    }

    /// The lengths of the prompts to whose ends a later request may go back.
    ///
    /// A repeated or edited question goes back to the latest, and a turn that is taken back to the
    /// one before. A template or a client that drops old reasoning goes back to the user's last turn.
    pub fn turn_ends(&self) -> Vec<u64> {
        let mut ends = self.user_turns.clone();
        ends.extend(self.previous_turn);
        // The latest has no known length if it was broken off.
        ends.push(u64::MAX);
        ends
    }

    /// Whether `next` is its next turn, which starts with all or nearly all of its prompt.
    pub(super) fn is_continued_by(&self, next: &Prompt) -> bool {
        self.signature.share_in(next) >= 1.0 - NEGLIGIBLE_SHARE
    }

    /// Whether the engine would put `next` into this conversation's slot because the two start
    /// alike. It then neither copies the slot to its prompt cache, nor looks there for a better one.
    pub(super) fn yields_its_slot_to(&self, next: &Prompt) -> bool {
        self.attracts(next) && self.signature.share_in(next) >= SIMILAR_SHARE_OF_CONVERSATION
    }

    /// Whether the engine would prefer this conversation's slot for `next` to an empty one.
    pub(super) fn attracts(&self, next: &Prompt) -> bool {
        let common_length = self.signature.length_shared_with(next) as f64;
        common_length > SIMILAR_SHARE_OF_PROMPT * next.signature.length as f64
    }

    /// About how many of its tokens `next` starts with.
    pub(super) fn tokens_shared_with(&self, next: &Prompt) -> u64 {
        self.signature.tokens_shared_with(next, self.tokens())
    }
}
