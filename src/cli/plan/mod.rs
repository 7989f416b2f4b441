//! `warmbunk plan`: what a model needs of the GPUs and of RAM, whether it fits, and its speed.
//!
//! [`subject`] finds what is asked about, and [`report`] has `planner` work out its figures. [`text`]
//! draws the plan of one model, and [`tables`] those of many quants or settings.

pub mod args;
pub mod report;
pub mod room;
pub mod subject;
pub mod tables;
pub mod text;

use std::collections::HashSet;
use std::process::ExitCode;
use std::sync::Arc;

use super::failure::Failure;
use super::output::{print, remark};
use super::sources::{loader, planner};
use crate::backend::llama::binary::Engine;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::catalog::loader::Loader;
use crate::catalog::remote::FileOpener;
use crate::config::command_line::{CommandLine, unexpected_word};
use crate::config::keys;
use crate::config::resolver::OptionResolver;
use crate::llama::flags::FlagTable;
use crate::planner::speed::{ImaginedBandwidths, SpeedPlanner};
use crate::schedule::room::Room;
use crate::state::store::Store;
use crate::tune::bench::combinations;
use args::PlanArgs;
use report::Reporter;
use subject::Subject;

/// The most combinations that `--set` may ask for.
const MOST_COMBINATIONS: usize = 64;

/// Runs `warmbunk plan`, for this machine or the one that the flags imagine. It fails if what was
/// asked about does not fit.
pub async fn plan(args: &PlanArgs, engine_args: &[String]) -> Result<ExitCode, Failure> {
    let mut loader = loader(&args.source);
    let ((engine, no_engine), (_, mut planner, readings)) =
        tokio::join!(loader.default_or_assumed_engine(), planner(&args.source));
    planner.machine.imagine(args.vram, args.ram);
    let source = read_command_line(args, engine_args, &engine, &mut loader)?;
    check_sweeps(&args.set, &loader.command_line, &engine.flags).map_err(Failure::Usage)?;
    let notes =
        Vec::from_iter(no_engine.map(|error| no_engine_note(&error, args, &loader, &engine)));

    let subject = Subject::find(source.as_deref(), &loader, &engine).await?;
    let imagined = ImaginedBandwidths { gpu: args.gpu_bandwidth, ram: args.ram_bandwidth };
    let mut room = planner.machine.usual_room();
    if args.vram.is_none() {
        let now = room::room_now(&args.source, &planner.machine, &readings).await;
        room = Room { ram: if args.ram.is_some() { room.ram } else { now.ram }, ..now };
    }
    let reporter = Reporter {
        speeds: SpeedPlanner::new(&planner, imagined),
        depth: args.depth,
        opener: FileOpener::new(Store::at(args.source.state_dir.clone())),
        room,
        loader,
        engine,
        planner,
    };
    let mut report = reporter.report(&subject, &combinations(&args.set)).await?;
    reporter.planner.records.flush();
    report.notes.extend(notes);
    if args.json {
        print(&format!("{}\n", serde_json::json!(report)));
    } else {
        print(&match (tables::by_settings(&report, &args.set), &subject) {
            (Some(table), _) => table,
            (None, Subject::Repository(_)) if report.models.len() > 1 => tables::quants(&report),
            (None, _) => text::render(&report),
        });
        for note in &report.notes {
            remark(&format!("note: {note}"));
        }
    }
    Ok(ExitCode::from(u8::from(report.has_failed)))
}

fn usage(problem: Diagnostic) -> Error {
    Error::permanent(problem.message, problem.hint)
}

/// Gives `loader` the engine's flags, and returns the source, which may stand anywhere among them.
fn read_command_line(
    args: &PlanArgs,
    engine_args: &[String],
    engine: &Arc<Engine>,
    loader: &mut Loader,
) -> Result<Option<String>, Failure> {
    let read = CommandLine::read_among_words(engine_args, &engine.flags, engine.is_assumed);
    let (command_line, words) = read.map_err(|problem| Failure::Usage(usage(problem)))?;
    let mut sources = args.model.iter().cloned().chain(words);
    let source = sources.next();
    // `-m` and `-hf` name a model already.
    let surplus = if command_line.single_model.is_some() { source.clone() } else { sources.next() };
    if let Some(word) = surplus {
        let hint = "name one section, file or repository, or none for all sections".to_owned();
        return Err(Failure::Usage(usage(Diagnostic { hint, ..unexpected_word(&word) })));
    }
    loader.command_line = command_line;
    Ok(source)
}

/// Checks each key and value of `--set`, and that there are not too many.
fn check_sweeps(
    sweeps: &[(String, Vec<String>)],
    command_line: &CommandLine,
    flags: &FlagTable,
) -> Result<(), Error> {
    let count =
        sweeps.iter().fold(1, |count: usize, (_, values)| count.saturating_mul(values.len()));
    if count > MOST_COMBINATIONS {
        return Err(Error::permanent(
            format!("--set asks for {count} combinations, and the most is {MOST_COMBINATIONS}"),
            "give fewer values",
        ));
    }
    let mut options = HashSet::new();
    for (key, values) in sweeps {
        if !options.insert(OptionResolver { flags, skips_unknown_keys: false }.option_of(key)) {
            return Err(Error::permanent(
                format!("`--set {key}` names an option for the second time"),
                "give all its values in one --set, with commas between them",
            ));
        }
        for value in values {
            let mut changed = command_line.clone();
            changed.add_overrides(&[(key.clone(), value.clone())]);
            changed.options(flags).map_err(usage)?;
        }
    }
    Ok(())
}

/// The note that no engine was asked, with the flags that meant nothing without one.
fn no_engine_note(error: &Error, args: &PlanArgs, loader: &Loader, engine: &Engine) -> String {
    let mut note = format!(
        "no engine was asked ({}), so the figures are for a current llama-server on the GPUs that the drivers show",
        error.summary()
    );
    let flags = loader.command_line.entries.iter().map(|entry| entry.key.as_str());
    let typed = flags.chain(args.set.iter().map(|(key, _)| key.as_str()));
    let unknown: Vec<&str> = typed.filter(|key| keys::find(key, &engine.flags).is_none()).collect();
    if !unknown.is_empty() {
        note += &format!("; not counted: {}", unknown.join(", "));
    }
    note
}
