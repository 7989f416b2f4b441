//! Putting a saved conversation back into one of the engine's slots.

use std::sync::Arc;

use tracing::warn;

use super::archive::SavedConversation;
use super::disk;
use super::signature::Prompt;
use super::state::WarmState;
use crate::backend::upstream::CallError;

/// Restores the file that the index picks for `prompt`, and returns it. A failure is logged.
pub async fn restore_for(state: &WarmState, prompt: &Prompt) -> Option<Arc<SavedConversation>> {
    let saved = state.index().to_restore(prompt)?;
    let Err(error) = restore(state, &saved).await else {
        return Some(saved);
    };
    warn!("a conversation of model '{}' is not restored, and is read again: {error}", state.model);
    // Beside other requests, the engine may only have had no room. Otherwise the file is useless.
    let may_work_later = state.index().open_turns() > 0 && matches!(error, CallError::Refused(_));
    if !may_work_later {
        state.prune_files(vec![saved]).await;
    }
    None
}

/// Checks a file, and has the engine read it into its least recently used idle slot.
async fn restore(state: &WarmState, saved: &Arc<SavedConversation>) -> Result<(), CallError> {
    let archive = state.archive.clone();
    let to_verify = saved.clone();
    let file = disk::on_file(saved.name.clone(), move || archive.verify(&to_verify)).await?;
    let mut slots = state.slots.list().await?;
    slots.sort_by_key(|slot| (slot.is_busy, slot.task));
    let target = slots.first().map_or(0, |slot| slot.id);
    state.index().note_restore();
    let outcome = state.slots.restore(target, &file).await;

    let has_other_idle = slots.iter().skip(1).any(|slot| slot.task.is_some() && !slot.is_busy);
    if !has_other_idle || !matches!(outcome, Err(CallError::Refused(_))) {
        return outcome;
    }
    // The slots may share one cache, which the idle ones fill. They have just been saved.
    for slot in slots.iter().filter(|slot| !slot.is_busy) {
        state.slots.erase(slot.id).await;
    }
    state.index().note_slots_erased();
    state.slots.restore(target, &file).await
}
