//! `warmbunk doctor`: what on this machine stands in the way of serving.

use std::io::Write;
use std::process::ExitCode;

use clap::Args;
use serde::Serialize;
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
use crate::catalog::Catalog;
use crate::catalog::review::Reviewer;
use crate::hardware::nvml;
use crate::planner::sizing::MemoryPlanner;
use crate::state::running_gateways::GatewayAddress;
use crate::state::store::{Store, free_space};

#[derive(Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    serve: ServeArgs,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Verdict,
    message: String,
    hint: Option<String>,
}

impl Check {
    fn ok(name: &'static str, message: impl Into<String>) -> Self {
        Self { name, status: Verdict::Ok, message: message.into(), hint: None }
    }

    fn warning(name: &'static str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { status: Verdict::Warning, hint: Some(hint.into()), ..Self::ok(name, message) }
    }

    fn error(name: &'static str, error: Error) -> Self {
        Self { status: Verdict::Error, ..Self::warning(name, error.summary(), error.next_step) }
    }
}

pub async fn doctor(
    DoctorArgs { serve: args, json }: DoctorArgs,
    engine_args: &[String],
) -> ExitCode {
    let loader = loader(&args.source);
    let (engine, (_, planner, _)) = tokio::join!(loader.default_engine(), planner(&args.source));
    let (mut checks, mut catalog) = (Vec::new(), None);
    match engine {
        Err(error) => checks.extend([Check::error("engine", error), driver(&planner).await]),
        Ok(engine) => {
            let bare = Invocation::bare(engine.clone());
            let version =
                bare.version().await.map(|version| format!(", {version}")).unwrap_or_default();
            checks.push(Check::ok("engine", format!("{}{version}", engine.path.display())));
            checks.extend([driver(&planner).await, devices(&planner, &bare).await]);
            match open_catalog(&args.source, engine_args).await {
                Ok((_, opened)) => checks.extend(files(catalog.insert(opened))),
                Err(Failure::Problem(error) | Failure::Usage(error)) => {
                    checks.push(Check::error("files", error))
                }
            }
        }
    }
    checks.push(port(&args).await.unwrap_or_else(|error| Check::error("port", error)));
    let wanted = catalog.as_ref().map(Catalog::largest_warm_disk).unwrap_or_default();
    checks.push(state_folder(&Store::at(args.source.state_dir.clone()), wanted));
    print(&if json {
        format!("{}\n", json!({"checks": checks}))
    } else {
        checks.iter().map(render).collect()
    });
    ExitCode::from(u8::from(checks.iter().any(|check| check.status == Verdict::Error)))
}

fn render(Check { name, status, message, hint }: &Check) -> String {
    let verdict = ["ok", "warning", "error"][*status as usize];
    let hint = hint.as_ref().map(|hint| format!("{:18}hint: {hint}\n", "")).unwrap_or_default();
    format!("{verdict:<8} {name:<8} {message}\n{hint}")
}

async fn driver(planner: &MemoryPlanner) -> Check {
    match tokio::task::spawn_blocking(nvml::version).await.ok().flatten() {
        Some(Ok(version)) => Check::ok("driver", format!("NVIDIA {version}")),
        Some(Err(cause)) => Check::warning(
            "driver",
            cause,
            "see what nvidia-smi says; after an update of the driver, reboot",
        ),
        None if planner.machine.cards.is_empty() => {
            Check::ok("driver", "neither NVIDIA's nor amdgpu is here")
        }
        None => Check::ok("driver", "amdgpu"),
    }
}

async fn devices(planner: &MemoryPlanner, engine: &Invocation) -> Check {
    let devices = planner.machine.local_devices(engine).await;
    let listed: Vec<String> = devices.iter().map(|device| device.summary()).collect();
    match (listed.is_empty(), planner.machine.cards.first()) {
        (false, _) => Check::ok("devices", listed.join("; ")),
        (true, card) => Check::warning(
            "devices",
            format!(
                "the engine lists {}, so models run on the CPU",
                card.map_or("no GPU".to_owned(), |card| format!(
                    "no GPU, not even the {}",
                    card.name
                ))
            ),
            "use a CUDA, ROCm or Vulkan build, as a member of the groups video and render",
        ),
    }
}

fn files(catalog: &Catalog) -> Vec<Check> {
    let mut reviewer = Reviewer::default();
    let broken = catalog.entries().iter().filter_map(|entry| {
        let error = entry.error(&reviewer.first_error(entry)?);
        Some(Check::error(
            "files",
            Error { cause: format!("[{}] {}", entry.section.id, error.summary()), ..error },
        ))
    });
    let (broken, all): (Vec<Check>, usize) = (broken.collect(), catalog.entries().len());
    let summary =
        format!("{}: {} of {all} models usable", catalog.path.display(), all - broken.len());
    let summary = match broken.len() < all && catalog.diagnostics.iter().all(|it| !it.is_error()) {
        true => Check::ok("files", summary),
        false => {
            Check::warning("files", summary, "`warmbunk check` shows every problem in its place")
        }
    };
    [summary].into_iter().chain(broken).collect()
}

async fn port(args: &ServeArgs) -> Result<Check, Error> {
    let keys = keys::api_keys(&args.api_key, args.api_key_file.as_deref())?;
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

fn state_folder(store: &Store, wanted: Size) -> Check {
    let try_out = || {
        let folder = store.root()?;
        tempfile::tempfile_in(&folder)?.write_all(b"x")?;
        free_space(&folder).map(|free| (folder, free))
    };
    match try_out() {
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
