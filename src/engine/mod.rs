//! llama-server: the program, and the life of each child.

mod child;
mod environment;
mod launcher;
mod log;
mod process;
mod sockets;
mod upstream;

use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::Duration;

use tokio::process::Command;
use tracing::warn;

pub use child::{Exit, Report};
pub use launcher::{Child, Launcher};
pub use upstream::{Answer, Upstream};

use crate::devices::{self, Card, Device};
use crate::fault::Fault;
use crate::flags::FlagTable;
use crate::preset::Options;

/// For a run that only prints something. A CUDA build can take many seconds from a cold disk.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Engine {
    pub path: PathBuf,
    pub flags: FlagTable,
}

impl Engine {
    pub async fn open(program: &Path) -> Result<Self, Fault> {
        let path = which::which(program).map_err(|_| not_found(program))?;
        let shown = path.display();
        let mut command = Command::new(&path);
        environment::withhold_all_options(command.arg("--help"));
        let output = query(command).await?;
        let flags = FlagTable::from_help(&String::from_utf8_lossy(&output.stdout));
        if ["model", "host", "port"].iter().any(|key| flags.find(key).is_none()) {
            let said = first_words(&output).map(|line| format!(" (it says: {line})"));
            return Err(Fault::lasting(
                format!(
                    "`{shown} --help` lists no llama-server options{}",
                    said.unwrap_or_default()
                ),
                "run that command yourself, and point --engine at a llama-server that works",
            ));
        }
        Ok(Self { path, flags })
    }

    /// Asked once, before anything is loaded: listing takes memory on each CUDA card.
    pub async fn devices(&self, cards: &[Card]) -> Vec<Device> {
        let mut command = Command::new(&self.path);
        environment::withhold_all_options(command.arg("--list-devices"));
        let listing = match query(command).await {
            Ok(output) if output.status.success() => {
                String::from_utf8_lossy(&output.stdout).into_owned()
            }
            _ => {
                warn!(
                    "the engine cannot list its devices; assuming that it uses every NVIDIA card"
                );
                return devices::assume_cuda(cards);
            }
        };
        let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        devices::identify(&listing, cards, visible.as_deref())
    }

    /// `options` as a child will see them: over what it inherits from `LLAMA_ARG_*` variables.
    pub fn with_inherited(&self, options: &Options) -> Options {
        let mut all = environment::inherited_options(&self.flags);
        all.overlay(options);
        all
    }

    /// Has the engine parse `options` and stop there, which opens no model and takes no VRAM.
    pub async fn dry_run(&self, options: &Options) -> Result<(), Fault> {
        let mut command = self.command(options);
        command.arg("--version");
        let output = query(command).await?;
        if output.status.success() {
            return Ok(());
        }
        let reason = first_words(&output).unwrap_or_else(|| output.status.to_string());
        let cause = format!("llama-server rejects its options: {reason}");
        Err(Fault::lasting(cause, "correct that option in the preset"))
    }

    fn command(&self, options: &Options) -> Command {
        let mut command = Command::new(&self.path);
        let mut options = options.clone();
        environment::prepare(&mut command, &mut options);
        command.args(options.args());
        command
    }
}

async fn query(command: Command) -> Result<Output, Fault> {
    let program = command.as_std().get_program().display().to_string();
    match tokio::time::timeout(QUERY_TIMEOUT, process::output(command)).await {
        Ok(output) => output.map_err(|error| cannot_run(&program, &error)),
        Err(_) => Err(Fault::passing(
            format!("{program} hangs before it has read its options"),
            "run it yourself with --version, and see whether the GPU driver answers",
        )),
    }
}

fn cannot_run(program: &str, error: &std::io::Error) -> Fault {
    Fault::passing(
        format!("cannot run {program}: {error}"),
        "check that it is a program for this machine, and that memory is not exhausted",
    )
}

fn first_words(output: &Output) -> Option<String> {
    let mut log = log::Log::default();
    String::from_utf8_lossy(&output.stderr).lines().for_each(|line| log.push(line));
    log.complaint()
}

fn not_found(program: &Path) -> Fault {
    let shown = program.display();
    let cause = match program.components().count() {
        1 => format!("{shown} is not on PATH"),
        _ if program.exists() => format!("{shown} is not an executable file"),
        _ => format!("{shown} does not exist"),
    };
    let next_step = "pass --engine PATH, or install llama.cpp: `conda install -c conda-forge llama.cpp`, \
        `brew install llama.cpp`, or a build from https://github.com/ggml-org/llama.cpp/releases";
    Fault::lasting(cause, next_step)
}
