//! An engine's slots: looking at them, saving, restoring and rewinding one.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::disk::{self, TemporaryFile};
use crate::backend::upstream::{CallError, Upstream};
use crate::base::units::Size;
use crate::platform::fs::symlink;

/// How the names start that the gateway gives its links in a section's own `slot-save-path`.
pub const LINK_PREFIX: &str = "warmbunk-";

/// How long a save or a restore may take: gigabytes on a slow disk.
const FILE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long any other call may take. An engine answers between two batches, and a batch on the CPU
/// can take this long.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The tokens that a rewind drops from a prompt's end. The engine's last checkpoint is four tokens
/// before the end, and it must process at least one.
const SHORT_REWIND: usize = 3;
/// The tokens that it drops if the prompt ends with an empty thought. A template that opens and
/// closes one leaves all of that out of the next turn's history.
const LONG_REWIND: usize = 8;

/// One of the engine's slots, as `/slots` describes it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    pub id: u64,
    pub is_busy: bool,
    /// The number of its latest request, which grows with each that the engine takes. `None` for a
    /// slot that has had none.
    pub task: Option<u64>,
    /// The tokens that it holds, on builds that say.
    pub tokens: Option<u64>,
    /// The tokens of its latest reply, on builds that keep the figure.
    pub generated_tokens: Option<u64>,
}

/// What the engine says that it has written to a slot's file.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub tokens: u64,
    pub bytes: Size,
}

/// A client for one engine's `/slots` routes.
pub struct SlotClient {
    pub upstream: Upstream,
    /// The section's own `slot-save-path`. The engine looks for files there, and not in the
    /// archive.
    pub own_folder: Option<PathBuf>,
}

impl SlotClient {
    /// Lists the slots, the most recently used first.
    pub async fn list(&self) -> Result<Vec<Slot>, CallError> {
        let listed = self.upstream.call("/slots", None, CALL_TIMEOUT).await?;
        let parse = |slot: &Value| {
            Some(Slot {
                id: slot["id"].as_u64()?,
                is_busy: slot["is_processing"] == true,
                task: slot["id_task"].as_u64(),
                tokens: slot["n_prompt_tokens"].as_u64(),
                generated_tokens: slot["next_token"][0]["n_decoded"]
                    .as_u64()
                    .filter(|count| *count > 0),
            })
        };
        let mut slots: Vec<Slot> =
            listed.as_array().into_iter().flatten().filter_map(parse).collect();
        slots.sort_by_key(|slot| std::cmp::Reverse(slot.task));
        Ok(slots)
    }

    /// Calls a slot's `action` on `file`. In a section's own folder, a link stands for the file
    /// meanwhile, or a copy where no link can be made.
    async fn call_with_file(
        &self,
        slot: u64,
        action: &str,
        file: &Path,
    ) -> Result<Value, CallError> {
        let path = format!("/slots/{slot}?action={action}");
        let call = |name| self.upstream.call(&path, Some(json!({"filename": name})), FILE_TIMEOUT);
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let Some(folder) = &self.own_folder else {
            return call(name).await;
        };
        let name = format!("{LINK_PREFIX}{name}");
        let (link, is_linked) = link_to(file.to_owned(), folder.join(&name)).await?;
        let reply = async {
            if !is_linked && action == "restore" {
                copy(file, link.path()).await?;
            }
            let reply = call(name).await?;
            if !is_linked && action == "save" {
                copy(link.path(), file).await?;
            }
            Ok(reply)
        };
        let reply = reply.await;
        link.remove().await;
        reply
    }

    /// Has the engine write a slot to `file`.
    pub async fn save(&self, slot: u64, file: &Path) -> Result<Written, CallError> {
        let reply = self.call_with_file(slot, "save", file).await?;
        let count = |key| reply[key].as_u64().unwrap_or(0);
        Ok(Written { tokens: count("n_saved"), bytes: Size(count("n_written")) })
    }

    /// Has the engine read `file` into a slot.
    pub async fn restore(&self, slot: u64, file: &Path) -> Result<(), CallError> {
        self.call_with_file(slot, "restore", file).await?;
        Ok(())
    }

    /// Has the engine empty a slot, and ignores a failure.
    pub async fn erase(&self, slot: u64) {
        let path = format!("/slots/{slot}?action=erase");
        let _ = self.upstream.call(&path, Some(json!({})), CALL_TIMEOUT).await;
    }

    /// Takes a conversation back to just before the end of `prompt`, which is the earliest place
    /// at which its next turn will differ. Returns the slot that then holds it.
    ///
    /// This sends a shortened prompt, and the engine goes back through a checkpoint that a file
    /// would not hold. Without a `slot`, the engine fetches the conversation from its prompt cache.
    pub async fn rewind(&self, slot: Option<u64>, prompt: &[i32]) -> Result<u64, CallError> {
        let short_rewind = prompt.len().saturating_sub(SHORT_REWIND);
        let long_rewind = prompt.len().saturating_sub(LONG_REWIND);
        let opens_thought = self.opens_thought(&prompt[long_rewind..short_rewind]).await;
        let kept = if opens_thought { long_rewind } else { short_rewind };
        self.go_back(slot, &prompt[..kept], CALL_TIMEOUT).await?;
        Ok(self.list().await?.first().map_or(0, |slot| slot.id))
    }

    /// Has the engine keep only `tokens` of a conversation, and process the last of them again.
    pub async fn go_back(
        &self,
        slot: Option<u64>,
        tokens: &[i32],
        timeout: Duration,
    ) -> Result<(), CallError> {
        let request = json!({
            "prompt": tokens,
            "n_predict": 0,
            "temperature": 0,
            "id_slot": slot.map_or(-1, |id| id as i64),
            "cache_prompt": true,
        });
        match self.upstream.call("/completion", Some(request), timeout).await {
            // An error may only mean that the token that it sampled is half a character.
            Ok(_) | Err(CallError::Refused(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Whether `tokens` hold a tag such as `<think>`.
    async fn opens_thought(&self, tokens: &[i32]) -> bool {
        let text = self.text_of(tokens).await.unwrap_or_default();
        text.contains("think") || text.contains("thought")
    }

    /// The text of `tokens`, with the template's tags. `None` on any failure.
    pub async fn text_of(&self, tokens: &[i32]) -> Option<String> {
        let request = json!({"tokens": tokens});
        let reply = self.upstream.call("/detokenize", Some(request), CALL_TIMEOUT).await.ok()?;
        reply["content"].as_str().map(str::to_owned)
    }

    /// How many tokens the model makes of `text`. `None` on any failure.
    pub async fn count_tokens(&self, text: &str) -> Option<usize> {
        let request = json!({"content": text});
        let reply = self.upstream.call("/tokenize", Some(request), CALL_TIMEOUT).await.ok()?;
        reply["tokens"].as_array().map(Vec::len)
    }
}

/// Makes a link to `file`, in place of anything that has its name. Also returns whether there is one
/// now, since not every system has links.
async fn link_to(file: PathBuf, link: PathBuf) -> io::Result<(TemporaryFile, bool)> {
    let linking = disk::on_path(link, move |link| {
        let _ = std::fs::remove_file(&link);
        let is_linked = match symlink(&file, &link) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => false,
            outcome => outcome.map(|()| true)?,
        };
        Ok((TemporaryFile::new(link), is_linked))
    });
    linking.await
}

async fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let (from, to) = (from.to_owned(), to.to_owned());
    disk::on_file(from.display().to_string(), move || std::fs::copy(from, to).map(drop)).await
}

/// Reads the first `wanted` of the `saved` tokens in a slot's file. Their count stands just before
/// them, at a place that depends on the build.
pub fn tokens_in(file: &Path, saved: u64, wanted: u64) -> io::Result<Vec<i32>> {
    const MOST_HEADER_WORDS: u64 = 8;
    let mut bytes = Vec::new();
    File::open(file)?
        .take((MOST_HEADER_WORDS + wanted.min(saved)).saturating_mul(4))
        .read_to_end(&mut bytes)?;
    let words: Vec<i32> =
        bytes.as_chunks().0.iter().map(|word| i32::from_le_bytes(*word)).collect();
    let count_at =
        words.iter().take(MOST_HEADER_WORDS as usize).position(|word| *word as u64 == saved);
    let tokens = count_at.and_then(|place| words.get(place + 1..place + 1 + wanted as usize));
    // An image is stored as negative tokens, which no request could name.
    let text = tokens.filter(|tokens| tokens.iter().all(|token| *token >= 0));
    text.map(<[i32]>::to_vec).ok_or_else(|| io::Error::other("its tokens cannot be read"))
}
