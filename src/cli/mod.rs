//! The command line: one file or folder for each command, and what they share.

pub mod args;
pub mod check;
pub mod collection;
pub mod command;
pub mod connect;
pub mod control;
pub mod doctor;
pub mod engine;
pub mod export;
pub mod failure;
pub mod help;
pub mod import;
pub mod listener;
pub mod llama_swap_flags;
pub mod logging;
pub mod manual;
pub mod measure;
pub mod output;
pub mod plan;
pub mod progress;
pub mod pull;
pub mod run;
pub mod search;
pub mod serve;
pub mod service;
pub mod set;
pub mod sources;
pub mod table;
pub mod write;

use std::process::ExitCode;

use crate::base::diagnostic::Diagnostic;
use crate::platform::allocator;
use command::Command;
use failure::{Failure, cannot_start};
use output::{print, remark};
use sources::{open_catalog, planner};

/// Runs the `warmbunk` program with this process's arguments.
pub fn run() -> ExitCode {
    allocator::use_one_heap();
    let (command, engine_args) = command::parse();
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

/// Runs one command. `engine_args` are the flags that were given for llama-server.
async fn dispatch(command: Command, engine_args: &[String]) -> Result<ExitCode, Failure> {
    match command {
        Command::Serve(args) => serve::serve(args, engine_args).await,
        Command::Run(args) => run::run(args, engine_args).await,
        Command::Pull(args) => finished(pull::pull(args).await),
        Command::Search(args) => finished(search::search(args).await),
        Command::Engine(args) => finished(engine::engine(args).await),
        Command::Check(args) => {
            let opened = open_catalog(&args.source, engine_args).await;
            if args.json
                && let Err(Failure::Problem(error)) = &opened
            {
                check::print_json(&[], &[Diagnostic::error(error.summary(), &error.next_step)]);
            }
            Ok(check::check(&opened?.1, args.json))
        }
        Command::Export(args) => {
            let (_, catalog) = open_catalog(&args.source, engine_args).await?;
            Ok(export::export(&catalog, &planner(&args.source).await.1, args.json).await)
        }
        Command::Import(args) => finished(import::import(args)),
        Command::Plan(args) => plan::plan(&args, engine_args).await,
        Command::Tune(args) => measure::tune::tune(&args, engine_args).await,
        Command::Bench(args) => measure::bench::bench(&args, engine_args).await,
        Command::Init(args) => finished(collection::init::init(args).await),
        Command::Add(args) => finished(collection::add::add(args).await),
        Command::Remove(args) => finished(collection::remove::remove(args).await),
        Command::List(args) => finished(collection::list::list(&args, engine_args).await),
        Command::Set(args) => finished(set::set(args).await),
        Command::Ps(args) => finished(control::ps::ps(args).await),
        Command::Load(args) => finished(control::loading::load(args).await),
        Command::Unload(args) => finished(control::loading::unload(args).await),
        Command::Logs(args) => finished(control::logs::logs(args).await),
        Command::Doctor(args) => Ok(doctor::doctor(args, engine_args).await),
        Command::Service(args) => finished(service::service(args, engine_args).await),
        Command::Completions { shell } => printed(&manual::completions(command::grammar(), shell)),
        Command::Man => printed(&manual::man_page(command::grammar())),
        Command::Connect(args) => connect::connect(args, engine_args).await,
    }
}

/// The exit code of a command that has no result but its success.
fn finished(outcome: Result<(), impl Into<Failure>>) -> Result<ExitCode, Failure> {
    outcome.map(|()| ExitCode::SUCCESS).map_err(Into::into)
}

fn printed(text: &str) -> Result<ExitCode, Failure> {
    print(text);
    Ok(ExitCode::SUCCESS)
}
