//! One test's folder: its preset, models, card, gates and journal.

use std::env::consts::EXE_SUFFIX;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::hub::StandInHub;
use super::programs::{stand_in_engine, stand_in_nvml};
use super::{Card, Gateway, eventually, system, write_model};

/// A preset of two sections that are alike, each in a process of its own. Lines added to it land in
/// `b`.
pub const TWO_MODELS: &str =
    "[*]\nmodel = small.gguf\ngateway.share = off\n[a]\nalias = first\n[b]\n";

/// A temporary folder in which warmbunk runs, with the engine and the variables to give it.
pub struct Home {
    folder: TempDir,
    engine: PathBuf,
    variables: Vec<(&'static str, OsString)>,
}

impl Home {
    /// Makes a folder with the preset, `small.gguf` and the 10,000 MiB `large.gguf`. It uses the
    /// stand-in engine, and has no card.
    pub fn new(preset: &str) -> Self {
        // No client of reqwest can be built without one.
        #[allow(deprecated)]
        let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
        let folder = tempfile::tempdir().unwrap();
        let home = Self { folder, engine: stand_in_engine().to_owned(), variables: Vec::new() };
        home.write("models-preset.ini", preset);
        write_model(&home.path("small.gguf"), 0..10, 1);
        write_model(&home.path("large.gguf"), 0..10, 1000);
        system::provide(stand_in_nvml(), &home.path(system::NVML));
        home
    }

    pub fn with_engine(self, engine: &Path) -> Self {
        Self { engine: engine.to_owned(), ..self }
    }

    /// Runs the stand-in engine from a script that stays its parent.
    pub fn with_wrapper_script(self) -> Self {
        let script = self.path(system::write_wrapper(self.folder.path(), stand_in_engine()));
        self.with_engine(&script)
    }

    /// Writes an executable shell script.
    #[cfg(unix)]
    pub fn write_script(&self, name: &str, lines: &str) {
        system::write_script(&self.path(name), lines);
    }

    pub fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    pub fn with_hub(self, hub: &StandInHub) -> Self {
        self.with_variable("HF_ENDPOINT", &hub.url)
    }

    pub fn with_card(self, card: Card) -> Self {
        self.set_card(card);
        self
    }

    /// Adds a pretend card, or changes the one with its index.
    pub fn set_card(&self, card: Card) {
        // Windows may refuse to replace the file while a stand-in reads it.
        eventually("the card is written", || card.write(self.folder.path()).is_ok());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.new_path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Like [`Self::path`], and creates the folders that lead to it.
    pub fn new_path(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.path(name)
    }

    pub fn add_small_models(&self, names: &[&str]) {
        for name in names {
            write_model(&self.new_path(name), 0..10, 1);
        }
    }

    /// Adds the stand-in engine as a later build, at `./fork`.
    pub fn with_fork(self) -> Self {
        system::provide(stand_in_engine(), &self.path(&format!("fork{EXE_SUFFIX}")));
        self
    }

    /// Runs a command with `--json`, and parses its output.
    pub fn json(&self, args: &str) -> Value {
        serde_json::from_slice(&self.command(&format!("{args} --json")).output().unwrap().stdout)
            .unwrap()
    }

    pub fn check(&self, args: &str) -> Value {
        self.json(&format!("check {args}"))
    }

    /// The first model of `warmbunk plan --json`.
    pub fn plan(&self, args: &str) -> Value {
        self.json(&format!("plan {args}"))["models"][0].take()
    }

    /// Lets the stand-in engines go on that wait at this gate, now or later.
    pub fn open_gate(&self, gate: &str) {
        self.write(gate, "");
    }

    /// What the stand-in engines have noted under `what`, in order.
    pub fn journal(&self, what: &str) -> Vec<Value> {
        let journal = fs::read_to_string(self.path("journal")).unwrap_or_default();
        let entries = journal.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter(|entry| entry["what"] == what).collect()
    }

    /// Waits until the journal has at least `count` entries under `what`.
    pub fn await_journal(&self, what: &str, count: usize) {
        eventually(what, || self.journal(what).len() >= count);
    }

    /// The models started so far, in order, with spaces between.
    pub fn starts(&self) -> String {
        let starts = self.journal("start");
        starts.iter().map(|entry| entry["model"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    pub fn last_start(&self) -> Value {
        self.journal("start").pop().unwrap()
    }

    /// The value of `flag` at each start, with spaces between.
    pub fn values_of(&self, flag: &str) -> String {
        let value = |start: &Value| {
            let mut args = start["args"].as_array().unwrap().iter();
            args.find(|word| *word == flag)
                .and(args.next())
                .map_or("-", |value| value.as_str().unwrap())
                .to_owned()
        };
        self.journal("start").iter().map(value).collect::<Vec<_>>().join(" ")
    }

    pub fn last_pid(&self) -> u32 {
        self.last_start()["pid"].as_u64().unwrap() as u32
    }

    /// The folders that gateways have made for their engines' sockets.
    pub fn socket_folders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap());
        let ours =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("warmbunk-"));
        ours.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
    }

    /// A warmbunk command that sees nothing but this folder. `args` are split at whitespace.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warmbunk"));
        command.args(args.split_whitespace()).current_dir(&self.folder).env_clear();
        if !args.contains("--engine") {
            command.arg("--engine").arg(&self.engine);
        }
        system::confine(&mut command, self.folder.path());
        command.env("STAND_IN_DIR", self.folder.path());
        // So that no measurement looks for a gateway on the default port.
        command.env("LLAMA_ARG_PORT", "0");
        command.env("LLAMA_CACHE", self.path("hub"));
        // Nothing listens there, so no test reaches the real hub or the real releases.
        for name in ["HF_ENDPOINT", "WARMBUNK_RELEASES"] {
            command.env(name, "http://127.0.0.1:1");
        }
        command.envs(self.variables.clone());
        command
    }

    /// Runs a command that ends by itself. Returns its exit status, and its stdout followed by its
    /// stderr.
    pub fn run(&self, args: &str) -> (i32, String) {
        let output = self.command(args).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    /// Starts `warmbunk serve` on a free port, and waits until it listens.
    pub fn serve(self, args: &str) -> Gateway {
        Gateway::start(self, args)
    }
}
