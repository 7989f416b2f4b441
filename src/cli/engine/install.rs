//! `warmbunk engine install`: download, verify, unpack, try, and only then use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use clap::Args;
use tokio::process::Command;

use crate::backend::llama::environment;
use crate::backend::llama::install::archive;
use crate::backend::llama::install::installed::{Installed, program_in};
use crate::backend::llama::install::releases::{
    Accelerator, Asset, Build, Releases, Target, other_ways,
};
use crate::backend::llama::query::query;
use crate::base::devices::Device;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::cli::output::remark;
use crate::cli::progress::{self, Reading};
use crate::cli::write::cannot_write;
use crate::download::client::printable;
use crate::download::transfer::{self, Progress};
use crate::hardware::cuda;
use crate::llama::list_devices::Listing;
use crate::platform::process::loader_failure;
use crate::platform::system::System;

#[derive(Args, Default)]
pub struct InstallArgs {
    /// A release's tag, such as b12201 [default: the newest]
    release: Option<String>,
    /// What it computes with [default: the first that starts of cuda, vulkan and cpu; on a Mac, metal]
    #[arg(long)]
    backend: Option<Accelerator>,
}

/// What became of one build.
enum Trial {
    /// It is installed, and lists these GPUs.
    Starts(Vec<String>),
    /// It is not installed, for this reason.
    Fails(String),
}

/// Installs the best build that starts here, and puts it into use. Returns what to tell the user.
pub async fn install(args: &InstallArgs, installed: &Installed) -> Result<String, Error> {
    let client = Releases::open()?;
    let releases = client.list(args.release.as_deref()).await?;
    let driver = blocking::run("cuda", DISK_TIMEOUT, cuda::driver).await.flatten();
    let mut target = Target::here();
    if let Some(driver) = &driver {
        target.oldest_card = driver.oldest_card;
        // Whoever asks for CUDA gets it, whatever the driver says.
        target.newest_cuda = driver.newest_cuda.filter(|_| args.backend.is_none());
    }
    let accelerators = match args.backend {
        Some(chosen) => vec![chosen],
        None => target.accelerators(driver.is_some()),
    };

    let _lock = lock(&installed.folder)?;
    let mut last_failure = String::new();
    for accelerator in accelerators {
        if !last_failure.is_empty() {
            remark(&format!("{last_failure}; trying {accelerator}"));
        }
        let Some(build) = releases.iter().find_map(|release| release.build(accelerator, &target))
        else {
            last_failure = format!("there is no {accelerator} build for this system and driver");
            continue;
        };
        match install_build(&client, &build, installed).await? {
            Trial::Starts(gpus) => return put_into_use(&build.name, accelerator, &gpus, installed),
            Trial::Fails(reason) => {
                last_failure = format!("{} does not start: {reason}", build.name)
            }
        }
    }
    Err(Error::permanent(last_failure, other_ways()))
}

/// Keeps other installs out until the result is dropped.
fn lock(folder: &Path) -> Result<File, Error> {
    let lock = fs::create_dir_all(folder).and_then(|()| File::create(folder.join(".lock")));
    let lock = lock.map_err(|error| cannot_write(folder, &error))?;
    if lock.try_lock().is_err() {
        return Err(Error::retryable("another install is under way", "let that one finish"));
    }
    Ok(lock)
}

/// Unpacks a build beside the others and tries it. It gets its name only if it starts.
async fn install_build(
    client: &Releases,
    build: &Build,
    installed: &Installed,
) -> Result<Trial, Error> {
    let program = installed.program(&build.name);
    if program.is_file() {
        return Ok(try_out(&program).await);
    }
    let folder = &installed.folder;
    let unwritable = |error| cannot_write(folder, &error);
    let mut archives = Vec::new();
    for asset in &build.archives {
        archives.push(fetch(client, asset, folder).await?);
    }
    let staging = tempfile::tempdir_in(folder).map_err(unwritable)?;
    for (path, asset) in archives.iter().zip(&build.archives) {
        let unpacked = archive::unpack(path, &asset.name, staging.path());
        fs::remove_file(path).map_err(unwritable)?;
        unpacked.map_err(|error| {
            let cause = format!("cannot unpack {}: {error}", asset.name);
            Error::permanent(cause, "check the disk's free space, or try another release")
        })?;
    }
    let trial = try_out(&program_in(staging.path())).await;
    if matches!(trial, Trial::Starts(_)) {
        fs::rename(staging.path(), folder.join(&build.name)).map_err(unwritable)?;
    }
    Ok(trial)
}

/// Downloads an archive into `folder`, and returns its path.
async fn fetch(client: &Releases, asset: &Asset, folder: &Path) -> Result<PathBuf, Error> {
    let (remote, digest) = client.remote(asset)?;
    let target = folder.join(format!(".{}", digest.hex()));
    // Only a verified archive has this name.
    if target.is_file() {
        return Ok(target);
    }
    remark(&format!("Downloading {} ({})", asset.name, Size(asset.size)));
    let partial = target.with_extension("part");
    let state = Progress::default();
    let read = || Reading { done: state.done(), fetched: state.fetched(), note: "" };
    let download = transfer::download(&remote, &digest, &partial, &target, &state);
    let outcome = progress::follow(asset.size, read, download).await;
    outcome.map_err(|error| error.explain(&format!("cannot download {}", asset.name)))?;
    Ok(target)
}

/// Runs `program --list-devices`.
async fn try_out(program: &Path) -> Trial {
    let mut command = Command::new(program);
    command.arg("--list-devices");
    environment::withhold_all_options(&mut command);
    let output = match query(command).await {
        Ok(output) => output,
        Err(error) => return Trial::Fails(error.summary()),
    };
    if !output.status.success() {
        if let Some((cause, next_step)) = loader_failure(&output.status) {
            return Trial::Fails(format!("{cause}; {next_step}"));
        }
        let errors = String::from_utf8_lossy(&output.stderr);
        let last_line = errors.trim().lines().last().map(printable);
        return Trial::Fails(last_line.unwrap_or(output.status.to_string()));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    let devices = Listing { text: &text, cards: &[], visible: None, ram: Size::ZERO }.devices();
    let describe = |device: &Device| format!("{} ({})", device.description, device.capacity);
    Trial::Starts(devices.iter().map(describe).collect())
}

fn put_into_use(
    name: &str,
    accelerator: Accelerator,
    gpus: &[String],
    installed: &Installed,
) -> Result<String, Error> {
    let previous = installed.in_use().filter(|previous| previous != name);
    installed.choose(Some(name)).map_err(|error| cannot_write(&installed.folder, &error))?;
    let mut report = format!("{name} is in use, from {}.\n", installed.folder.join(name).display());
    report += &if gpus.is_empty() {
        let cure = match accelerator {
            Accelerator::Cuda => "check `nvidia-smi`, or try `--backend vulkan`",
            _ if System::THIS == System::MacOs => "note that only Apple silicon is supported",
            Accelerator::Vulkan if System::THIS == System::Windows => "install its maker's driver",
            Accelerator::Vulkan => "install its driver and Vulkan's loader (Debian: libvulkan1)",
            Accelerator::Rocm => "install ROCm, or try `--backend vulkan`",
            Accelerator::Cpu | Accelerator::Metal => "try `--backend vulkan`",
        };
        format!("It sees no GPU, so models will run on the CPU. If you have one, {cure}.\n")
    } else {
        format!("It sees {}.\n", gpus.join(" and "))
    };
    if let Some(previous) = previous {
        report += &format!("To go back: warmbunk engine use {previous}\n");
    }
    Ok(report)
}
