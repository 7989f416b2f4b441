//! Finding a build of llama-server on disk, and learning its options.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tokio::process::Command;

use super::assumed_options;
use super::config_file::{ConfigFile, EngineConfig};
use super::help::{Program, SERVE};
use super::install::installed::program_in_use;
use crate::base::error::Error;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::config::server_checks::NAMING_FLAGS;
use crate::llama::flags::FlagTable;
use crate::platform::system::{PACKAGE_MANAGERS, find_program, is_llama_library};
use crate::state::stamp::{Stamp, fingerprint};
use crate::state::store::Store;

/// The programs that are looked for on PATH when none is named, in this order.
pub const USUAL_NAMES: [&str; 2] = ["llama-server", "llama"];

/// One build of llama-server, with the options that its `--help` lists.
#[derive(Debug)]
pub struct Engine {
    pub path: PathBuf,
    /// Whether it is `llama`, which takes the server's options after `serve`.
    pub is_all_in_one: bool,
    pub flags: Arc<FlagTable>,
    pub config: EngineConfig,
    /// The binary and the places of `config.ini`, as they were when they were read.
    pub watched: Vec<(PathBuf, Option<Stamp>)>,
    /// A fingerprint that changes with the binary or its libraries.
    pub build: u64,
    /// Whether it is only [`Self::assumed`], and cannot be run.
    pub is_assumed: bool,
}

/// Which program to open, and the variables of a section that change what it is.
#[derive(Clone, Debug, Default)]
pub struct EngineSource {
    pub program: PathBuf,
    pub library_path: Option<String>,
    pub config_home: Option<PathBuf>,
}

/// What the disk says of an engine.
struct OnDisk {
    path: PathBuf,
    stamp: Option<Stamp>,
    build_files: BTreeMap<String, Stamp>,
    configs: Vec<ConfigFile>,
}

impl OnDisk {
    fn read(source: &EngineSource) -> Result<Self, Error> {
        let path = find(&source.program).ok_or_else(|| not_found(&source.program))?;
        Ok(Self {
            stamp: Stamp::of(&path),
            build_files: build_files(&path),
            configs: ConfigFile::read_all(source.config_home.as_deref()),
            path,
        })
    }
}

impl Engine {
    /// Finds the program and learns its options, from the cache if its files are unchanged.
    pub async fn open(source: &EngineSource, store: &Store) -> Result<Self, Error> {
        let lane = format!("engine {source:?}");
        let owned = source.clone();
        let found = blocking::run(&lane, DISK_TIMEOUT, move || OnDisk::read(&owned)).await;
        let OnDisk { path, stamp, build_files, mut configs } =
            found.ok_or_else(|| no_answer(&source.program))??;
        let mut watched = vec![(path.clone(), stamp)];
        watched.extend(configs.iter().map(|file| (file.path.clone(), file.stamp)));
        configs.retain(|file| file.stamp.is_some());

        let program = Program {
            path: &path,
            library_path: source.library_path.as_deref(),
            config_home: source.config_home.as_deref(),
        };
        let config_paths: Vec<&Path> = configs.iter().map(|file| file.path.as_path()).collect();
        let cached = program.read_cache(store).await;
        let mut help = match &cached {
            Some(help) if help.files == build_files && help.server_flags().is_some() => {
                help.clone()
            }
            _ => program.ask_for_help(build_files, &config_paths).await?,
        };
        if !configs.is_empty() && help.reads_config.is_none() {
            help.reads_config = program.reads_config(help.is_all_in_one).await?;
        }
        if cached.as_ref() != Some(&help) {
            program.write_cache(store, help.clone()).await;
        }

        if help.reads_config == Some(false) {
            configs.clear();
        }
        let flags = Arc::new(FlagTable::from_help(&help.text));
        let table = flags.clone();
        let config =
            blocking::run(lane, DISK_TIMEOUT, move || EngineConfig::new(&configs, &table)).await;
        Ok(Self {
            config: config.ok_or_else(|| no_answer(&source.program))?,
            is_all_in_one: help.is_all_in_one,
            build: fingerprint(&help.files),
            path,
            flags,
            watched,
            is_assumed: false,
        })
    }

    /// A current llama-server as far as sizing needs to know it, for a machine that has none.
    pub fn assumed() -> Self {
        Self {
            path: PathBuf::from(USUAL_NAMES[0]),
            is_all_in_one: false,
            flags: Arc::new(assumed_options::table()),
            config: EngineConfig::default(),
            watched: Vec::new(),
            build: 0,
            is_assumed: true,
        }
    }

    /// What stands in for the engine in the entry of a command or a peer, which has none.
    pub fn absent() -> Arc<Self> {
        static ABSENT: LazyLock<Arc<Engine>> =
            LazyLock::new(|| Arc::new(Engine { flags: NAMING_FLAGS.clone(), ..Engine::assumed() }));
        ABSENT.clone()
    }

    /// The words that start the server, before its options.
    pub fn words(&self) -> Vec<String> {
        let subcommand = self.is_all_in_one.then(|| SERVE.to_owned());
        [self.path.to_string_lossy().into_owned()].into_iter().chain(subcommand).collect()
    }

    /// The server's command, without options.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(self.is_all_in_one.then_some(SERVE));
        command
    }
}

/// Looks the program up as a shell would. Also takes `llama serve`, with its subcommand. The
/// installed build that is in use comes before the `llama-server` on PATH.
fn find(program: &Path) -> Option<PathBuf> {
    if program == Path::new(USUAL_NAMES[0])
        && let Some(installed) = program_in_use()
    {
        return Some(installed);
    }
    let without_subcommand = || program.to_str()?.strip_suffix(SERVE)?.strip_suffix(' ');
    find_program(program).or_else(|| find_program(Path::new(without_subcommand()?.trim_end())))
}

/// The binary and llama.cpp's libraries around it: in a shared build the options live in those.
fn build_files(binary: &Path) -> BTreeMap<String, Stamp> {
    let binary = binary.canonicalize().unwrap_or_else(|_| binary.to_owned());
    let folders =
        binary.parent().into_iter().flat_map(|folder| [folder.to_owned(), folder.join("../lib")]);
    let libraries = folders.flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let libraries =
        libraries.filter(|entry| is_llama_library(&entry.file_name().to_string_lossy()));
    let paths = libraries.map(|entry| entry.path()).chain([binary.clone()]);
    paths.filter_map(|path| Some((path.display().to_string(), Stamp::of(&path)?))).collect()
}

/// The error for an engine whose files or whose `--help` take too long.
pub fn no_answer(program: &Path) -> Error {
    Error::retryable(
        format!("{} does not answer", program.display()),
        "check the disk or mount that holds it, and run it yourself with --help",
    )
}

/// The error for a program that is not there.
pub fn not_found(program: &Path) -> Error {
    let name = program.display();
    let cause = if program.components().count() == 1 && program.is_relative() {
        format!("{name} is not on PATH")
    } else if program.exists() {
        format!("{name} is not an executable file")
    } else {
        format!("{name} does not exist")
    };
    let next_step = format!(
        "run `warmbunk engine install`, pass --engine PATH, or install llama.cpp with {PACKAGE_MANAGERS}"
    );
    Error::permanent(cause, next_step)
}
