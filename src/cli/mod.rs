//! Arguments and printing.

pub mod args;
pub mod check;
pub mod connect;
pub mod control;
pub mod doctor;
pub mod export;
pub mod listener;
pub mod logging;
pub mod manual;
pub mod measure;
pub mod plan;
pub mod serve;
pub mod service;
pub mod table;
pub mod write;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use crate::base::devices::CardReading;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::catalog::Catalog;
use crate::catalog::loader::{Loader, Sources};
use crate::config::ini::command_line::CommandLine;
use crate::hardware::cards::GpuProbe;
use crate::hardware::{self};
use crate::planner::machine::{Machine, available_without_engines};
use crate::planner::sizing::MemoryPlanner;
use crate::state::load_records::LoadRecords;
use crate::state::store::Store;
use args::{Command, SourceArgs};
use control::loading;

/// Why a command stopped.
pub enum Failure {
    Problem(Error),
    Usage(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Problem(error)
    }
}

/// Runs the `warmbunk` program with this process's arguments.
pub fn run() -> ExitCode {
    let (command, engine_args) = args::parse();
    let log = logging::start(matches!(command, Command::Serve(_)));
    // One thread is ample for a proxy, and leaves the cores to the engine.
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // Each file on a dead mount keeps a thread, and must not use up those that the others need.
    let outcome = match builder.max_blocking_threads(16_384).enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(dispatch(command, &engine_args));
            // A read from a dead mount must not keep the process.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(cannot_start(error).into()),
    };
    drop(log);
    outcome.unwrap_or_else(|failure| {
        let (error, code) = match failure {
            Failure::Problem(error) => (error, 1),
            Failure::Usage(error) => (error, 2),
        };
        remark(&format!("error: {}\nhint: {}", error.summary(), error.next_step));
        ExitCode::from(code)
    })
}

async fn dispatch(command: Command, engine_args: &[String]) -> Result<ExitCode, Failure> {
    match command {
        Command::Serve(args) => serve::serve(args, engine_args).await,
        Command::Check(args) => {
            let opened = open_catalog(&args.source, engine_args).await;
            if let (Err(Failure::Problem(error)), true) = (&opened, args.json) {
                check::print_json(&[], &[Diagnostic::error(&error.summary(), &error.next_step)]);
            }
            Ok(check::check(&opened?.1, args.json))
        }
        Command::Export(args) => {
            let (_, catalog) = open_catalog(&args.source, engine_args).await?;
            Ok(export::export(&catalog, &planner(&args.source).await.1, args.json).await)
        }
        Command::Plan(args) => {
            let (opened, (_, mut planner, readings)) =
                tokio::join!(open_catalog(&args.source, engine_args), planner(&args.source));
            planner.machine.imagined_card = args.vram;
            let ram = args.ram.or(planner.machine.ram.map(|ram| ram.total));
            Ok(plan::plan(&args, &opened?.1, &planner, &available_without_engines(&readings), ram)
                .await?)
        }
        Command::Tune(args) => measure::tune::tune(&args, engine_args).await,
        Command::Bench(args) => measure::bench::bench(&args, engine_args).await,
        Command::Init(args) => finished(write::init(args).await),
        Command::Set(args) => finished(write::set(args).await),
        Command::Ps(args) => finished(control::ps::ps(args).await),
        Command::Load(args) => finished(loading::load(args).await),
        Command::Unload(args) => finished(loading::unload(args).await),
        Command::Logs(args) => finished(control::logs::logs(args).await),
        Command::Doctor(args) => Ok(doctor::doctor(args, engine_args).await),
        Command::Service(args) => finished(service::service(args, engine_args).await),
        Command::Completions { shell } => printed(&manual::completions(args::grammar(), shell)),
        Command::Man => printed(&manual::man_page(args::grammar())),
        Command::Connect(args) => connect::connect(&args, engine_args).await,
    }
}

fn cannot_start(error: std::io::Error) -> Error {
    Error::retryable(format!("cannot start: {error}"), "check `ulimit -n`")
}

fn finished(outcome: Result<(), impl Into<Failure>>) -> Result<ExitCode, Failure> {
    outcome.map(|()| ExitCode::SUCCESS).map_err(Into::into)
}

fn printed(text: &str) -> Result<ExitCode, Failure> {
    print(text);
    Ok(ExitCode::SUCCESS)
}

fn loader(source: &SourceArgs) -> Loader {
    Loader::new(Sources {
        preset: source.models_preset.clone(),
        models_dir: source.models_dir.clone(),
        engine: source.engine.clone(),
        store: Store::at(source.state_dir.clone()),
    })
}

async fn open_catalog(
    source: &SourceArgs,
    engine_args: &[String],
) -> Result<(Loader, Catalog), Failure> {
    open_catalog_within(source, engine_args, None).await
}

/// The same, but it goes on without what takes longer than `section_timeout`.
async fn open_catalog_within(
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

/// Also returns the first reading of the cards.
async fn planner(source: &SourceArgs) -> (GpuProbe, MemoryPlanner, Vec<CardReading>) {
    let (probe, readings) = GpuProbe::start().await;
    let records = LoadRecords::new(Store::at(source.state_dir.clone()));
    (
        probe,
        MemoryPlanner::new(Machine::new(&readings, hardware::read_ram().await), records),
        readings,
    )
}

/// Unlike `print!`, these do not panic when the reader has gone.
fn print(text: &str) {
    try_print(text);
}

fn try_print(text: &str) -> bool {
    std::io::stdout().write_all(text.as_bytes()).is_ok()
}

fn remark(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
