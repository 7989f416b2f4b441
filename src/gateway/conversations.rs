//! The conversations that are warm, by their lengths alone: nothing of their text is kept in memory.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use serde::Serialize;

use super::handle::Handle;
use crate::backend::llama::warm::archive::SavedConversation;
use crate::backend::llama::warm::disk;
use crate::backend::llama::warm::index::conversation::Conversation;
use crate::base::error::Error;
use crate::base::ids::ProcessKey;
use crate::base::units::Size;

/// What warm return holds for one process, and what it has gained since the gateway's start.
#[derive(Default, Serialize)]
pub struct WarmModel {
    pub model: ProcessKey,
    /// Those in the engine first, and then the most recently used.
    pub conversations: Vec<WarmConversation>,
    pub restores: u64,
    /// The tokens that restores have spared the engine, by its own count.
    pub spared_tokens: u64,
    /// How long reading those would have taken, at the speed at which it has read long prompts from
    /// their start. `None` until it has read one.
    pub spared_seconds: Option<f64>,
    /// How long requests have waited for its saves and restores.
    pub spent_seconds: f64,
}

/// One conversation that its next turn would not have to read again.
#[derive(Serialize)]
pub struct WarmConversation {
    pub tokens: u64,
    /// Whether the running engine has it in a slot.
    pub in_engine: bool,
    /// The size of its file. `None` if it has none yet.
    pub bytes: Option<Size>,
    /// When that file was last written or read, in Unix seconds.
    pub used: Option<f64>,
    /// Whether it is a system prompt that is kept for new sessions.
    pub shared_start: bool,
}

/// A saved conversation, and when it was last used.
type SavedFile = (SavedConversation, SystemTime);

impl Handle {
    /// Each process that has a warm conversation, or has had one restored.
    pub async fn warm_models(&self) -> Result<Vec<WarmModel>, Error> {
        let running = self.overview(false).await?.slot_managers;
        let archive = self.preflight.archive.clone();
        let listing = disk::on_folder(move || Ok(archive.all())).await.map_err(|error| {
            let cause = format!("the saved conversations cannot be listed: {error}");
            Error::retryable(cause, "check the disk that holds the state folder")
        })?;
        let mut files: HashMap<u64, Vec<SavedFile>> = HashMap::new();
        for (key, saved, used) in listing {
            files.entry(key).or_default().push((saved, used));
        }
        // Sections with one key share their files. Those count for the first, or for one that runs.
        let mut holders: Vec<(ProcessKey, u64, Vec<Conversation>)> = Vec::new();
        for (process, manager) in running {
            let (key, in_slots) = manager.holdings();
            holders.push((process, key, in_slots));
        }
        let forecasts = self.forecasts().await;
        for entry in self.catalog().entries() {
            let key = forecasts.get(&entry.section.id).and_then(|forecast| forecast.warm_key);
            holders.extend(key.map(|key| (self.process_of(&entry.section.id), key, Vec::new())));
            tokio::task::consume_budget().await;
        }
        let mut models: BTreeMap<ProcessKey, WarmModel> = BTreeMap::new();
        for (process, key, in_slots) in holders {
            let model = models.entry(process.clone()).or_insert_with(|| self.gains_of(process));
            model.conversations.extend(join(&in_slots, files.remove(&key).unwrap_or_default()));
        }
        models.retain(|_, model| model.restores > 0 || !model.conversations.is_empty());
        Ok(models.into_values().collect())
    }

    fn gains_of(&self, process: ProcessKey) -> WarmModel {
        let stats = self.warm_stats_of_process(&process).unwrap_or_default();
        WarmModel {
            model: process,
            conversations: Vec::new(),
            restores: stats.restores,
            spared_tokens: stats.spared_tokens,
            spared_seconds: stats.spared_time().map(|time| time.as_secs_f64()),
            spent_seconds: stats.spent_time.as_secs_f64(),
        }
    }
}

/// Lists the conversations in slots and those in `files`. One that is in both counts once.
fn join(in_slots: &[Conversation], mut files: Vec<SavedFile>) -> Vec<WarmConversation> {
    files.sort_by_key(|(_, used)| std::cmp::Reverse(*used));
    let mut listed = Vec::new();
    for conversation in in_slots {
        let earlier = conversation.outgrown_files();
        let is_its_file = |(saved, _): &SavedFile| {
            !saved.is_shared_start()
                && (saved.signature == conversation.signature
                    || earlier.iter().any(|file| file.name == saved.name))
        };
        let file = files.iter().position(is_its_file).map(|index| files.remove(index));
        listed.push(describe(conversation.tokens(), true, file.as_ref()));
    }
    listed.extend(files.iter().map(|file| describe(file.0.tokens, false, Some(file))));
    listed
}

fn describe(tokens: u64, in_engine: bool, file: Option<&SavedFile>) -> WarmConversation {
    let since_epoch = file.and_then(|(_, used)| used.duration_since(SystemTime::UNIX_EPOCH).ok());
    WarmConversation {
        tokens,
        in_engine,
        bytes: file.map(|(saved, _)| saved.bytes),
        used: since_epoch.map(|time| time.as_secs_f64()),
        shared_start: file.is_some_and(|(saved, _)| saved.is_shared_start()),
    }
}
