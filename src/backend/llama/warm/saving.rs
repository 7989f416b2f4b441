//! Finding conversations in the engine's slots, and putting them on disk.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::archive::{PendingFile, SavedConversation, partly_written};
use super::checkpoints::{self, Trimmed};
use super::index::conversation::Conversation;
use super::slots::{self, Slot, Written};
use super::state::WarmState;
use super::{CacheKind, WarmSetup, disk};
use crate::backend::upstream::CallError;
use crate::base::units::Size;

/// The pauses before each further look at a slot that is still busy. The engine needs about a
/// second without requests to notice that a client has left, so looking more often would not help.
const SETTLING_PAUSES: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(1200), Duration::from_millis(1200)];
/// About how many tokens a sliding window can go back, so that a shorter reply needs no rewind.
const WINDOW_SLACK: u64 = 256;

/// Why conversations are saved.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The engine is about to lose them, so this is the last chance.
    BeforeLoss,
    /// The engine is idle, and they may well go on in their slots.
    Idle,
}

/// A slot that the engine has written to a file, which is not yet in the archive.
struct SlotDump {
    conversation: Conversation,
    slot: u64,
    file: PendingFile,
    written: Written,
    started: Instant,
}

/// Saves the conversations whose latest turns are `turns`. A failure is logged.
pub async fn save(state: &WarmState, turns: &[u64], occasion: Occasion) {
    if turns.is_empty() {
        return;
    }
    // All are dumped first, because a rewind is a request, and may clear the idle slots.
    let mut dumps = Vec::new();
    if let Err(error) = dump_all(state, turns, &mut dumps).await {
        report_failure(state, &error);
    }
    let mut are_slots_intact = true;
    let mut tried = turns.to_vec();
    for dump in dumps {
        let turn = dump.conversation.turn;
        match finish(state, dump, occasion, &mut are_slots_intact).await {
            Ok(Finished::Saved) => {}
            Ok(Finished::LeftForLater) => tried.retain(|other| *other != turn),
            Err(error) => report_failure(state, &error),
        }
    }
    for turn in tried {
        state.index().note_tried(turn);
    }
}

fn report_failure(state: &WarmState, error: &CallError) {
    if let CallError::Unsupported(message) = error {
        state.switch_off(&format!("the engine cannot save its slots ({message})"));
    } else {
        warn!(
            "a conversation of model '{}' is not saved, and will be read again: {error}",
            state.model
        );
    }
}

fn too_large(size: Size) -> CallError {
    io::Error::other(format!("its {size} exceed gateway.warm-disk")).into()
}

/// Finds the slot of each of `turns`, and adds its dump to `dumps`, which keeps them at a failure.
///
/// The engine does not say which conversation a slot holds. But slots and conversations are both
/// listed in the order of their last use, so they are paired in that order, where their counts
/// agree. A newer conversation that is not to be saved still takes its slot out of the choice.
async fn dump_all(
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
        let file = reserve_file(state, &conversation).await?;
        let written = state.slots.save(slot, file.path()).await?;
        if conversation.may_have(written.tokens) {
            return Ok(Some(SlotDump { conversation, slot, file, written, started }));
        }
    }
    debug!("a conversation of {} tokens is in no slot of {}", conversation.tokens(), state.model);
    Ok(None)
}

/// Makes room in the archive for a conversation, and names its file.
async fn reserve_file(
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
    let earlier_files = conversation.earlier_files.clone();
    let reserving = disk::on_folder(move || {
        archive.make_room(key, room, budget, &earlier_files);
        archive.pending_file(key, size)
    });
    Ok(reserving.await?)
}

/// Whether a conversation must be taken back to the end of its prompt before it is saved. Its next
/// turn may differ from the reply on, and without checkpoints only a full cache can go back that far.
fn needs_rewind(conversation: &Conversation, cache: CacheKind) -> bool {
    match cache {
        CacheKind::Full => false,
        CacheKind::Sliding => {
            conversation.generated_tokens > WINDOW_SLACK || conversation.is_interrupted
        }
        CacheKind::Recurrent => true,
    }
}

/// What has become of a dump.
enum Finished {
    Saved,
    /// It needs a rewind, which waits until the engine is about to lose it.
    LeftForLater,
}

/// Puts a dump in the archive. One without checkpoints is first rewound and dumped again, if its
/// model needs that. `are_slots_intact` turns false once a rewind has cleared the other slots.
async fn finish(
    state: &WarmState,
    mut dump: SlotDump,
    occasion: Occasion,
    are_slots_intact: &mut bool,
) -> Result<Finished, CallError> {
    let setup = state.index().setup.clone();
    let trimmed = trim(&dump, setup.cache_kind).await?;
    state.index().note_dump(dump.written.tokens, &trimmed);
    dump.written.bytes = Size(trimmed.length);
    if trimmed.checkpoints.is_empty()
        && setup.can_rewind
        && needs_rewind(&dump.conversation, setup.cache_kind)
    {
        if occasion == Occasion::Idle {
            return Ok(Finished::LeftForLater);
        }
        match read_prompt(&dump).await {
            Ok(prompt) => {
                let slot =
                    state.slots.rewind(are_slots_intact.then_some(dump.slot), &prompt).await?;
                *are_slots_intact = !setup.clears_idle_slots;
                dump.written = state.slots.save(slot, dump.file.path()).await?;
            }
            Err(error) => debug!("a conversation is saved without a rewind: {error}"),
        }
    }
    if dump.written.bytes > setup.budget {
        return Err(too_large(dump.written.bytes));
    }
    commit(state, dump, trimmed.checkpoints).await?;
    Ok(Finished::Saved)
}

/// Drops the checkpoints that do not matter from a dump. A full cache needs no search for them.
async fn trim(dump: &SlotDump, cache: CacheKind) -> io::Result<Trimmed> {
    let length = dump.written.bytes.0;
    if cache == CacheKind::Full {
        return Ok(Trimmed { checkpoints: Vec::new(), length, checkpoint_bytes: 0 });
    }
    let path = dump.file.path().to_owned();
    let turn_ends = dump.conversation.turn_ends();
    let trimming = disk::on_file(dump.file.name.clone(), move || {
        if path.metadata()?.len() != length {
            return Err(partly_written());
        }
        checkpoints::trim(&path, &turn_ends)
    });
    trimming.await
}

/// Reads the tokens of a conversation's prompt from its dump.
async fn read_prompt(dump: &SlotDump) -> io::Result<Vec<i32>> {
    let path = dump.file.path().to_owned();
    let saved = dump.written.tokens;
    let wanted = dump.conversation.prompt_tokens;
    disk::on_file(dump.file.name.clone(), move || slots::tokens_in(&path, saved, wanted)).await
}

/// Puts a dump in the archive, and removes the files of the conversation's earlier turns.
async fn commit(state: &WarmState, dump: SlotDump, checkpoints: Vec<u64>) -> Result<(), CallError> {
    let SlotDump { conversation, file, written, started, .. } = dump;
    let Conversation { signature, prompt_tokens, earlier_files, user_turns, .. } = conversation;
    let record = SavedConversation {
        signature,
        tokens: written.tokens,
        prompt_tokens: prompt_tokens.min(written.tokens),
        bytes: written.bytes,
        checkpoints,
        user_turns,
        ..SavedConversation::default()
    };
    let archive = state.archive.clone();
    let committing = disk::on_file(file.name.clone(), move || archive.commit(file, record));
    committing.await?;
    state.index().note_saved();
    state.prune_files(earlier_files).await;
    state.stats.send_modify(|stats| stats.saves += 1);
    let Written { tokens, bytes } = written;
    let elapsed = started.elapsed();
    info!("{} saved a conversation of {tokens} tokens ({bytes}) in {elapsed:.2?}", state.model);
    Ok(())
}
