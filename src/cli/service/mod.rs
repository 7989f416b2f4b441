//! `warmbunk service`, which writes systemd's units, a launchd agent or Windows' logon task, and the
//! gateway's reports to systemd.

pub mod install;
pub mod launchd;
pub mod logon_task;
pub mod notify;
pub mod unit;
pub mod xml;

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};

use super::args::ServeArgs;
use super::failure::Failure;
use super::listener;
use super::listener::keys;
use super::output::{print, remark};
use super::sources::{open_catalog_within, serving_loader};
use crate::base::error::Error;
use crate::base::redact;
use crate::platform::system::System;
use crate::platform::{dirs, user};
use install::{install, write_all};
use unit::Unit;

/// How the names of the environment variables start that are copied into the unit. An engine may
/// need them, and a service would not inherit them from this shell. None is a secret.
const PASSED_PREFIXES: [&str; 18] = [
    "CUDA_",
    "DYLD_LIBRARY_PATH",
    "GGML_",
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HIP_",
    "HSA_",
    "LD_LIBRARY_PATH",
    "LLAMA_ARG_",
    "LLAMA_CACHE",
    "ROCR_",
    "STATE_DIRECTORY",
    "VK_",
    "WARMBUNK_LOG",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
];

#[derive(Args)]
pub struct ServiceArgs {
    /// A unit for your own systemd, which needs no root (the default)
    #[arg(long, conflicts_with = "system")]
    user: bool,
    /// A unit for the whole machine
    #[arg(long)]
    system: bool,
    /// The account of a system unit [default: yours, also under sudo]
    #[arg(long, value_name = "NAME", requires = "system")]
    run_as: Option<String>,
    /// Let systemd hold the port, and start the gateway at the first connection
    #[arg(long)]
    socket: bool,
    /// Write the unit where the system finds it, instead of printing it
    #[arg(long)]
    install: bool,
    /// The warmbunk that the unit runs [default: this one]
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    serve: ServeArgs,
}

/// Prints or installs what makes this system run `warmbunk serve` with the given flags.
pub async fn service(args: ServiceArgs, engine_args: &[String]) -> Result<(), Failure> {
    if System::THIS != System::Linux && (args.system || args.socket) {
        let cause = "--system and --socket need systemd, which this system does not have";
        let next_step = "leave them out, and the gateway starts when you log in";
        return Err(Failure::Usage(Error::permanent(cause, next_step)));
    }
    let unit = build_unit(&args, engine_args).await?;
    Ok(match System::THIS {
        System::Linux => as_systemd_units(&args, &unit),
        System::Windows => as_logon_task(&args, &unit),
        System::MacOs => as_launchd_agent(&args, unit),
    }?)
}

/// Prints or installs systemd's service, and its socket if there is one.
fn as_systemd_units(args: &ServiceArgs, unit: &Unit) -> Result<(), Error> {
    let mut files = vec![("warmbunk.service", unit.service())];
    if let Some(socket) = unit.socket() {
        files.push(("warmbunk.socket", socket));
    }
    let value = json!({"service": unit.service(), "socket": unit.socket()});
    deliver(args, &files, &value, || install(&files, args.system))
}

/// Prints or installs the task that starts the gateway when the user logs on to Windows.
fn as_logon_task(args: &ServiceArgs, unit: &Unit) -> Result<(), Error> {
    let folder = dirs::data().ok_or_else(no_home)?.join("warmbunk").join("service");
    let no_account = || Error::permanent("the account's name is unknown", "set USERNAME");
    let name = user::name_or_id().ok_or_else(no_account)?;
    let account = match std::env::var("USERDOMAIN") {
        Ok(domain) => format!("{domain}\\{name}"),
        Err(_) => name,
    };
    let task = logon_task::task(&account, &folder);
    let script = logon_task::script(unit)?;
    let value = json!({"service": task, "socket": null, "script": script});
    let files = [(logon_task::TASK_FILE, task), (logon_task::SCRIPT_FILE, script)];
    let install = || Ok(write_all(&folder, &files, false)? + &logon_task::next_steps(&folder));
    deliver(args, &files, &value, install)
}

/// Prints or installs the agent that starts the gateway when the user logs in to macOS.
fn as_launchd_agent(args: &ServiceArgs, mut unit: Unit) -> Result<(), Error> {
    let library = dirs::home().ok_or_else(no_home)?.join("Library");
    // launchd's own lacks Homebrew's folder, where a section's engine may be.
    unit.variables.extend(std::env::var("PATH").map(|path| ("PATH".to_owned(), path)));
    let folder = library.join("LaunchAgents");
    let log = library.join("Logs/warmbunk.log");
    let agent = launchd::agent(&unit, &log);
    let value = json!({"service": agent, "socket": null});
    let files = [(launchd::FILE, agent)];
    let install = || Ok(write_all(&folder, &files, false)? + &launchd::next_steps(&folder, &log));
    deliver(args, &files, &value, install)
}

fn no_home() -> Error {
    Error::permanent("there is no home folder", format!("set {}", dirs::HOME_VARIABLE))
}

/// Installs the `files` if that is asked for, and prints them, their JSON `value`, or what `install`
/// reports.
fn deliver(
    args: &ServiceArgs,
    files: &[(&str, String)],
    value: &Value,
    install: impl FnOnce() -> Result<String, Error>,
) -> Result<(), Error> {
    let text = if args.install { install()? } else { listing(files) };
    print(&if args.json { format!("{value}\n") } else { text });
    Ok(())
}

/// The text of one file as it is, or of several, each below its name.
fn listing(files: &[(&str, String)]) -> String {
    match files {
        [(_, text)] => text.clone(),
        _ => files.iter().map(|(name, text)| format!("# {name}\n{text}\n")).collect(),
    }
}

/// Gathers what the units must say, and warns of what would keep the service from starting.
async fn build_unit(args: &ServiceArgs, engine_args: &[String]) -> Result<Unit, Failure> {
    let serve = &args.serve;
    let variables = passed_variables();
    refuse_secrets(serve, engine_args, &variables).map_err(Failure::Usage)?;
    let path_flags = path_flags(serve)?;
    warn_of_what_would_fail(serve, engine_args).await?;
    let program =
        args.program.clone().or_else(|| std::env::current_exe().ok()).unwrap_or("warmbunk".into());
    let mut command = vec![absolute(&program).display().to_string(), "serve".to_owned()];
    command.extend(path_flags);
    command.extend(serve.chosen_flags());
    command.extend_from_slice(engine_args);
    let sockets =
        if args.socket { listener::addresses(&serve.host, serve.port).await? } else { Vec::new() };
    let user = if args.system { Some(account(args).map_err(Failure::Usage)?) } else { None };
    Ok(Unit {
        user,
        command,
        folder: std::env::current_dir().ok(),
        variables,
        drain_timeout: serve.drain_timeout,
        sockets,
        reuse_port: serve.reuse_port,
    })
}

/// The flags of `serve` that name files, each followed by its absolute path.
fn path_flags(serve: &ServeArgs) -> Result<Vec<String>, Error> {
    let source = &serve.source;
    // With a folder of models, the preset is optional.
    let preset = match source.models_dir {
        _ if source.llama_swap().is_some() => None,
        Some(_) => serving_loader(source).preset().ok().map(absolute),
        None => Some(absolute(serving_loader(source).preset()?)),
    };
    let engine = match which::which(&source.engine) {
        Ok(path) => Some(absolute(&path)),
        Err(_) if source.engine.is_absolute() => Some(source.engine.clone()),
        Err(_) => None,
    };
    let paths = [
        ("--models-preset", preset),
        ("--config", source.config.as_deref().map(absolute)),
        ("--config-dir", source.config_dir.as_deref().map(absolute)),
        ("--models-dir", source.models_dir.as_deref().map(absolute)),
        ("--state-dir", source.state_dir.as_deref().map(absolute)),
        ("--api-key-file", serve.api_key_file.as_deref().map(absolute)),
        ("--ssl-cert-file", serve.url.certificate_file().map(absolute)),
        ("--ssl-key-file", serve.url.key_file().map(absolute)),
        ("--path", serve.static_folder().map(absolute)),
        ("--engine", engine),
    ];
    let mut flags = Vec::new();
    for (flag, path) in paths {
        if let Some(path) = path {
            flags.extend([flag.to_owned(), path.display().to_string()]);
        }
    }
    Ok(flags)
}

/// Fails if a key or a token would end up in the unit, which every user can read.
fn refuse_secrets(
    serve: &ServeArgs,
    engine_args: &[String],
    variables: &[(String, String)],
) -> Result<(), Error> {
    let has_key = serve.api_key.iter().any(|key| !key.trim().is_empty());
    let mut written = engine_args.to_vec();
    written.extend(variables.iter().map(|(_, value)| value.clone()));
    if has_key || redact::hide_in_arguments(&written) != written {
        return Err(Error::permanent(
            "a key or token in a unit could be read by every user",
            "pass --api-key-file instead of --api-key or LLAMA_API_KEY, put `hf-token` and URLs with tokens in the preset, and MCP servers in --mcp-servers-config",
        ));
    }
    Ok(())
}

/// Warns of what would keep the service from starting now. A missing file may yet come, but a wrong
/// flag would fail at every start, and so is an error.
async fn warn_of_what_would_fail(serve: &ServeArgs, engine_args: &[String]) -> Result<(), Failure> {
    let warn = |error: Error| remark(&format!("warning: {error}"));
    let mut has_own_keys = false;
    match open_catalog_within(&serve.source, engine_args, None).await {
        Ok((_, catalog)) => has_own_keys = !catalog.config.api_keys.is_empty(),
        Err(Failure::Problem(error)) => warn(error),
        Err(wrong_usage) => return Err(wrong_usage),
    }
    if let Err(error) = listener::check_files(serve) {
        warn(error);
    }
    for warning in keys::empty_key_warnings(&serve.api_key, None) {
        warn(warning);
    }
    let address = listener::resolve(&serve.host, serve.port).await?;
    let problem = match keys::api_keys(&[], serve.api_key_file.as_deref()) {
        Ok(_) if has_own_keys => None,
        Ok(keys) => listener::exposure(address, &keys),
        Err(error) => Some(error),
    };
    if let Some(problem) = problem {
        warn(problem);
    }
    Ok(())
}

/// The environment variables to copy into the unit. Those that stand for `serve`'s own flags are
/// left out, since the unit has them as flags.
fn passed_variables() -> Vec<(String, String)> {
    let grammar = ServeArgs::grammar();
    let flags = grammar.get_arguments();
    let own: Vec<_> = flags.filter_map(|flag| flag.get_env()).collect();
    std::env::vars_os()
        .filter(|(name, _)| !own.contains(&name.as_os_str()))
        .filter_map(|(name, text)| name.into_string().ok().zip(text.into_string().ok()))
        .filter(|(name, _)| PASSED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        .collect()
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// The account that a system unit runs as: the one that is named, or else the user's own.
fn account(args: &ServiceArgs) -> Result<String, Error> {
    let name = args.run_as.clone().or_else(user::name_or_id).unwrap_or_default();
    let is_allowed = |letter: char| letter.is_alphanumeric() || "-_.@".contains(letter);
    if name.is_empty() || !name.chars().all(is_allowed) {
        return Err(Error::permanent("that is no account's name", "pass --run-as NAME"));
    }
    Ok(name)
}
