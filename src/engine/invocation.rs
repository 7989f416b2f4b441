//! An engine with the options and variables of one section.

use std::sync::Arc;

use tokio::process::Command;
use tracing::warn;

use super::query::{complaint, query};
use super::{Engine, environment};
use crate::devices::{self, Card, Device};
use crate::fault::Fault;
use crate::preset::{Options, Value, Variables};

#[derive(Clone, Debug)]
pub struct Invocation {
    pub engine: Arc<Engine>,
    pub options: Options,
    pub variables: Variables,
}

impl Invocation {
    pub fn bare(engine: Arc<Engine>) -> Self {
        Self { engine, options: Options::default(), variables: Variables::new() }
    }

    /// A variable as the child will see it.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    /// The options as the child will see them: over those in its `LLAMA_ARG_*` variables.
    pub fn effective_options(&self) -> Options {
        let mut all = environment::inherited_options(&self.engine.flags, &self.variables);
        all.overlay(&self.options);
        all
    }

    /// The variables that decide which GPUs an engine sees.
    pub fn device_variables(&self) -> Variables {
        let chooses = |name: &str| {
            name.contains("DEVICE") || name.contains("BACKEND") || name.starts_with("LD_")
        };
        let own = self.variables.clone().into_iter();
        own.filter(|(name, _)| chooses(name) && !name.starts_with("LLAMA_")).collect()
    }

    /// Listing takes memory on each CUDA card for a moment, so the answer is worth keeping.
    pub async fn devices(&self, cards: &[Card]) -> Vec<Device> {
        let mut command = Command::new(&self.engine.path);
        environment::withhold_all_options(
            command.arg("--list-devices").envs(self.device_variables()),
        );
        let Some(output) = query(command).await.ok().filter(|output| output.status.success())
        else {
            warn!(
                "{} cannot list its devices; assuming that it uses every NVIDIA card",
                self.engine.path.display()
            );
            return devices::assume_cuda(cards);
        };
        let visible = self.variable("CUDA_VISIBLE_DEVICES");
        devices::identify(&String::from_utf8_lossy(&output.stdout), cards, visible.as_deref())
    }

    /// Has the engine parse its options and stop there, which opens no model and takes no VRAM.
    pub async fn dry_run(&self) -> Result<(), Fault> {
        let mut command = self.command();
        command.arg("--version");
        let output = query(command).await?;
        if output.status.success() {
            return Ok(());
        }
        let reason = complaint(&output).unwrap_or_else(|| output.status.to_string());
        let cause = format!("llama-server rejects its options: {reason}");
        Err(Fault::lasting(cause, "correct that option in the preset"))
    }

    /// The engine has no command to download only. This one fetches the same files, keeps off the
    /// GPU, and is healthy as soon after as it can be.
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
        let sparing =
            [("device", text("none")), ("device-draft", text("none")), ("ctx-size", text("512"))];
        let skipped = ["warmup", "repack", "mmproj-offload"].map(|key| (key, Value::Switch(false)));
        for (key, value) in sparing.into_iter().chain(skipped) {
            if let Some(found) = self.engine.flags.find(key) {
                self.options.set(&found.flag, value, None);
            }
        }
        self.variables.insert("CUDA_VISIBLE_DEVICES".to_owned(), String::new());
        self
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.engine.path);
        let mut options = self.options.clone();
        environment::prepare(&mut command, &self.variables, &mut options);
        command.args(options.args());
        command
    }
}
