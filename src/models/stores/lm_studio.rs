//! Where LM Studio keeps its models. They are plain GGUF files, as `PUBLISHER/REPO/FILE.gguf`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings::read_small;
use crate::models::paths::with_home;
use crate::platform::dirs;

/// The folders that may hold its models.
pub fn folders() -> Vec<PathBuf> {
    let Some(home) = dirs::home() else {
        return Vec::new();
    };
    let mut own_homes = Vec::from_iter(moved_home(&home));
    own_homes.extend([home.join(".lmstudio"), home.join(".cache/lm-studio")]);
    let models_of = |own: &PathBuf| chosen_folder(own).unwrap_or_else(|| own.join("models"));
    own_homes.iter().map(models_of).collect()
}

/// LM Studio's own home folder, as a file in the user's names it: plainly, or as a JSON string.
fn moved_home(home: &Path) -> Option<PathBuf> {
    let text = read_small(&home.join(".lmstudio-home-pointer"))?;
    let path = serde_json::from_str(&text).unwrap_or(text);
    (!path.is_empty()).then(|| with_home(&path).into())
}

/// The folder for models that the user has chosen in its settings.
fn chosen_folder(own_home: &Path) -> Option<PathBuf> {
    let settings: Value =
        serde_json::from_str(&read_small(&own_home.join("settings.json"))?).ok()?;
    let folder = settings.get("downloadsFolder")?.as_str()?;
    (!folder.is_empty()).then(|| with_home(folder).into())
}
