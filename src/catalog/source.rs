//! Finding and reading the preset file.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::base::error::Error;
use crate::platform::dirs;
use crate::platform::fs::open_without_waiting;

/// The file name of a preset that is found without `--models-preset`.
pub const PRESET_NAME: &str = "models-preset.ini";
/// The next step for somebody who has no model.
pub const GET_A_MODEL: &str = "get a model with `warmbunk run USER/REPO` or `warmbunk pull USER/REPO`, \
    or let `warmbunk init` or `warmbunk add` find those that you have";
/// The most bytes that a preset may have.
const LARGEST_PRESET: u64 = 4 << 20;

/// The paths at which a preset is looked for, in order.
fn default_paths() -> impl Iterator<Item = PathBuf> {
    let folders = [
        Some(PathBuf::from(".")),
        dirs::config().map(|folder| folder.join("warmbunk")),
        Some(dirs::system_config().join("warmbunk")),
    ];
    folders.into_iter().flatten().map(|folder| folder.join(PRESET_NAME))
}

/// The first of the default paths that exists.
pub fn find() -> Option<PathBuf> {
    default_paths().find(|path| path.exists())
}

/// The error for a preset that is neither named nor found.
pub fn not_found() -> Error {
    let tried: Vec<String> = default_paths().map(|path| path.display().to_string()).collect();
    Error::permanent(
        format!("no preset file at {}", tried.join(", ")),
        format!("{GET_A_MODEL}; or pass --models-preset FILE"),
    )
}

/// Reads a preset's bytes, and may block. A pipe will do, as in `<(envsubst < file)`.
pub fn read_preset(path: &Path) -> Result<Vec<u8>, Error> {
    let shown = path.display();
    let mut bytes = Vec::new();
    let read = open_without_waiting(path)
        .and_then(|file| file.take(LARGEST_PRESET + 1).read_to_end(&mut bytes));
    let cause = match read {
        Err(error) => format!("cannot read {shown}: {error}"),
        Ok(_) if bytes.starts_with(b"GGUF") => format!("{shown} is a model, not a preset"),
        Ok(length) if length as u64 > LARGEST_PRESET => {
            format!("{shown} is over 4 MiB, too large for a preset")
        }
        Ok(_) => return Ok(bytes),
    };
    Err(Error::permanent(cause, "point --models-preset at an ini file that you can read"))
}
