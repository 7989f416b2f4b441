//! The builds that `warmbunk engine install` has put into the user's data folder.
//!
//! Every function may block.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::platform::dirs;
use crate::state::store::{Store, Stored};

/// The server's file in a build's folder.
const PROGRAM: &str = "llama-server";
const CHOICE_FILE: &str = "in-use.json";

/// Which build is in use.
#[derive(Serialize, Deserialize)]
struct Choice {
    /// `None` for the llama-server on PATH.
    build: Option<String>,
}

impl Stored for Choice {
    const FOLDER: &str = "builds";
    const FORMAT: u32 = 1;
}

/// The folder of installed builds, with one subfolder for each.
pub struct Installed {
    store: Store,
    pub folder: PathBuf,
}

impl Installed {
    /// The user's builds. `None` without a home folder.
    pub fn of_user() -> Option<Self> {
        let data = dirs::data()?.join("warmbunk");
        Some(Self { folder: data.join(Choice::FOLDER), store: Store::at(Some(data)) })
    }

    /// The names of the builds, the oldest release first.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut names: Vec<String> = (entries
            .filter_map(|entry| entry.file_name().into_string().ok()))
        .filter(|name| !name.starts_with('.') && self.program(name).is_file())
        .collect();
        // By length first, so that b9999 comes before b10000.
        names.sort_by_key(|name| (name.find('-'), name.clone()));
        names
    }

    /// The path of a build's server.
    pub fn program(&self, name: &str) -> PathBuf {
        program_in(&self.folder.join(name))
    }

    /// The name of the build in use, if that is still there.
    pub fn in_use(&self) -> Option<String> {
        let name = self.store.read::<Choice>(CHOICE_FILE)?.build?;
        self.program(&name).is_file().then_some(name)
    }

    /// Puts a build into use, or with `None` the llama-server on PATH.
    pub fn choose(&self, name: Option<&str>) -> io::Result<()> {
        self.store.write(CHOICE_FILE, &Choice { build: name.map(str::to_owned) })
    }
}

/// The path of the server in a build's folder.
pub fn program_in(folder: &Path) -> PathBuf {
    folder.join(PROGRAM).with_extension(std::env::consts::EXE_EXTENSION)
}

/// The server of the build in use, which stands in for the llama-server on PATH.
pub fn program_in_use() -> Option<PathBuf> {
    let installed = Installed::of_user()?;
    Some(installed.program(&installed.in_use()?))
}
