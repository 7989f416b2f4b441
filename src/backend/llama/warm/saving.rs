//! Finding conversations in the engine's slots, and putting them on disk.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::archive::Draft;
use super::index::Conversation;
use super::slot_manager::SlotManager;
use super::slots::{self, Slot};
use super::{CacheKind, WarmSetup, disk};
use crate::backend::upstream::CallError;
use crate::base::units::Size;

/// For the engine to notice that a client has left. Looking more often would keep it from that.
const SETTLING: Duration = Duration::from_millis(1200);
/// A sliding window has about this much slack, so a shorter reply needs no rewind.
const WINDOW_SLACK: u64 = 256;

/// A slot as the engine has written it.
struct Copy {
    slot: u64,
    draft: Draft,
    tokens: u64,
    bytes: Size,
    start: Instant,
}

fn too_large(size: Size) -> CallError {
    io::Error::other(format!("its {size} exceed gateway.warm-disk")).into()
}

impl SlotManager {
    pub async fn save(&self, turns: &[u64]) {
        if turns.is_empty() {
            return;
        }
        let mut copies = Vec::new();
        let outcome = self.copy_all(turns, &mut copies).await;
        self.report(outcome);
        // Only now, because a rewind is a request, and may move the idle slots out of reach.
        let mut are_slots_intact = true;
        for (conversation, copy) in copies {
            let outcome = self.finish(&conversation, copy, &mut are_slots_intact).await;
            self.report(outcome);
        }
        turns.iter().for_each(|turn| self.book().note_tried(*turn));
    }

    fn report(&self, outcome: Result<(), CallError>) {
        match outcome {
            Err(CallError::Unsupported(words)) => {
                self.switch_off(&format!("the engine cannot save its slots ({words})"))
            }
            Err(error) => warn!(
                "a conversation of model '{}' is not saved, and will be read again: {error}",
                self.model
            ),
            Ok(()) => {}
        }
    }

    /// Slots and conversations are both in the order of their last use, so they pair off in it.
    /// One that was broken off would fit any slot, so it gets only the first that is left.
    async fn copy_all(
        &self,
        turns: &[u64],
        copies: &mut Vec<(Conversation, Copy)>,
    ) -> Result<(), CallError> {
        let (mut slots, mut conversations) =
            (self.settled_slots().await?, self.book().conversations());
        conversations.retain(|it| turns.iter().any(|turn| it.turn >= *turn));
        conversations.sort_by_key(|conversation| conversation.is_overrun);
        for conversation in conversations {
            let is_wanted = turns.contains(&conversation.turn);
            let likely =
                slots.iter().filter(|slot| conversation.may_be_in(slot)).map(|slot| slot.id);
            let (likely, mut found) = (
                Vec::from_iter(likely.take(if conversation.is_overrun { 1 } else { usize::MAX })),
                None,
            );
            for slot in likely {
                let copy = if is_wanted { self.copy(slot, &conversation).await? } else { None };
                if copy.is_some() || !is_wanted {
                    found = Some(slot);
                    copies.extend(copy.map(|copy| (conversation.clone(), copy)));
                    break;
                }
            }
            if is_wanted && found.is_none() {
                debug!(
                    "a conversation of {} tokens is in no slot of {}",
                    conversation.tokens(),
                    self.model
                );
            }
            slots.retain(|slot| Some(slot.id) != found);
        }
        Ok(())
    }

    /// A slot whose client has left stays busy for a moment.
    async fn settled_slots(&self) -> Result<Vec<Slot>, CallError> {
        for pause in [Duration::from_millis(10), SETTLING, SETTLING] {
            let slots = self.slots.list().await?;
            if self.book().open_turns() > 0 || slots.iter().all(|slot| !slot.is_busy) {
                return Ok(slots);
            }
            sleep(pause).await;
        }
        self.slots.list().await
    }

    /// `None` if the slot turns out to hold something else.
    async fn copy(
        &self,
        slot: u64,
        conversation: &Conversation,
    ) -> Result<Option<Copy>, CallError> {
        let (start, WarmSetup { key, budget, .. }) = (Instant::now(), self.book().setup.clone());
        let size = self.book().size_of(conversation.tokens());
        if size.times(0.5) > budget {
            return Err(too_large(size));
        }
        let (archive, outgrown) = (self.archive.clone(), conversation.outgrows.clone());
        let draft = disk::on_folder(move || {
            archive.make_room(
                key,
                if size < budget { size } else { Size::ZERO },
                budget,
                &outgrown,
            );
            archive.draft(key, size)
        });
        let draft = draft.await?;
        let (tokens, bytes) = self.slots.save(slot, draft.file.path()).await?;
        Ok(conversation.may_have(tokens).then_some(Copy { slot, draft, tokens, bytes, start }))
    }

    async fn finish(
        &self,
        conversation: &Conversation,
        copy: Copy,
        are_slots_intact: &mut bool,
    ) -> Result<(), CallError> {
        let (Copy { slot, draft, mut tokens, mut bytes, start }, setup) =
            (copy, self.book().setup.clone());
        let needs_rewind = match setup.memory {
            CacheKind::Full => false,
            CacheKind::Sliding => conversation.generated > WINDOW_SLACK || conversation.is_overrun,
            CacheKind::Recurrent => true,
        };
        if needs_rewind && setup.can_rewind {
            let (path, wanted) = (draft.file.path().to_owned(), conversation.prompt_tokens);
            match disk::on_file(draft.name.clone(), move || slots::tokens_in(&path, tokens, wanted))
                .await
            {
                Ok(prompt) => {
                    let slot = self.slots.rewind(are_slots_intact.then_some(slot), &prompt).await?;
                    *are_slots_intact = !setup.clears_idle_slots;
                    (tokens, bytes) = self.slots.save(slot, draft.file.path()).await?;
                }
                Err(error) => debug!("a conversation is saved without a rewind: {error}"),
            }
        }
        if bytes > setup.budget {
            return Err(too_large(bytes));
        }
        let (archive, signature) = (self.archive.clone(), conversation.signature.clone());
        let counts = [tokens, conversation.prompt_tokens.min(tokens)];
        let saved = disk::on_file(draft.name.clone(), move || {
            archive.commit(draft, signature, counts, bytes)
        })
        .await?;
        self.book().note_saved(&saved);
        self.tidy(conversation.outgrows.clone()).await;
        self.tally.send_modify(|tally| tally.saves += 1);
        info!(
            "{} saved a conversation of {tokens} tokens ({bytes}) in {:.2?}",
            self.model,
            start.elapsed()
        );
        Ok(())
    }
}
