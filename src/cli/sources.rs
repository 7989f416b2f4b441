//! Opening what most commands start from: the preset with its engines, and this machine.

use std::time::Duration;

use super::args::SourceArgs;
use super::failure::Failure;
use crate::base::devices::CardReading;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::loader::{Loader, Sources};
use crate::config::command_line::CommandLine;
use crate::hardware;
use crate::hardware::cards::GpuProbe;
use crate::planner::machine::Machine;
use crate::planner::sizing::MemoryPlanner;
use crate::state::load_records::LoadRecords;
use crate::state::store::Store;

/// A loader for the preset, folder and engine that the flags name.
pub fn loader(source: &SourceArgs) -> Loader {
    Loader::new(Sources {
        preset: source.models_preset.clone(),
        models_dir: source.models_dir.clone(),
        engine: source.engine.clone(),
        store: Store::at(source.state_dir.clone()),
    })
}

/// Opens the engine and reads the preset. `engine_args` apply to every section.
pub async fn open_catalog(
    source: &SourceArgs,
    engine_args: &[String],
) -> Result<(Loader, Catalog), Failure> {
    open_catalog_within(source, engine_args, None).await
}

/// Opens the catalog, and goes on without what takes longer than `section_timeout`.
pub async fn open_catalog_within(
    source: &SourceArgs,
    engine_args: &[String],
    section_timeout: Option<Duration>,
) -> Result<(Loader, Catalog), Failure> {
    let mut loader = loader(source);
    loader.section_timeout = section_timeout;
    let engine = loader.default_engine().await?;
    loader.command_line = CommandLine::read(engine_args, &engine.flags)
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
