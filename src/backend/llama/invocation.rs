//! The command line and environment of a llama-server.

use std::sync::Arc;

use tokio::process::Command;

use super::binary::Engine;
use super::environment;
use super::query::{query, startup_error};
use crate::base::error::Error;
use crate::config::policy::Variables;
use crate::llama::options::{Options, Value, is_true};

const UNIFIED_MEMORY: &str = "GGML_CUDA_ENABLE_UNIFIED_MEMORY";

/// An engine, with the options and variables that it is to be run with.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub engine: Arc<Engine>,
    pub options: Options,
    pub variables: Variables,
}

impl Invocation {
    /// The engine without any option or variable.
    pub fn bare(engine: Arc<Engine>) -> Self {
        Self { engine, options: Options::default(), variables: Variables::new() }
    }

    /// A variable as the child will see it.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    /// Whether CUDA may put into RAM what does not fit the card.
    pub fn uses_unified_memory(&self) -> bool {
        let value = self.variable(UNIFIED_MEMORY).unwrap_or_default();
        is_true(&value).unwrap_or_else(|| value.parse::<i64>().is_ok_and(|number| number != 0))
    }

    /// The options as the child will see them: over those in its `LLAMA_ARG_*` variables, which
    /// are over those in the engine's `config.ini`.
    pub fn effective_options(&self) -> Options {
        let mut given = environment::inherited_options(&self.engine.flags, &self.variables);
        given.overlay(&self.options);
        let mut all = self.engine.config.options.clone();
        all.accumulate(&given);
        all
    }

    /// The name that a child started for `model` reports: the first of all its aliases in byte
    /// order, among them any that it inherits.
    pub fn reported_name(&self, model: &str) -> String {
        let options = self.effective_options();
        let own = alias_for(model);
        let inherited = options.text("alias").unwrap_or_default().split(',').map(str::trim);
        let names = inherited.filter(|name| !name.is_empty());
        names.fold(own.as_str(), |first, name| first.min(name)).to_owned()
    }

    /// Has the engine parse its options and stop there, which opens no model and takes no VRAM.
    pub async fn dry_run(&self) -> Result<(), Error> {
        let mut local = self.clone();
        // A worker that still serves the model to be evicted would not answer.
        if local.options.remove("rpc").is_some() {
            local.options.retain(|flag| {
                !flag.key().contains("device") && !flag.key().starts_with("override-tensor")
            });
        }
        let mut command = local.command();
        command.arg("--version");
        let output = query(command).await?;
        if output.status.success() {
            return Ok(());
        }
        let reason = startup_error(&output).unwrap_or_else(|| output.status.to_string());
        let cause = format!("llama-server rejects its options: {reason}");
        let configs = self.engine.config.paths.iter();
        let other_places: String =
            configs.map(|path| format!(", or in {}", path.display())).collect();
        Err(Error::permanent(cause, format!("correct that option in the preset{other_places}")))
    }

    /// The engine's own line on its version, such as `version: 9222 (abc1234)`.
    pub async fn version(&self) -> Option<String> {
        let mut command = self.command();
        command.arg("--version");
        let output = query(command).await.ok()?;
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        printed.lines().find(|line| line.starts_with("version")).map(str::to_owned)
    }

    /// An invocation that fetches the same files, keeps off the GPU, and is healthy as soon after
    /// that as it can be. It is for `model-url` and `docker-repo`, which only the engine can fetch.
    pub fn for_download(mut self) -> Self {
        let sources = [
            "model",
            "model-draft",
            "docker-repo",
            "offline",
            "spec-type",
            "mmproj",
            "mmproj-auto",
        ];
        self.options.retain(|flag| {
            flag.is_any(&sources)
                || flag.key().starts_with("hf-")
                || flag.description.contains("download")
        });
        let text = |text: &str| Value::Text(text.to_owned());
        let minimal =
            [("device", text("none")), ("device-draft", text("none")), ("ctx-size", text("512"))];
        let skipped = ["warmup", "repack", "mmproj-offload"].map(|key| (key, Value::Switch(false)));
        for (key, value) in minimal.into_iter().chain(skipped) {
            if let Some(found) = self.engine.flags.find(key) {
                self.options.set(&found.flag, value, None);
            }
        }
        self.variables.insert("CUDA_VISIBLE_DEVICES".to_owned(), String::new());
        self
    }

    /// Has the engine take its `hf-repo` from the cache, without asking the hub for a newer one.
    /// `offline` stops every download, so it is left out if an option fetches from elsewhere.
    pub fn keep_off_the_hub(&mut self) {
        let mut options = self.effective_options();
        let repos = ["hf-repo", "hf-repo-draft"].map(|key| options.remove(key));
        let fetches_more = options.names_download()
            || options.iter().any(|setting| setting.flag.is_any(&["mmproj-url", "hf-repo-v"]));
        if repos.iter().any(Option::is_some)
            && !fetches_more
            && let Some(offline) = self.engine.flags.find("offline")
        {
            self.options.set(&offline.flag, Value::Switch(true), None);
        }
    }

    /// Has the engine print its buffer sizes, unless the section says how much it is to print.
    pub fn ask_for_buffer_sizes(&mut self) {
        let flags = &self.engine.flags;
        // Older builds print them anyway, and at this level every token too.
        let has_trace_level = flags
            .find("spec-type")
            .is_some_and(|found| found.flag.placeholder.contains("draft-mtp"));
        let is_chosen = self
            .effective_options()
            .iter()
            .any(|setting| setting.flag.is_any(&["log-verbosity", "verbose"]));
        if has_trace_level
            && !is_chosen
            && let Some(verbosity) = flags.find("log-verbosity")
        {
            self.options.set(&verbosity.flag, Value::Text("4".to_owned()), None);
        }
    }

    /// The engine's command with all options and variables, but without an address.
    pub fn command(&self) -> Command {
        let mut command = self.engine.command();
        let mut options = self.options.clone();
        options.overlay(&self.engine.config.resets);
        environment::prepare(&mut command, &self.variables, &mut options);
        // Older builds ask only whether it is set, and newer ones take only a number.
        if self.uses_unified_memory() {
            command.env(UNIFIED_MEMORY, "1");
        } else {
            command.env_remove(UNIFIED_MEMORY);
        }
        command.args(options.args());
        command
    }
}

/// A model's name as a value of `--alias`, which the engine splits at commas and trims.
pub fn alias_for(model: &str) -> String {
    model.trim().replace(',', "_")
}
