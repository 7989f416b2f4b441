//! Saving conversations: turning the dumps of their slots into files of the archive.

use std::io;
use std::sync::Arc;

use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use super::archive::{SavedConversation, partly_written};
use super::checkpoints::{self, Trimmed};
use super::dump::{SlotDump, dump_all, too_large};
use super::index::conversation::Conversation;
use super::question::{add_checkpoint, find_missing_checkpoint};
use super::slots::Written;
use super::state::WarmState;
use super::{CacheKind, disk};
use crate::backend::upstream::CallError;
use crate::base::units::Size;

/// About how many tokens a sliding window can go back, so that a shorter reply needs no rewind.
const WINDOW_SLACK: u64 = 256;

/// Why conversations are saved.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The engine is about to stop, so nothing in its slots is needed any more.
    BeforeStop,
    /// A request is about to take their slots, or to move them where they cannot be saved.
    BeforeRequest,
    /// The engine is idle, and they may well go on in their slots.
    Idle,
}

/// A dump that is ready for the archive.
struct FinishedDump {
    dump: SlotDump,
    /// The tokens at each of its checkpoints.
    checkpoints: Vec<u64>,
    /// Whether a save before a stop would add one at its question.
    lacks_checkpoint: bool,
}

/// Saves the conversations whose latest turns are `turns`. A failure is logged.
pub async fn save(state: &WarmState, turns: &[u64], occasion: Occasion) {
    save_and_release(state, turns, occasion, None).await;
}

/// Like [`save`]. It drops `engine_guard` as soon as all that is left is work on files.
pub async fn save_and_release(
    state: &WarmState,
    turns: &[u64],
    occasion: Occasion,
    mut engine_guard: Option<oneshot::Sender<()>>,
) {
    if turns.is_empty() {
        return;
    }
    // All are dumped first, because a rewind is a request, and may clear the idle slots.
    let mut dumps = Vec::new();
    if let Err(error) = dump_all(state, turns, &mut dumps).await {
        report_failure(state, &error);
    }
    let may_rewind = state.index().saves_may_rewind();
    if !may_rewind {
        drop(engine_guard.take());
    }
    let mut rewinds = Rewinds { are_allowed: may_rewind, have_cleared_slots: false };
    let mut tried = turns.to_vec();
    let mut finished = Vec::new();
    for dump in dumps {
        let turn = dump.conversation.turn;
        match finish(state, dump, occasion, &mut rewinds).await {
            Ok(Some(dump)) => finished.push(dump),
            Ok(None) => tried.retain(|other| *other != turn),
            Err(error) => report_failure(state, &error),
        }
    }
    drop(engine_guard);
    for dump in finished {
        if let Err(error) = commit(state, dump).await {
            report_failure(state, &error);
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

/// The requests with which one save takes slots back.
struct Rewinds {
    are_allowed: bool,
    /// Whether one of them has made the engine empty its other slots.
    have_cleared_slots: bool,
}

/// Trims a dump. One without checkpoints is rewound and dumped again, if its model needs that.
/// `None` if that rewind waits until the engine is about to lose the conversation.
async fn finish(
    state: &WarmState,
    mut dump: SlotDump,
    occasion: Occasion,
    rewinds: &mut Rewinds,
) -> Result<Option<FinishedDump>, CallError> {
    let setup = state.index().setup.clone();
    let mut trimmed = trim(&dump, setup.cache_kind).await?;
    state.index().note_dump(dump.written.tokens, &trimmed);
    dump.written.bytes = Size(trimmed.length);
    if trimmed.checkpoints.is_empty()
        && rewinds.are_allowed
        && needs_rewind(&dump.conversation, setup.cache_kind)
    {
        if occasion == Occasion::Idle {
            return Ok(None);
        }
        match dump.read_prompt().await {
            Ok(prompt) => {
                let slot = if rewinds.have_cleared_slots { None } else { Some(dump.slot) };
                let slot = state.slots.rewind(slot, &prompt).await?;
                rewinds.have_cleared_slots = setup.clears_idle_slots;
                dump.written = state.slots.save(slot, dump.file.path()).await?;
            }
            Err(error) => debug!("a conversation is saved without a rewind: {error}"),
        }
    }
    let mut lacks_checkpoint = false;
    if rewinds.are_allowed
        && !rewinds.have_cleared_slots
        && let Some(missing) = find_missing_checkpoint(state, &dump, &trimmed).await
    {
        if occasion == Occasion::BeforeStop {
            rewinds.have_cleared_slots = setup.clears_idle_slots;
            add_checkpoint(state, &mut dump, missing, &mut trimmed.checkpoints).await?;
        } else {
            lacks_checkpoint = true;
        }
    }
    if dump.written.bytes > setup.budget {
        return Err(too_large(dump.written.bytes));
    }
    Ok(Some(FinishedDump { dump, checkpoints: trimmed.checkpoints, lacks_checkpoint }))
}

/// Drops the checkpoints that do not matter from a dump. A full cache needs no search for them.
async fn trim(dump: &SlotDump, cache: CacheKind) -> io::Result<Trimmed> {
    let length = dump.written.bytes.0;
    if cache == CacheKind::Full {
        return Ok(Trimmed { length, ..Trimmed::default() });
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

/// Puts a dump in the archive, and removes the files of the conversation's earlier turns.
async fn commit(state: &WarmState, finished: FinishedDump) -> Result<(), CallError> {
    let FinishedDump { dump, checkpoints, lacks_checkpoint } = finished;
    let SlotDump { conversation, mut file, written, started, .. } = dump;
    if conversation.has_new_start && state.index().files_can_go_back() == Some(true) {
        file.name_as_shared_start();
    }
    let outgrown_files = conversation.outgrown_files();
    let Conversation { turn, signature, prompt_tokens, user_turns, .. } = conversation;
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
    let saved = committing.await?;
    state.index().note_saved();
    if lacks_checkpoint {
        state.index().note_missing_checkpoint(turn, Arc::new(saved));
    }
    state.prune_files(outgrown_files).await;
    state.stats.send_modify(|stats| stats.saves += 1);
    let Written { tokens, bytes } = written;
    let elapsed = started.elapsed();
    info!("{} saved a conversation of {tokens} tokens ({bytes}) in {elapsed:.2?}", state.model);
    Ok(())
}
