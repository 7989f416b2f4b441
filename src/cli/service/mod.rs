//! `warmbunk service`, and life under systemd.

pub mod install;
pub mod notify;
pub mod unit;

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::args::ServeArgs;
use super::failure::Failure;
use super::listener;
use super::listener::keys;
use super::output::{print, remark};
use super::sources::{loader, open_catalog};
use crate::base::error::Error;
use crate::base::redact;
use install::install;
use unit::Unit;

/// What an engine may need of this shell, and a service would not inherit. None is a secret.
const CARRIED_PREFIXES: [&str; 17] = [
    "CUDA_",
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
    /// Write the unit where systemd finds it, instead of printing it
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

pub async fn service(args: ServiceArgs, engine_args: &[String]) -> Result<(), Failure> {
    let unit = describe(&args, engine_args).await?;
    let files = [("warmbunk.service", Some(unit.service())), ("warmbunk.socket", unit.socket())];
    let files: Vec<(&str, String)> =
        files.into_iter().filter_map(|(name, text)| Some((name, text?))).collect();
    let mut text = String::new();
    if args.install {
        text = install(&files, args.system)?;
    } else {
        for (name, content) in &files {
            text +=
                &if files.len() > 1 { format!("# {name}\n{content}\n") } else { content.clone() };
        }
    }
    print(&if args.json {
        format!("{}\n", json!({"service": unit.service(), "socket": unit.socket()}))
    } else {
        text
    });
    Ok(())
}

async fn describe(args: &ServiceArgs, engine_args: &[String]) -> Result<Unit, Failure> {
    let serve = &args.serve;
    let variables = carried_variables();
    refuse_secrets(serve, engine_args, &variables).map_err(Failure::Usage)?;
    let preset = match serve.source.models_dir {
        Some(_) => loader(&serve.source).preset().ok().map(absolute),
        None => Some(absolute(loader(&serve.source).preset()?)),
    };
    let engine = which::which(&serve.source.engine).map(|path| absolute(&path));
    warn_of_what_would_fail(serve, engine_args).await?;
    let program =
        args.program.clone().or_else(|| std::env::current_exe().ok()).unwrap_or("warmbunk".into());
    let paths = [
        ("--models-preset", preset.clone()),
        ("--models-dir", serve.source.models_dir.as_deref().map(absolute)),
        ("--state-dir", serve.source.state_dir.as_deref().map(absolute)),
        ("--api-key-file", serve.api_key_file.as_deref().map(absolute)),
        ("--ssl-cert-file", serve.url.certificate_file().map(absolute)),
        ("--ssl-key-file", serve.url.key_file().map(absolute)),
        ("--path", serve.static_folder().map(absolute)),
        (
            "--engine",
            engine.ok().or(Some(serve.source.engine.clone()).filter(|it| it.is_absolute())),
        ),
    ];
    let paths = paths
        .into_iter()
        .filter_map(|(flag, path)| Some([flag.to_owned(), path?.display().to_string()]));
    let head = [absolute(&program).display().to_string(), "serve".to_owned()];
    let sockets =
        if args.socket { listener::addresses(&serve.host, serve.port).await? } else { Vec::new() };
    Ok(Unit {
        user: args.system.then(|| account(args)).transpose().map_err(Failure::Usage)?,
        command: head
            .into_iter()
            .chain(paths.flatten())
            .chain(serve.chosen_flags())
            .chain(engine_args.to_vec())
            .collect(),
        folder: std::env::current_dir().ok(),
        variables,
        drain_timeout: serve.drain_timeout,
        sockets,
        reuse_port: serve.reuse_port,
    })
}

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

/// A missing file may yet come, but a wrong flag would fail at every start.
async fn warn_of_what_would_fail(serve: &ServeArgs, engine_args: &[String]) -> Result<(), Failure> {
    let warn = |error: Error| remark(&format!("warning: {error}"));
    match open_catalog(&serve.source, engine_args).await {
        Err(Failure::Problem(error)) => warn(error),
        opened => drop(opened?),
    }
    if let Err(error) = listener::check_files(serve) {
        warn(error);
    }
    keys::empty_key_warnings(&serve.api_key, None).into_iter().for_each(warn);
    let address = listener::resolve(&serve.host, serve.port).await?;
    match keys::api_keys(&[], serve.api_key_file.as_deref()) {
        Ok(keys) => listener::exposure(address, &keys).into_iter().for_each(warn),
        Err(error) => warn(error),
    }
    Ok(())
}

/// Not those of `serve`'s own flags, which the unit has as flags.
fn carried_variables() -> Vec<(String, String)> {
    let grammar = ServeArgs::grammar();
    let flags = grammar.get_arguments();
    let own: Vec<_> = flags.filter_map(|flag| flag.get_env()).collect();
    std::env::vars_os()
        .filter(|(name, _)| !own.contains(&name.as_os_str()))
        .filter_map(|(name, text)| name.into_string().ok().zip(text.into_string().ok()))
        .filter(|(name, _)| CARRIED_PREFIXES.iter().any(|it| name.starts_with(it)))
        .collect()
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

fn account(args: &ServiceArgs) -> Result<String, Error> {
    let named = args
        .run_as
        .clone()
        .or_else(|| ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok()));
    let name = named.unwrap_or_else(|| rustix::process::getuid().as_raw().to_string());
    let is_name =
        !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "-_.@".contains(it));
    is_name
        .then_some(name)
        .ok_or_else(|| Error::permanent("that is no account's name", "pass --run-as NAME"))
}
