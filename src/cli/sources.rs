//! Opening what most commands start from: the preset with its engines, and this machine.
//!
//! Where the flags name no preset or engine, a command takes those of the running gateway. Only
//! the commands that start a gateway do not.

use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;
use std::time::Duration;

use super::args::SourceArgs;
use super::failure::Failure;
use crate::backend::llama::binary::{Engine, USUAL_NAMES};
use crate::base::devices::CardReading;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::loader::{Loader, Sources};
use crate::catalog::source::{self, PRESET_NAME};
use crate::config::command_line::CommandLine;
use crate::hardware;
use crate::hardware::cards::GpuProbe;
use crate::models::paths::is_same_file;
use crate::planner::machine::Machine;
use crate::planner::sizing::MemoryPlanner;
use crate::platform::dirs;
use crate::state::load_records::LoadRecords;
use crate::state::running_gateways::{self, GatewayRecord, GatewaySources};
use crate::state::store::Store;

/// What a command says that has done its work without an engine.
pub const NO_ENGINE_YET: &str =
    "hint: there is no engine yet to run models; `warmbunk engine install` gets one";

impl SourceArgs {
    /// The engine that the flags name. `None` if it is left at its default.
    pub fn named_engine(&self) -> Option<&Path> {
        (self.engine != Path::new(USUAL_NAMES[0])).then_some(&self.engine)
    }
}

/// The running gateway that a command is about: the one that serves the preset and the folder that
/// the flags name, or else the only one. A preset in the working folder counts as named.
pub fn running_gateway(source: &SourceArgs) -> Option<GatewayRecord> {
    let local = Path::new(PRESET_NAME);
    let preset = source.models_preset.as_deref().or(local.exists().then_some(local));
    let preset = preset.filter(|_| source.llama_swap().is_none());
    let matches = |named: Option<&Path>, served: &Option<PathBuf>| {
        named.is_none_or(|named| served.as_deref().is_some_and(|path| is_same_file(path, named)))
    };
    let mut records = running_gateways::records(&Store::at(source.state_dir.clone()));
    records.retain(|record| {
        record.sources.as_ref().is_some_and(|served| {
            matches(preset, &served.preset)
                && matches(source.config.as_deref(), &served.config)
                && matches(source.config_dir.as_deref(), &served.config_dir)
                && matches(source.models_dir.as_deref(), &served.models_dir)
        })
    });
    let chosen = records.pop()?;
    records.iter().all(|other| other.sources == chosen.sources).then_some(chosen)
}

/// The flags, with the running gateway's preset, folder and engine for those that are left out.
pub fn completed(source: &SourceArgs) -> SourceArgs {
    let mut source = source.clone();
    if let Some(served) = running_gateway(&source).and_then(|record| record.sources) {
        let local = Path::new(PRESET_NAME);
        if source.models_preset.is_none() && !local.exists() {
            source.models_preset = served.preset;
            source.config = served.config;
            source.config_dir = served.config_dir;
        }
        source.models_dir = source.models_dir.or(served.models_dir);
        if source.named_engine().is_none() {
            source.engine = served.engine;
        }
    }
    source
}

/// What a gateway with these flags writes into its record. `None` if JSON cannot hold a path.
pub fn served_sources(source: &SourceArgs, catalog: &Catalog) -> Option<GatewaySources> {
    let whole = |path: &Path| absolute(path).ok().filter(|path| path.to_str().is_some());
    Some(GatewaySources {
        // A pipe cannot be read a second time.
        preset: whole(&catalog.path).filter(|path| path.is_file() && source.llama_swap().is_none()),
        config: source.config.as_deref().and_then(whole).filter(|path| path.is_file()),
        config_dir: source.config_dir.as_deref().and_then(whole),
        models_dir: source.models_dir.as_deref().and_then(whole),
        engine: if catalog.engine.is_assumed {
            source.engine.clone()
        } else {
            whole(&catalog.engine.path)?
        },
    })
}

/// A loader for the preset, folder and engine that the flags name, or else the running gateway's.
pub fn loader(source: &SourceArgs) -> Loader {
    serving_loader(&completed(source))
}

/// The same as [`loader`], for a command that makes the preset if there is none. That goes into
/// the user's config folder.
pub fn creating_loader(source: &SourceArgs) -> Loader {
    let mut source = completed(source);
    let users_own = || Some(dirs::config()?.join("warmbunk").join(PRESET_NAME));
    source.models_preset = source.models_preset.or_else(source::find).or_else(users_own);
    serving_loader(&source)
}

/// A loader for a new gateway, which takes nothing from one that runs.
pub fn serving_loader(source: &SourceArgs) -> Loader {
    Loader::new(Sources {
        preset: source.models_preset.clone(),
        llama_swap: source.llama_swap(),
        models_dir: source.models_dir.clone(),
        engine: source.engine.clone(),
        store: Store::at(source.state_dir.clone()),
    })
}

/// The default engine, or an assumed one if none is named and none is found.
pub async fn engine_or_assumed(loader: &Loader, source: &SourceArgs) -> Result<Arc<Engine>, Error> {
    match loader.default_engine().await {
        Err(_) if source.named_engine().is_none() => Ok(Arc::new(Engine::assumed())),
        opened => opened,
    }
}

/// Opens the engine and reads the preset. `engine_args` apply to every section.
pub async fn open_catalog(
    source: &SourceArgs,
    engine_args: &[String],
) -> Result<(Loader, Catalog), Failure> {
    open_catalog_within(&completed(source), engine_args, None).await
}

/// Opens the catalog for a new gateway, and goes on without what takes longer than
/// `section_timeout`.
pub async fn open_catalog_within(
    source: &SourceArgs,
    engine_args: &[String],
    section_timeout: Option<Duration>,
) -> Result<(Loader, Catalog), Failure> {
    let mut loader = serving_loader(source);
    loader.section_timeout = section_timeout;
    let engine = loader.default_engine().await?;
    read_catalog(loader, engine, engine_args).await
}

/// Reads the preset against `engine`, with `engine_args` for every section.
pub async fn read_catalog(
    mut loader: Loader,
    engine: Arc<Engine>,
    engine_args: &[String],
) -> Result<(Loader, Catalog), Failure> {
    loader.command_line = CommandLine::read(engine_args, &engine.flags, engine.is_assumed)
        .map_err(|problem| Failure::Usage(Error::permanent(problem.message, problem.hint)))?;
    let catalog = loader.load(engine).await?;
    Ok((loader, catalog))
}

/// Starts the probe of the GPUs, and returns it with a planner for this machine and its first readings.
pub async fn planner(source: &SourceArgs) -> (GpuProbe, MemoryPlanner, Vec<CardReading>) {
    let (probe, readings) = GpuProbe::start().await;
    let records = LoadRecords::new(Store::at(source.state_dir.clone()));
    let machine =
        Machine::new(&readings, hardware::read_ram().await, hardware::installed_ram().await);
    (probe, MemoryPlanner::new(machine, records), readings)
}
