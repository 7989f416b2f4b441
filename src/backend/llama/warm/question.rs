//! A checkpoint before the user's last question, for a sliding-window model's file.
//!
//! A running engine holds more than one window, and so can go back to where a question is edited.
//! A file holds exactly one, and can go back only to a checkpoint. The engine makes one before each
//! question, unless it fails to find the user's messages in the model's template.
//!
//! In that case the slot is taken back to the question, which makes the checkpoint. It is dumped a
//! second time, and the checkpoint is copied into the first dump. That cuts off the conversation
//! in the slot, so it is done only when the engine is about to stop.

use std::time::Duration;

use tracing::debug;

use super::archive::PendingFile;
use super::checkpoints::{self, Trimmed};
use super::dump::{SlotDump, read_tokens, reserve_file};
use super::state::WarmState;
use super::{WarmSetup, disk};
use crate::backend::upstream::CallError;
use crate::base::units::Size;

/// How many tokens before the question the checkpoint is. Its first word may share a token with
/// the template's text.
const MARGIN: usize = 2;
/// A checkpoint of the engine's own will do if it is at most so many tokens earlier.
const NEAR_ENOUGH: u64 = 8;
/// How many tokens before the end of the dump a question is looked for.
const MOST_TOKENS_BACK: usize = 8192;
/// Going back processes one token. If it takes this long, the engine no longer had the window.
const REWIND_TIMEOUT: Duration = Duration::from_secs(5);

/// A checkpoint that a dump lacks.
pub struct MissingCheckpoint {
    /// The tokens that it has seen, and the one after them.
    tokens: Vec<i32>,
}

/// Finds the place before a dump's question, if the dump has no checkpoint there, the slot can
/// still go back to it, and that is worth another dump.
pub async fn find_missing_checkpoint(
    state: &WarmState,
    dump: &SlotDump,
    trimmed: &Trimmed,
) -> Option<MissingCheckpoint> {
    let question = dump.conversation.question.as_deref()?.trim();
    if trimmed.checkpoints.is_empty() {
        return None;
    }
    let mut tokens = dump.read_prompt().await.ok()?;
    let tail = &tokens[tokens.len().saturating_sub(MOST_TOKENS_BACK)..];
    let text = state.slots.text_of(tail).await?;
    let from_question = state.slots.count_tokens(&text[text.rfind(question)?..]).await?;
    let place = tokens.len().checked_sub(from_question + MARGIN)?;
    tokens.truncate(place + 1);

    let place = place as u64;
    let nearest = trimmed.checkpoints.iter().rfind(|tokens| **tokens <= place + MARGIN as u64);
    let gain = place.saturating_sub(nearest.copied().unwrap_or(0));
    let WarmSetup { window, window_capacity, .. } = state.index().setup;
    let earliest = trimmed.earliest.max(dump.written.tokens.saturating_sub(window_capacity));
    let is_in_reach = earliest.saturating_add(window) <= place || earliest == 0;
    let is_worth_it = dump.conversation.is_worth_another_dump(gain, dump.written.bytes);
    (gain > NEAR_ENOUGH && is_in_reach && is_worth_it).then_some(MissingCheckpoint { tokens })
}

/// Adds the checkpoint to the dump and to its list of `checkpoints`. If the engine does not make
/// it, the dump stays as it is. An error means that the dump may be damaged.
pub async fn add_checkpoint(
    state: &WarmState,
    dump: &mut SlotDump,
    missing: MissingCheckpoint,
    checkpoints: &mut Vec<u64>,
) -> Result<(), CallError> {
    let source = match dump_at(state, dump, &missing.tokens).await {
        Ok(source) => source,
        Err(error) => {
            debug!("a conversation is saved without a checkpoint at its question: {error}");
            return Ok(());
        }
    };
    let WarmSetup { window, .. } = state.index().setup;
    let place = missing.tokens.len() as u64 - 1;
    let (from, to) = (source.path().to_owned(), dump.file.path().to_owned());
    let copy = move || checkpoints::copy(&from, place, window, &to);
    if let Some(length) = disk::on_file(dump.file.name.clone(), copy).await? {
        dump.written.bytes = Size(length);
        checkpoints.insert(checkpoints.partition_point(|tokens| *tokens < place), place);
    }
    source.remove().await;
    Ok(())
}

/// Takes the dump's slot back to `tokens`, and dumps it into a new file.
async fn dump_at(
    state: &WarmState,
    dump: &SlotDump,
    tokens: &[i32],
) -> Result<PendingFile, CallError> {
    let file = reserve_file(state, dump.written.bytes).await?;
    state.slots.go_back(Some(dump.slot), tokens, REWIND_TIMEOUT).await?;
    let written = state.slots.save(dump.slot, file.path()).await?;
    // A request that bypasses warm return may have taken the slot in between.
    if read_tokens(&file, written, tokens.len() as u64).await? != tokens {
        return Err(std::io::Error::other("its slot holds another conversation").into());
    }
    Ok(file)
}
