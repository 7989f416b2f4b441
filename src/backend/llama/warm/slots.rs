//! An engine's slots: looking at them, saving, restoring and rewinding one.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::archive::LINK_PREFIX;
use super::disk::{self, Temporary};
use crate::backend::upstream::{CallError, Upstream};
use crate::base::units::Size;

/// For gigabytes on a slow disk.
const FILE_PATIENCE: Duration = Duration::from_secs(120);
/// An engine answers between two batches, and a batch on the CPU can take this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    pub id: u64,
    pub is_busy: bool,
    /// Grows with each request that the engine takes; `None` for a slot that has had none.
    pub task: Option<u64>,
    /// What it holds, on builds that say.
    pub tokens: Option<u64>,
    /// What it last generated, on builds that keep the figure.
    pub generated: Option<u64>,
}

pub struct Slots {
    pub upstream: Upstream,
    /// Where the engine looks for files, if that is not where they are.
    pub own_folder: Option<PathBuf>,
}

impl Slots {
    /// The most recently used first.
    pub async fn list(&self) -> Result<Vec<Slot>, CallError> {
        let listed = self.upstream.call("/slots", None, PATIENCE).await?;
        let slot = |slot: &Value| {
            Some(Slot {
                id: slot["id"].as_u64()?,
                is_busy: slot["is_processing"] == true,
                task: slot["id_task"].as_u64(),
                tokens: slot["n_prompt_tokens"].as_u64(),
                generated: slot["next_token"][0]["n_decoded"].as_u64().filter(|count| *count > 0),
            })
        };
        let mut slots: Vec<Slot> =
            listed.as_array().into_iter().flatten().filter_map(slot).collect();
        slots.sort_by_key(|slot| std::cmp::Reverse(slot.task));
        Ok(slots)
    }

    async fn with_file(&self, slot: u64, action: &str, file: &Path) -> Result<Value, CallError> {
        let mut name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut link = None;
        if let Some(folder) = &self.own_folder {
            name.insert_str(0, LINK_PREFIX);
            link = Some(link_to(file.to_owned(), folder.join(&name)).await?);
        }
        let path = format!("/slots/{slot}?action={action}");
        let reply = self.upstream.call(&path, Some(json!({"filename": name})), FILE_PATIENCE).await;
        if let Some(link) = link {
            link.remove().await;
        }
        reply
    }

    /// Returns its tokens and its size.
    pub async fn save(&self, slot: u64, file: &Path) -> Result<(u64, Size), CallError> {
        let reply = self.with_file(slot, "save", file).await?;
        let count = |key| reply[key].as_u64().unwrap_or(0);
        Ok((count("n_saved"), Size(count("n_written"))))
    }

    pub async fn restore(&self, slot: u64, file: &Path) -> Result<(), CallError> {
        self.with_file(slot, "restore", file).await.map(drop)
    }

    pub async fn erase(&self, slot: u64) {
        let _ = self
            .upstream
            .call(&format!("/slots/{slot}?action=erase"), Some(json!({})), PATIENCE)
            .await;
    }

    /// Takes a slot back to just before the end of `prompt`, where the next turn will differ from
    /// it at the earliest. The engine gets there from a checkpoint that a file would not hold.
    /// Without a slot, it fetches the conversation from its prompt cache. Returns where it is now.
    pub async fn rewind(&self, slot: Option<u64>, prompt: &[i32]) -> Result<u64, CallError> {
        // Its last checkpoint is four tokens before the end, and it must process at least one.
        const NEAR: usize = 3;
        // A template that opens and closes an empty thought drops all of that from the history.
        const FAR: usize = 8;
        let without = |count| prompt.len().saturating_sub(count);
        let before = json!({"tokens": prompt[without(FAR)..without(NEAR)]});
        let text =
            self.upstream.call("/detokenize", Some(before), PATIENCE).await.unwrap_or_default();
        let opens_thought = ["think", "thought"]
            .iter()
            .any(|it| text["content"].as_str().unwrap_or_default().contains(it));
        let kept = &prompt[..without(if opens_thought { FAR } else { NEAR })];
        let request = json!({"prompt": kept, "n_predict": 0, "temperature": 0, "id_slot": slot.map_or(-1, |id| id as i64), "cache_prompt": true});
        match self.upstream.call("/completion", Some(request), PATIENCE).await {
            // It may only have sampled half a character.
            Ok(_) | Err(CallError::Refused(_)) => {
                Ok(self.list().await?.first().map_or(0, |slot| slot.id))
            }
            Err(error) => Err(error),
        }
    }
}

/// Shows a file to the engine in the section's own folder.
async fn link_to(file: PathBuf, link: PathBuf) -> io::Result<Temporary> {
    let linking = disk::on_path(link, |link| {
        let _ = std::fs::remove_file(&link);
        std::os::unix::fs::symlink(file, &link)?;
        Ok(Temporary::new(link))
    });
    linking.await
}

/// The first `wanted` of the `saved` tokens in a slot's file. Their count stands just before them,
/// at a place that depends on the build.
pub fn tokens_in(file: &Path, saved: u64, wanted: u64) -> io::Result<Vec<i32>> {
    const LONGEST_HEADER: u64 = 8;
    let mut bytes = Vec::new();
    File::open(file)?
        .take((LONGEST_HEADER + wanted.min(saved)).saturating_mul(4))
        .read_to_end(&mut bytes)?;
    let words: Vec<i32> =
        bytes.as_chunks().0.iter().map(|word| i32::from_le_bytes(*word)).collect();
    let count = words.iter().take(LONGEST_HEADER as usize).position(|word| *word as u64 == saved);
    let tokens = count.and_then(|at| words.get(at + 1..at + 1 + wanted as usize));
    // An image has no tokens that a request could name.
    let text = tokens.filter(|tokens| tokens.iter().all(|token| *token >= 0));
    text.map(<[i32]>::to_vec).ok_or_else(|| io::Error::other("its tokens cannot be read"))
}
