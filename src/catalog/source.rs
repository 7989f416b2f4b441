//! Finding and reading the preset file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::base::error::Error;

pub const PRESET_NAME: &str = "models-preset.ini";
const LARGEST: u64 = 4 << 20;

pub fn config_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    chosen.filter(|dir| dir.is_absolute()).or_else(|| Some(std::env::home_dir()?.join(".config")))
}

fn places() -> impl Iterator<Item = PathBuf> {
    let folders = [
        Some(PathBuf::from(".")),
        config_folder().map(|dir| dir.join("warmbunk")),
        Some("/etc/warmbunk".into()),
    ];
    folders.into_iter().flatten().map(|folder| folder.join(PRESET_NAME))
}

pub fn find() -> Option<PathBuf> {
    places().find(|place| place.exists())
}

pub fn not_found() -> Error {
    let tried: Vec<String> = places().map(|place| place.display().to_string()).collect();
    Error::permanent(
        format!("no preset file at {}", tried.join(", ")),
        "pass --models-preset FILE, or let `warmbunk init DIR` write one for the models in a folder",
    )
}

pub fn read_preset(path: &Path) -> Result<Vec<u8>, Error> {
    let shown = path.display();
    let mut bytes = Vec::new();
    let read = open_at_once(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
    let cause = match read {
        Err(error) => format!("cannot read {shown}: {error}"),
        Ok(_) if bytes.starts_with(b"GGUF") => format!("{shown} is a model, not a preset"),
        Ok(length) if length as u64 > LARGEST => {
            format!("{shown} is over 4 MiB, too large for a preset")
        }
        Ok(_) => return Ok(bytes),
    };
    Err(Error::permanent(cause, "point --models-preset at an ini file that you can read"))
}

/// A pipe will do for a preset, as in `<(envsubst < file)`, but one without a writer is empty.
fn open_at_once(path: &Path) -> io::Result<File> {
    let file = rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file.into())
}
