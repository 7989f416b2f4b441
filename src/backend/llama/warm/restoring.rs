//! Putting a saved conversation back into one of the engine's slots.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;

use super::archive::SavedConversation;
use super::disk;
use super::signature::Prompt;
use super::state::WarmState;
use crate::backend::upstream::CallError;
use crate::state::stamp::Stamp;

/// Checks the file that the index picks for `prompt`, and returns it with its path. A failure is
/// logged. A file that has just been checked, and has not changed since, is not read again.
///
/// Only a file that is damaged or gone is removed. If the engine fails, the next may take the file.
pub async fn check_file_for(
    state: &WarmState,
    prompt: &Prompt,
) -> Option<(Arc<SavedConversation>, PathBuf)> {
    let saved = state.index().to_restore(prompt)?;
    let error = match verify(state, saved.clone()).await {
        Ok(file) => return Some((saved, file)),
        Err(error) => error,
    };
    warn_not_restored(state, &error);
    if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound) {
        state.prune_files(vec![saved]).await;
    } else {
        state.index().note_unusable(&saved);
    }
    None
}

/// Restores the file that the index picks for `prompt`, and returns it. A failure is logged.
pub async fn restore_for(state: &WarmState, prompt: &Prompt) -> Option<Arc<SavedConversation>> {
    let (saved, file) = check_file_for(state, prompt).await?;
    let Err(error) = restore(state, &file).await else {
        return Some(saved);
    };
    warn_not_restored(state, &error);
    // Beside other requests, the engine may only have had no room.
    let may_work_later = state.index().open_turns() > 0 && matches!(error, CallError::Refused(_));
    if !may_work_later {
        state.index().note_unusable(&saved);
    }
    None
}

fn warn_not_restored(state: &WarmState, error: &dyn Display) {
    warn!("a conversation of model '{}' is not restored, and is read again: {error}", state.model);
}

/// Checks a file against its checksum, and returns its path. It also marks the file as used, which
/// keeps a save from removing it to make room.
async fn verify(state: &WarmState, saved: Arc<SavedConversation>) -> io::Result<PathBuf> {
    let archive = state.archive.clone();
    let checked = *state.checked_file.lock();
    let verifying = disk::on_file(saved.name.clone(), move || {
        let path = archive.path_of(&saved)?;
        if checked.is_some() && checked == Stamp::of(&path) {
            return Ok((path, checked));
        }
        let _ = archive.mark_used(&saved);
        let stamp = Stamp::of(&path);
        archive.verify(&saved)?;
        Ok((path, stamp))
    });
    let (path, stamp) = verifying.await?;
    *state.checked_file.lock() = stamp;
    Ok(path)
}

/// Has the engine read a file into an empty slot, or else the least recently used idle one.
async fn restore(state: &WarmState, file: &Path) -> Result<(), CallError> {
    let mut slots = state.slots.list().await?;
    slots.sort_by_key(|slot| {
        (slot.is_busy, slot.tokens.is_some_and(|tokens| tokens > 0), slot.task)
    });
    let target = slots.first().map_or(0, |slot| slot.id);
    state.index().note_restore();
    let outcome = state.slots.restore(target, file).await;

    let has_other_idle = slots.iter().skip(1).any(|slot| slot.task.is_some() && !slot.is_busy);
    if !has_other_idle || !matches!(outcome, Err(CallError::Refused(_))) {
        return outcome;
    }
    // The slots may share one cache, which the idle ones fill. They have just been saved.
    for slot in slots.iter().filter(|slot| !slot.is_busy) {
        state.slots.erase(slot.id).await;
    }
    state.index().note_slots_erased();
    state.slots.restore(target, file).await
}
