//! Asking an engine about its devices, and `llama-fit-params` about a model.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::timeout;
use tracing::debug;

use super::environment;
use super::invocation::Invocation;
use super::query::{query, startup_error};
use crate::base::error::Error;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::config::policy::Variables;
use crate::llama::buffer_sizes::{self, DeviceBuffers};

/// How long an `rpc` worker may take to list its devices.
const WORKER_LISTING_TIMEOUT: Duration = Duration::from_secs(20);

/// The options that `llama-fit-params` takes and that bear on memory. It refuses most others.
const SIZING_OPTIONS: &[&str] = &[
    "batch-size",
    "cache-type-k",
    "cache-type-v",
    "cpu-moe",
    "ctx-size",
    "device",
    "flash-attn",
    "kv-offload",
    "main-gpu",
    "n-cpu-moe",
    "n-gpu-layers",
    "override-kv",
    "override-tensor",
    "shard",
    "split-mode",
    "swa-full",
    "tensor-split",
    "ubatch-size",
];

impl Invocation {
    /// The variables that decide which GPUs an engine sees.
    pub fn device_variables(&self) -> Variables {
        let selects_devices = |name: &str| {
            name.contains("DEVICE") || name.contains("BACKEND") || name.starts_with("LD_")
        };
        let own = self.variables.clone().into_iter();
        own.filter(|(name, _)| selects_devices(name) && !name.starts_with("LLAMA_")).collect()
    }

    /// The output of `--list-devices`. It takes memory on each CUDA card for a moment.
    pub async fn list_devices(&self) -> Option<String> {
        let mut command = self.engine.command();
        command.arg("--list-devices").envs(self.device_variables());
        stdout_of(command).await
    }

    /// The output of `--list-devices` for one `rpc` worker, which must be serving no engine.
    pub async fn list_worker(&self, address: &str) -> Option<String> {
        let mut command = self.engine.command();
        command.args(["--rpc", address, "--list-devices"]).envs(self.device_variables());
        command.env("CUDA_VISIBLE_DEVICES", "");
        timeout(WORKER_LISTING_TIMEOUT, stdout_of(command)).await.ok()?
    }

    /// The addresses in `rpc`.
    pub fn workers(&self) -> Vec<String> {
        let options = self.effective_options();
        let listed = options.text("rpc").unwrap_or_default().split(',').map(str::trim);
        listed.filter(|address| !address.is_empty()).map(str::to_owned).collect()
    }

    /// The buffer sizes that the engine's `llama-fit-params`, if it has one, predicts for `model`
    /// with `streams` separate caches. It allocates nothing.
    pub async fn run_fit_params(&self, model: &str, streams: u64) -> Option<DeviceBuffers> {
        let mut options = self.effective_options();
        options.retain(|flag| flag.is_any(SIZING_OPTIONS));
        let mut command = self.fit_params().await?;
        command.args(["--fit-print", "on", "--model", model, "--parallel", &streams.to_string()]);
        command.args(options.args()).envs(self.device_variables()).env("GGML_NO_BACKTRACE", "1");
        Some(buffer_sizes::from_table(&stdout_of(command).await?)).filter(|table| !table.is_empty())
    }

    /// The command for `llama-fit-params`: a subcommand of the all-in-one binary, or else a program
    /// beside the engine.
    async fn fit_params(&self) -> Option<Command> {
        if self.engine.is_assumed {
            return None;
        }
        let engine = self.engine.path.clone();
        if self.engine.is_all_in_one {
            let mut command = Command::new(engine);
            command.arg("fit-params");
            return Some(command);
        }
        let lane = format!("beside {}", engine.display());
        let find = move || {
            let places = [Some(engine.clone()), engine.canonicalize().ok()].into_iter().flatten();
            let name = format!("llama-fit-params{}", std::env::consts::EXE_SUFFIX);
            places.map(|path| path.with_file_name(&name)).find(|path| path.exists())
        };
        blocking::run(lane, DISK_TIMEOUT, find).await?.map(Command::new)
    }
}

/// What `command` prints. `None` if it fails.
async fn stdout_of(mut command: Command) -> Option<String> {
    environment::withhold_all_options(&mut command);
    let output = query(command).await.inspect_err(|error| debug!("{error}")).ok()?;
    if !output.status.success() {
        debug!("{}: {}", output.status, startup_error(&output).unwrap_or_default());
        return None;
    }
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Checks that an `rpc` worker takes connections. One that `is_busy` with an engine lets two more
/// wait and ignores the rest, so its silence is no failure.
pub async fn reach_worker(address: &str, is_busy: bool) -> Result<(), Error> {
    let connect_timeout = Duration::from_millis(if is_busy { 500 } else { 5000 });
    let reason = match timeout(connect_timeout, TcpStream::connect(address)).await {
        Ok(Ok(_)) => return Ok(()),
        Err(_) if is_busy => return Ok(()),
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidInput => {
            let cause = format!("`{address}` is not the address of an rpc worker");
            return Err(Error::permanent(
                cause,
                "write `rpc = HOST:PORT`, with commas between several",
            ));
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer".to_owned(),
    };
    Err(Error::retryable(
        format!("the rpc worker {address} is down ({reason})"),
        "start llama.cpp's rpc-server there, and check its --host and the firewall",
    ))
}
