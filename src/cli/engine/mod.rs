//! `warmbunk engine`: installing llama.cpp's official builds, and choosing among them.

pub mod install;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use super::args::UnusedSources;
use super::output::print;
use super::table;
use super::write::cannot_write;
use crate::backend::llama::binary::USUAL_NAMES;
use crate::backend::llama::install::installed::Installed;
use crate::base::error::Error;
use install::InstallArgs;

/// The name that stands for the llama-server on PATH.
const SYSTEM: &str = "system";

#[derive(Args)]
pub struct EngineArgs {
    #[command(subcommand)]
    command: EngineCommand,
    #[command(flatten)]
    unused: UnusedSources,
    /// Print one JSON value
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum EngineCommand {
    /// Install llama.cpp's newest official build for this system and GPU, and use it
    Install(InstallArgs),
    /// Show the installed builds, and which one is in use
    List,
    /// Use another installed build, or with `system` the llama-server on PATH
    Use { name: String },
    /// Delete an installed build that is not in use
    Remove { name: String },
}

/// One row of `warmbunk engine list`.
#[derive(Serialize)]
pub struct ListedEngine {
    name: String,
    path: PathBuf,
    in_use: bool,
}

/// Runs one of the commands for engines. With `--json`, each prints the list as it then is.
pub async fn engine(args: EngineArgs) -> Result<(), Error> {
    let installed = users_builds()?;
    let report = match args.command {
        EngineCommand::Install(install_args) => install::install(&install_args, &installed).await?,
        EngineCommand::List => list(&engines(&installed)),
        EngineCommand::Use { name } => {
            let engine = find(&installed, &name)?;
            let build = Some(engine.name.as_str()).filter(|name| *name != SYSTEM);
            installed.choose(build).map_err(|error| cannot_write(&installed.folder, &error))?;
            format!("{} is in use. A running gateway takes it on at its restart.\n", engine.name)
        }
        EngineCommand::Remove { name } => remove(&installed, &find(&installed, &name)?)?,
    };
    if args.json {
        print(&format!("{}\n", json!({"engines": engines(&installed)})));
    } else {
        print(&report);
    }
    Ok(())
}

/// The user's installed builds, or the error that there is no place for any.
pub fn users_builds() -> Result<Installed, Error> {
    Installed::of_user().ok_or_else(|| {
        Error::permanent("there is no home folder for engines", "set XDG_DATA_HOME to a folder")
    })
}

/// The installed builds, and then the engine on PATH.
pub fn engines(installed: &Installed) -> Vec<ListedEngine> {
    let chosen = installed.in_use();
    let builds = installed.names().into_iter().map(|name| ListedEngine {
        path: installed.program(&name),
        in_use: chosen.as_ref() == Some(&name),
        name,
    });
    let on_path = USUAL_NAMES.iter().find_map(|name| which::which(name).ok());
    let system = on_path.map(|path| ListedEngine {
        name: SYSTEM.to_owned(),
        path,
        in_use: chosen.is_none(),
    });
    builds.chain(system).collect()
}

fn list(engines: &[ListedEngine]) -> String {
    if engines.is_empty() {
        return "There is no engine yet. `warmbunk engine install` gets one.\n".to_owned();
    }
    let mut rows = vec![table::heading(&["engine", "", "path"])];
    for ListedEngine { name, path, in_use } in engines {
        let mark = if *in_use { "in use" } else { "" };
        rows.push(vec![name.clone(), mark.to_owned(), path.display().to_string()]);
    }
    table::aligned(&rows)
}

/// The engine called `name`. A release's tag will do if only one build has it.
fn find(installed: &Installed, name: &str) -> Result<ListedEngine, Error> {
    let mut matches = engines(installed);
    let names: Vec<String> = matches.iter().map(|engine| engine.name.clone()).collect();
    matches.retain(|engine| engine.name == name || engine.name.starts_with(&format!("{name}-")));
    let next_step = if names.is_empty() {
        "`warmbunk engine install` gets one".to_owned()
    } else {
        format!("choose one of {}", names.join(", "))
    };
    match (matches.pop(), matches.is_empty()) {
        (Some(engine), true) => Ok(engine),
        (Some(_), false) => Err(Error::permanent(format!("several engines are {name}"), next_step)),
        (None, _) => Err(Error::permanent(format!("there is no engine `{name}`"), next_step)),
    }
}

fn remove(installed: &Installed, engine: &ListedEngine) -> Result<String, Error> {
    let name = &engine.name;
    if name == SYSTEM {
        let cause = format!("warmbunk has not installed {}", engine.path.display());
        return Err(Error::permanent(cause, "remove it with the tool that has"));
    }
    if engine.in_use {
        let next_step = "choose another first, with `warmbunk engine use`";
        return Err(Error::permanent(format!("{name} is in use"), next_step));
    }
    let folder = installed.folder.join(name);
    std::fs::remove_dir_all(&folder).map_err(|error| cannot_write(&folder, &error))?;
    Ok(format!("Removed {name}.\n"))
}
