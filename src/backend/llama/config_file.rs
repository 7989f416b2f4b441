//! llama.cpp's own `config.ini` files, which every run of a recent engine reads.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::base::diagnostic::Diagnostic;
use crate::config::ini::engine_config::engine_config;
use crate::llama::flags::FlagTable;
use crate::llama::option_groups::{LISTENER_OPTIONS, ROUTER_OPTIONS};
use crate::llama::options::{Options, Value};
use crate::platform::dirs;
use crate::platform::fs::open_file;
use crate::state::stamp::Stamp;

const LARGEST_FILE: u64 = 1 << 20;

/// Options that would move a child away from the address where the gateway calls it. An empty
/// value on its command line switches each off.
const ADDRESS_OPTIONS: [&str; 3] = ["api-prefix", "ssl-key-file", "ssl-cert-file"];

/// One place where the engine looks for a `config.ini`, and what is there.
#[derive(Debug)]
pub struct ConfigFile {
    pub path: PathBuf,
    /// `None` if there is no such file.
    pub stamp: Option<Stamp>,
    content: Vec<u8>,
}

impl ConfigFile {
    /// Reads the system's file and the user's, which overrides it. `config_home` stands for the
    /// gateway's `XDG_CONFIG_HOME`, where a section changes that.
    pub fn read_all(config_home: Option<&Path>) -> Vec<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let user = (config_home.map(Path::to_owned))
            .or_else(|| variable(dirs::CONFIG_VARIABLE).map(PathBuf::from))
            .or_else(|| Some(dirs::home()?.join(".config")));
        let folders = [dirs::system_config()].into_iter().chain(user);
        let paths = folders.map(|folder| folder.join("llama.cpp/config.ini"));
        paths.map(|path| Self { stamp: Stamp::of(&path), content: read(&path), path }).collect()
    }
}

/// The content of a file, which is empty if it cannot be read. The engine then says why, at its
/// dry run.
fn read(path: &Path) -> Vec<u8> {
    let mut content = Vec::new();
    let _ = open_file(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut content));
    content
}

/// What an engine takes from its `config.ini` files.
#[derive(Debug, Default)]
pub struct EngineConfig {
    /// The files that it reads.
    pub paths: Vec<PathBuf>,
    /// The options that bear on a model. Variables and flags override them.
    pub options: Options,
    /// Keys that the engine accepts. With any, it answers no request that lacks one.
    pub api_keys: Vec<String>,
    /// Flags that keep a child reachable.
    pub resets: Options,
    pub warnings: Vec<Diagnostic>,
}

impl EngineConfig {
    /// Merges `files`, of which later ones win. Also reads the files that `api-key-file` names.
    pub fn new(files: &[ConfigFile], flags: &FlagTable) -> Self {
        let mut config = Self::default();
        for file in files {
            config.paths.push(file.path.clone());
            let mut options = engine_config(&file.content, flags);
            config.take_keys(&mut options);
            config.take_listener_options(&mut options, &file.path);
            config.options.accumulate(&options);
        }
        config
    }

    /// Moves the API keys out of `options`.
    fn take_keys(&mut self, options: &mut Options) {
        let listed = options.text("api-key").unwrap_or_default().split(',');
        let file = options.text("api-key-file").map(Path::new).map(read).unwrap_or_default();
        let file = String::from_utf8_lossy(&file);
        let keys = listed.chain(file.lines().filter(|line| !line.starts_with('#')));
        self.api_keys.extend(keys.map(str::trim).filter(|key| !key.is_empty()).map(str::to_owned));
        options.retain(|flag| !flag.is_any(&["api-key", "api-key-file"]));
    }

    /// Removes the options of the gateway's own listener, with a warning for each.
    fn take_listener_options(&mut self, options: &mut Options, file: &Path) {
        for key in LISTENER_OPTIONS.iter().chain(ROUTER_OPTIONS) {
            let Some(setting) = options.remove(key) else {
                continue;
            };
            if ADDRESS_OPTIONS.contains(key) {
                self.resets.set(&setting.flag, Value::Text(String::new()), None);
            }
            self.warnings.push(Diagnostic::warning(
                format!("`{key}` in {} does not apply to warmbunk", file.display()),
                format!("pass --{key} to `warmbunk serve`, if it should"),
            ));
        }
    }
}
