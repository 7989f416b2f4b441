//! What an engine says of itself in `--help`, cached on disk for the next start.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::process::Output;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::process::Command;

use super::environment;
use super::query::{query, startup_error};
use crate::base::error::Error;
use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::llama::flags::FlagTable;
use crate::platform::dirs::CONFIG_VARIABLE;
use crate::platform::process::LIBRARY_PATH_VARIABLE;
use crate::state::stamp::{Stamp, fingerprint};
use crate::state::store::{Store, Stored};

/// The subcommand under which llama.cpp's all-in-one binary is the server.
pub const SERVE: &str = "serve";

/// An engine's answers, which a CUDA build takes seconds to give.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Help {
    /// The binary and its libraries, as they were when it was asked.
    pub files: BTreeMap<String, Stamp>,
    /// The output of `--help`.
    pub text: String,
    /// Whether it is `llama`, which takes the server's options after `serve`.
    #[serde(default)]
    pub is_all_in_one: bool,
    /// Whether it reads `config.ini`. It is asked only once such a file exists.
    #[serde(default)]
    pub reads_config: Option<bool>,
}

impl Stored for Help {
    const FOLDER: &str = "engines";
    const FORMAT: u32 = 1;
}

impl Help {
    /// The options in the text. `None` unless they are a llama-server's.
    pub fn server_flags(&self) -> Option<FlagTable> {
        let flags = FlagTable::from_help(&self.text);
        let is_server = ["model", "host", "port"].iter().all(|key| flags.find(key).is_some());
        is_server.then_some(flags)
    }
}

/// A program whose options are to be found out, with the variables that decide how it starts.
pub struct Program<'a> {
    pub path: &'a Path,
    /// Further folders of shared libraries.
    pub library_path: Option<&'a str>,
    /// Its `XDG_CONFIG_HOME`.
    pub config_home: Option<&'a Path>,
}

impl Program<'_> {
    /// Asks for the server's options, directly and else under `serve`. A mistake in one of
    /// `configs` makes even that fail.
    pub async fn ask_for_help(
        &self,
        files: BTreeMap<String, Stamp>,
        configs: &[&Path],
    ) -> Result<Help, Error> {
        let mut help =
            Help { files, text: String::new(), is_all_in_one: false, reads_config: None };
        let mut output = self.run(false, "--help").await?;
        help.text = String::from_utf8_lossy(&output.stdout).into_owned();
        let lists_serve = |line: &str| line.split_whitespace().next() == Some(SERVE);
        if help.server_flags().is_none() && help.text.lines().any(lists_serve) {
            output = self.run(true, "--help").await?;
            help.text = String::from_utf8_lossy(&output.stdout).into_owned();
            help.is_all_in_one = true;
        }
        if help.server_flags().is_some() {
            return Ok(help);
        }
        let reason =
            startup_error(&output).map(|line| format!(" (it says: {line})")).unwrap_or_default();
        let mut next_step =
            "run that command yourself, and name a llama-server that works".to_owned();
        for config in configs {
            next_step += &format!(", or correct {}", config.display());
        }
        Err(Error::permanent(
            format!("`{} --help` lists no llama-server options{reason}", self.path.display()),
            next_step,
        ))
    }

    /// Finds out whether it reads `config.ini`. No option announces that, so it is shown a file
    /// with a bad value. `None` if it fails for another reason.
    pub async fn reads_config(&self, is_all_in_one: bool) -> Result<Option<bool>, Error> {
        const BAD_VALUE: &str = "no-such-type";
        let write_bad_config = || -> io::Result<TempDir> {
            let home = tempfile::tempdir()?;
            let folder = home.path().join("llama.cpp");
            fs::create_dir(&folder)?;
            fs::write(folder.join("config.ini"), format!("[*]\ncache-type-k = {BAD_VALUE}\n"))?;
            Ok(home)
        };
        let Some(Ok(home)) = blocking::run("config probe", BRIEF_TIMEOUT, write_bad_config).await
        else {
            return Ok(None);
        };
        let with_bad_config = Program { config_home: Some(home.path()), ..*self };
        let output = with_bad_config.run(is_all_in_one, "--version").await;
        blocking::run("config probe", BRIEF_TIMEOUT, move || drop(home)).await;
        let output = output?;
        if output.status.success() {
            return Ok(Some(false));
        }
        if String::from_utf8_lossy(&output.stderr).contains(BAD_VALUE) {
            return Ok(Some(true));
        }
        Ok(None)
    }

    async fn run(&self, is_all_in_one: bool, flag: &str) -> Result<Output, Error> {
        let mut command = Command::new(self.path);
        command.args(is_all_in_one.then_some(SERVE)).arg(flag);
        environment::withhold_all_options(&mut command);
        command.envs(self.library_path.map(|folders| (LIBRARY_PATH_VARIABLE, folders)));
        command.envs(self.config_home.map(|folder| (CONFIG_VARIABLE, folder)));
        query(command).await
    }

    /// The name of its file in the cache.
    fn file_name(&self) -> String {
        let key = (self.path.to_string_lossy(), self.library_path);
        format!("{:016x}.json", fingerprint(&key))
    }

    /// The name that version 0.1.0 gave the file, by a hash that Rust is free to change.
    fn former_file_name(&self) -> String {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        format!("{:016x}.json", hasher.hash_one((self.path, self.library_path)))
    }

    /// Reads its cached answers. A record under the former name is copied to the present one.
    pub async fn read_cache(&self, store: &Store) -> Option<Help> {
        let store = store.clone();
        let name = self.file_name();
        let former_name = self.former_file_name();
        let read = move || {
            store.read(&name).or_else(|| {
                let help: Help = store.read(&former_name)?;
                store.cache(&name, &help);
                Some(help)
            })
        };
        blocking::run(Help::FOLDER, BRIEF_TIMEOUT, read).await?
    }

    /// Caches its answers for the next start.
    pub async fn write_cache(&self, store: &Store, help: Help) {
        let store = store.clone();
        let name = self.file_name();
        blocking::run(Help::FOLDER, BRIEF_TIMEOUT, move || store.cache(&name, &help)).await;
    }
}

#[tokio::test]
async fn a_record_of_the_first_release_is_found_and_gets_a_stable_name() {
    let state = tempfile::tempdir().unwrap();
    let store = Store::at(Some(state.path().to_owned()));
    let program =
        Program { path: Path::new("/bin/llama-server"), library_path: None, config_home: None };
    let folder = store.folder::<Help>().unwrap();
    let record = r#"{"format": 1, "content": {"files": {}, "text": "--model FNAME"}}"#;
    std::fs::write(folder.join(program.former_file_name()), record).unwrap();

    assert_eq!(program.read_cache(&store).await.unwrap().text, "--model FNAME");
    std::fs::remove_file(folder.join(program.former_file_name())).unwrap();
    assert_eq!(program.read_cache(&store).await.unwrap().text, "--model FNAME");
}
