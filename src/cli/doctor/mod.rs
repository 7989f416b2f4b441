//! `warmbunk doctor`: what on this machine stands in the way of serving.

pub mod check;
pub mod ram_speed;
pub mod temporary_load;
pub mod tools;

use std::io::Write;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;

use super::args::ServeArgs;
use super::failure::Failure;
use super::listener;
use super::listener::keys;
use super::output::print;
use super::sources::{loader, open_catalog, planner};
use crate::backend::llama::invocation::Invocation;
use crate::base::error::Error;
use crate::base::units::Size;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::catalog::Catalog;
use crate::catalog::review::FileChecker;
use crate::catalog::source::GET_A_MODEL;
use crate::hardware::{nvml, wddm};
use crate::planner::sizing::MemoryPlanner;
use crate::platform::fs::free_space;
use crate::platform::system::System;
use crate::platform::wsl;
use crate::state::running_gateways::GatewayAddress;
use crate::state::store::Store;
use check::{Check, CheckStatus, render};
use ram_speed::ram_ceiling;
use tools::Trial;

#[derive(Args)]
pub struct DoctorArgs {
    /// A section's name or alias, to try a real tool call with
    model: Option<String>,
    #[command(flatten)]
    serve: ServeArgs,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

/// Runs all checks, and prints their results.
pub async fn doctor(
    DoctorArgs { model, serve: args, json }: DoctorArgs,
    engine_args: &[String],
) -> ExitCode {
    let loader = loader(&args.source);
    let (engine, (_, planner, _)) = tokio::join!(loader.default_engine(), planner(&args.source));
    let mut checks = Vec::new();
    let mut warm_disk = Size::ZERO;
    let mut opened = None;
    match engine {
        Err(error) => checks.extend([Check::error("engine", error), driver(&planner).await]),
        Ok(engine) => {
            checks.extend(engine_and_gpus(Invocation::bare(engine), &planner).await);
            match open_catalog(&args.source, engine_args).await {
                Ok((_, catalog)) => {
                    checks.extend(files(&catalog));
                    warm_disk = catalog.whole_warm_disk();
                    opened = Some(catalog);
                }
                Err(Failure::Problem(error) | Failure::Usage(error)) => {
                    checks.push(Check::error("files", error))
                }
            }
        }
    }
    checks.extend(unseen_spill().await);
    checks.push(
        port(&args, opened.as_ref()).await.unwrap_or_else(|error| Check::error("port", error)),
    );
    checks.push(state_folder(&Store::at(args.source.state_dir.clone()), warm_disk));
    if let Some(catalog) = &opened {
        let trial =
            Trial { args: &args, has_own_flags: !engine_args.is_empty(), planner: &planner };
        checks.extend(models(catalog, model.as_deref(), &trial).await);
    }
    planner.records.flush();
    if json {
        print(&format!("{}\n", json!({"checks": checks})));
    } else {
        print(&checks.iter().map(render).collect::<String>());
    }
    let has_error = checks.iter().any(|check| check.status == CheckStatus::Error);
    if has_error { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// Checks how the models will run: all of them, or the one called `name` with a tool call too.
async fn models(catalog: &Catalog, name: Option<&str>, trial: &Trial<'_>) -> Vec<Check> {
    let Some(name) = name else {
        return Vec::from_iter(ram_ceiling(catalog.entries(), trial.planner).await);
    };
    let entry = match catalog.find(name) {
        Ok(entry) => entry,
        Err(error) => return vec![Check::error("tools", error)],
    };
    let mut checks = Vec::from_iter(ram_ceiling(std::slice::from_ref(entry), trial.planner).await);
    checks.push(trial.run(entry).await.unwrap_or_else(|error| Check::error("tools", error)));
    checks
}

/// Checks the default engine, the driver, and that the one finds the other's GPUs.
async fn engine_and_gpus(bare: Invocation, planner: &MemoryPlanner) -> Vec<Check> {
    if bare.engine.is_assumed {
        return vec![Check::ok("engine", "none, and no section needs one"), driver(planner).await];
    }
    let version = bare.version().await.map(|version| format!(", {version}")).unwrap_or_default();
    let engine = Check::ok("engine", format!("{}{version}", bare.engine.path.display()));
    vec![engine, driver(planner).await, devices(planner, &bare).await]
}

/// Checks the GPU's driver.
async fn driver(planner: &MemoryPlanner) -> Check {
    match tokio::task::spawn_blocking(nvml::version).await.ok().flatten() {
        Some(Ok(version)) => Check::ok("driver", format!("NVIDIA {version}")),
        Some(Err(cause)) => Check::warning(
            "driver",
            cause,
            "see what nvidia-smi says; after an update of the driver, reboot",
        ),
        None if System::THIS == System::MacOs => Check::ok("driver", "Metal"),
        None if System::THIS == System::Windows => Check::ok("driver", "not NVIDIA's"),
        None if planner.machine.cards.is_empty() => {
            Check::ok("driver", "neither NVIDIA's nor amdgpu is here")
        }
        None => Check::ok("driver", "amdgpu"),
    }
}

/// A warning if the driver can spill into RAM, and that cannot be read.
async fn unseen_spill() -> Option<Check> {
    if wsl::lends_gpus() {
        let (limits, next_step) = wsl::LIMITS;
        return Some(Check::warning("spill", limits, next_step));
    }
    let lacks_counters = || System::THIS == System::Windows && wddm::Reader::open().is_none();
    if !blocking::run("counters", DISK_TIMEOUT, lacks_counters).await? {
        return None;
    }
    Some(Check::warning(
        "spill",
        "Windows' counters of GPU memory cannot be read, so a spill into RAM shows only as a low speed",
        "see whether Task Manager shows the GPU; `lodctr /R`, as an administrator, rebuilds the counters",
    ))
}

/// Checks that the engine lists a GPU.
async fn devices(planner: &MemoryPlanner, engine: &Invocation) -> Check {
    let devices = planner.machine.local_devices(engine).await;
    let listed: Vec<String> = devices.iter().map(|device| device.summary()).collect();
    if !listed.is_empty() {
        return Check::ok("devices", listed.join("; "));
    }
    let missing = match planner.machine.cards.first() {
        Some(card) => format!("no GPU, not even the {}", card.name),
        None => "no GPU".to_owned(),
    };
    Check::warning(
        "devices",
        format!("the engine lists {missing}, so models run on the CPU"),
        match System::THIS {
            System::Linux => {
                "use a CUDA, ROCm or Vulkan build, as a member of the groups video and render"
            }
            System::Windows => "install the card's driver, and run `warmbunk engine install`",
            System::MacOs => "use a build for Apple silicon, as `warmbunk engine install` does",
        },
    )
}

/// Checks the preset and its models' files: a summary, and an error for each unusable model.
fn files(catalog: &Catalog) -> Vec<Check> {
    let mut checker = FileChecker::default();
    let mut broken = Vec::new();
    for entry in catalog.entries() {
        if let Some(problem) = checker.first_error(entry) {
            let error = entry.error(&problem);
            let cause = format!("[{}] {}", entry.section.id, error.summary());
            broken.push(Check::error("files", Error { cause, ..error }));
        }
    }
    let all = catalog.entries().len();
    let usable = all - broken.len();
    let message = format!("{}: {usable} of {all} models usable", catalog.path.display());
    let has_error = catalog.diagnostics.iter().any(|problem| problem.is_error());
    let summary = if all == 0 && !has_error {
        Check::warning("files", message, GET_A_MODEL)
    } else if usable == 0 || has_error {
        Check::warning("files", message, "`warmbunk check` shows every problem in its place")
    } else {
        Check::ok("files", message)
    };
    [summary].into_iter().chain(broken).collect()
}

/// Checks that the port is free or has a warmbunk, and that strangers need a key for it.
async fn port(args: &ServeArgs, catalog: Option<&Catalog>) -> Result<Check, Error> {
    let mut keys = keys::api_keys(&args.api_key, args.api_key_file.as_deref())?;
    let config_keys = catalog.iter().flat_map(|catalog| &catalog.config.api_keys);
    keys.extend(config_keys.map(|key| key.expose().to_owned()));
    let address = listener::resolve(&args.host, args.port).await?;
    let state = match listener::bind(args).await {
        Ok(_) => "is free",
        Err(_) if (GatewayAddress { address, key: None }).is_warmbunk().await => {
            "has a warmbunk running"
        }
        Err(error) => return Err(error),
    };
    Ok(match listener::exposure(address, &keys) {
        Some(warning) => Check::warning("port", warning.summary(), warning.next_step),
        None => Check::ok("port", format!("{address} {state}")),
    })
}

/// Checks that the state folder can be written, and has `wanted` free for saved conversations.
fn state_folder(store: &Store, wanted: Size) -> Check {
    let try_writing = || {
        let folder = store.root()?;
        tempfile::tempfile_in(&folder)?.write_all(b"x")?;
        free_space(&folder).map(|free| (folder, free))
    };
    match try_writing() {
        Ok((folder, free)) if free >= wanted => {
            Check::ok("state", format!("{}, {free} free", folder.display()))
        }
        Ok((folder, free)) => Check::warning(
            "state",
            format!("{} has {free} free, for up to {wanted} of conversations", folder.display()),
            "free some space, lower gateway.warm-disk, or pass another --state-dir",
        ),
        Err(error) => Check::error(
            "state",
            Error::permanent(
                format!(
                    "the state folder cannot be written, so nothing is learnt or kept warm: {error}"
                ),
                "pass a --state-dir that you can write to",
            ),
        ),
    }
}
