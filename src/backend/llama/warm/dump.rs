//! Finding conversations in the engine's slots, and having the engine write them to files.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::debug;

use super::archive::PendingFile;
use super::index::conversation::Conversation;
use super::slots::{self, Slot, Written};
use super::state::WarmState;
use super::{WarmSetup, disk};
use crate::backend::upstream::CallError;
use crate::base::units::Size;

/// The pauses before each further look at a slot that is still busy. The engine needs about a
/// second without requests to notice that a client has left, so looking more often would not help.
const SETTLING_PAUSES: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(1200), Duration::from_millis(1200)];

/// A slot that the engine has written to a file, which is not yet in the archive.
pub struct SlotDump {
    pub conversation: Conversation,
    pub slot: u64,
    pub file: PendingFile,
    pub written: Written,
    pub started: Instant,
}

impl SlotDump {
    /// Reads the tokens of its conversation's prompt.
    pub async fn read_prompt(&self) -> io::Result<Vec<i32>> {
        read_tokens(&self.file, self.written, self.conversation.prompt_tokens).await
    }
}

/// Reads the first `wanted` tokens of a file that the engine has written.
pub async fn read_tokens(
    file: &PendingFile,
    written: Written,
    wanted: u64,
) -> io::Result<Vec<i32>> {
    let path = file.path().to_owned();
    disk::on_file(file.name.clone(), move || slots::tokens_in(&path, written.tokens, wanted)).await
}

/// The error for a conversation whose file would take `size`.
pub fn too_large(size: Size) -> CallError {
    io::Error::other(format!("its {size} exceed gateway.warm-disk")).into()
}

/// Finds the slot of each of `turns`, and adds its dump to `dumps`, which keeps them at a failure.
///
/// The engine does not say which conversation a slot holds. But slots and conversations are both
/// listed in the order of their last use, so they are paired in that order, where their counts
/// agree. A newer conversation that is not to be saved still takes its slot out of the choice.
pub async fn dump_all(
    state: &WarmState,
    turns: &[u64],
    dumps: &mut Vec<SlotDump>,
) -> Result<(), CallError> {
    let mut slots = settled_slots(state).await?;
    let mut conversations = state.index().conversations();
    conversations.retain(|conversation| turns.iter().any(|turn| conversation.turn >= *turn));
    // Those that have probably left their slots choose last. An interrupted one would fit any slot,
    // so it chooses after the others of its kind, and gets only one try.
    conversations.sort_by_key(|conversation| {
        (!state.index().is_in_slot(conversation), conversation.is_interrupted)
    });
    for conversation in conversations {
        let fitting = slots.iter().filter(|slot| conversation.may_be_in(slot));
        let mut candidates: Vec<u64> = fitting.map(|slot| slot.id).collect();
        if conversation.is_interrupted {
            candidates.truncate(1);
        }
        let mut taken = candidates.first().copied();
        if turns.contains(&conversation.turn) {
            let dump = dump_first_match(state, conversation, &candidates).await?;
            taken = dump.as_ref().map(|dump| dump.slot);
            dumps.extend(dump);
        }
        slots.retain(|slot| Some(slot.id) != taken);
    }
    Ok(())
}

/// Lists the slots, and waits a little for one that is still busy although its client has left.
async fn settled_slots(state: &WarmState) -> Result<Vec<Slot>, CallError> {
    for pause in SETTLING_PAUSES {
        let slots = state.slots.list().await?;
        if state.index().open_turns() > 0 || slots.iter().all(|slot| !slot.is_busy) {
            return Ok(slots);
        }
        sleep(pause).await;
    }
    state.slots.list().await
}

/// Dumps each of `candidates` in turn, until one has as many tokens as the conversation. Some
/// builds tell a slot's count only by saving it.
async fn dump_first_match(
    state: &WarmState,
    conversation: Conversation,
    candidates: &[u64],
) -> Result<Option<SlotDump>, CallError> {
    for &slot in candidates {
        let started = Instant::now();
        let file = make_room_for(state, &conversation).await?;
        let written = state.slots.save(slot, file.path()).await?;
        if conversation.may_have(written.tokens) {
            return Ok(Some(SlotDump { conversation, slot, file, written, started }));
        }
    }
    debug!("a conversation of {} tokens is in no slot of {}", conversation.tokens(), state.model);
    Ok(None)
}

/// Makes room in the archive for a conversation, and names its file.
async fn make_room_for(
    state: &WarmState,
    conversation: &Conversation,
) -> Result<PendingFile, CallError> {
    let WarmSetup { key, budget, .. } = state.index().setup;
    let size = state.index().size_of(conversation.tokens());
    // The size is a guess. Up to twice the budget it is worth a try, but not the other files.
    if size.times(0.5) > budget {
        return Err(too_large(size));
    }
    let room = if size < budget { size } else { Size::ZERO };
    let archive = state.archive.clone();
    let earlier_files = conversation.outgrown_files();
    let reserving = disk::on_folder(move || {
        archive.make_room(key, room, budget, &earlier_files);
        archive.pending_file(key, size)
    });
    Ok(reserving.await?)
}

/// Names a new file of about `size`, and removes nothing for it.
pub async fn reserve_file(state: &WarmState, size: Size) -> io::Result<PendingFile> {
    let archive = state.archive.clone();
    let key = state.index().setup.key;
    disk::on_folder(move || archive.pending_file(key, size)).await
}
